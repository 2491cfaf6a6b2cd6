//! Which rows and columns a topic delivers, and in what order.

use arrow::array::record_batch;
use runnel_proto::Message;
use runnel_testing::{numbers, tens};

use super::{fixture::*, values::sorted};

fn column_names(message: &Message) -> Vec<String> {
    rows_of(message).schema_ref().fields().iter().map(|field| field.name().clone()).collect()
}

#[tokio::test]
async fn an_empty_snapshot_ends() {
    let fixture = Fixture::start().await;
    fixture.create_topic("nothing", &[]).await;
    let polled = fixture.consumer("g", "nothing").await.try_poll(TEST_TIMEOUT).await.unwrap();
    assert!(polled.ended && polled.messages.is_empty());
}

#[tokio::test]
async fn skipping_whole_spans_of_other_times_misses_no_row_that_came_out_of_order() {
    let fixture = Fixture::with_stream(1).await;
    // A span is 128 batches, so these two are the last of one span and the first of another.
    let with_two_out_of_order = |n| match n {
        127 => 500,
        896 => 505,
        n => n,
    };
    fixture.write((0..1_000).map(|n| numbers([with_two_out_of_order(n)]))).await;
    fixture.create_topic("few", &[("start-time", "500"), ("end-time", "505")]).await;
    let mut consumer = fixture.consumer("g", "few").await;
    assert_eq!(numbers_in(&consumer.drain().await), [500, 500, 501, 502, 503, 504, 505, 505]);
    assert!(fixture.is_completed(&mut consumer).await);
}

#[tokio::test]
async fn filters_pick_streams_columns_and_times() {
    let fixture = Fixture::with_stream(1).await;
    fixture.write(tens(10)).await;
    let wider = record_batch!(
        ("time", Int64, [40]),
        ("device", Utf8, ["d0"]),
        ("n", Int64, [1_000]),
        ("note", Utf8, ["late"])
    );
    fixture.write([wider.unwrap()]).await;
    let other = record_batch!(("time", Int64, [40]), ("n", Int64, [-1])).unwrap();
    fixture.cluster.write("rows2", &other).await;
    let settings = [("table", "ROWS"), ("column", "n"), ("start-time", "25"), ("end-time", "44")];
    fixture.create_topic("part", &settings).await;

    let messages = fixture.consumer("g", "part").await.drain().await;
    assert_eq!(numbers_in(&messages), sorted((25..=44).chain([1_000])));
    assert!(messages.iter().flat_map(offsets_of).eq((25..=44).chain([100])));
    assert!(messages.iter().all(|message| column_names(message) == ["event_time", "device", "n"]));
    let counts = fixture.row_counts("g").await;
    assert_eq!([counts.lag, counts.committed], [0, 21]);
}

#[tokio::test]
async fn a_region_delivers_its_partitions_in_their_order_of_arrival() {
    // Three partitions on two regions, so the first and the last share one.
    let fixture = Fixture::with_stream(3).await;
    let row = |n: i64| record_batch!(("device", Utf8, [n.to_string()]), ("n", Int64, [n])).unwrap();
    fixture.write((0..60).map(row)).await;
    fixture.create_topic("everything", &[]).await;
    let mut shared = fixture.consumer("g", "everything").await.drain().await;
    shared.retain(|message| message.partition % 2 == 0);
    for partition in [0, 2] {
        assert!(shared.iter().any(|message| message.partition == partition));
    }
    assert!(numbers_in(&shared).is_sorted());
}

#[tokio::test]
async fn a_snapshot_has_the_write_that_was_acknowledged_just_before_it() {
    let fixture = Fixture::with_stream(3).await;
    fixture.create_topic("t", &[]).await;
    for n in 0..15 {
        fixture.write([numbers([n])]).await;
        let seen = fixture.consumer(&format!("g{n}"), "t").await.drain().await;
        assert_eq!(sorted(numbers_in(&seen)), sorted(0..=n));
    }
}

#[tokio::test]
async fn a_loose_range_delivers_whole_batches_and_never_fewer_rows() {
    let fixture = Fixture::with_stream(1).await;
    fixture.write(tens(5)).await;
    let range = [("start-time", "15"), ("end-time", "24"), ("column", "none")];
    for (name, looseness, rows, columns) in [
        ("time", &[("loose-range", "time")][..], 10..30, 2),
        ("path", &[("loose-range", "path")], 15..25, 3),
        ("lax", &[("strict", "false")], 10..30, 3),
        ("exact", &[("loose-range", "all"), ("strict", "true")], 15..25, 2),
    ] {
        fixture.create_topic(name, &[&range, looseness].concat()).await;
        let messages = fixture.consumer(name, name).await.drain().await;
        assert!(messages.iter().flat_map(offsets_of).eq(rows), "{name}");
        assert!(messages.iter().all(|message| column_names(message).len() == columns), "{name}");
    }
}
