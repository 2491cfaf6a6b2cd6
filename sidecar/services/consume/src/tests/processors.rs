//! Topics with a processor, whose output is stored and then delivered.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use runnel_leases::FIRST_BACKOFF;
use runnel_testing::numbers;

use super::fixture::*;

const SWINGING_DOOR: (&str, &str) = ("processor", "sdt-sampling-processor");
const DEVIATION: (&str, &str) = ("processor.sdt.compression-deviation", "0.5");
const CHANGES: (&str, &str) = ("processor", "changing-value-sampling-processor");

/// Writes these values for one device, at consecutive times.
async fn write(fixture: &Fixture, first_ms: i64, values: &[i64]) {
    let times = numbers((first_ms..).take(values.len()));
    let one_device = numbers(vec![0; values.len()]);
    let values: ArrayRef = Arc::new(Int64Array::from(values.to_vec()));
    let columns = vec![times["time"].clone(), one_device["device"].clone(), values];
    fixture.write([RecordBatch::try_new(times.schema(), columns).unwrap()]).await;
}

#[tokio::test]
async fn the_same_rows_come_again_after_a_nack_and_an_edit_loses_none() {
    let fixture = Fixture::with_stream(1).await;
    fixture.create_topic("t", &[LIVE, CHANGES]).await;
    write(&fixture, 0, &[1, 1, 2, 2, 2, 1]).await;
    let mut consumer = fixture.consumer("g", "t").await;
    let messages = consumer.poll().await;
    assert_eq!(offsets_of(&messages[0]), [0, 2, 5]);
    consumer.nack(&messages).await;
    fixture.clock.advance(FIRST_BACKOFF);

    fixture.alter_topic("t", &[("processor", "do-nothing-processor")]).await;
    assert_eq!(numbers_in(&consumer.poll().await), [1, 2, 1]);
    write(&fixture, 6, &[1, 1]).await;
    assert_eq!(numbers_in(&consumer.poll().await), [1, 1]);
}

#[tokio::test]
async fn the_swinging_door_looks_across_batches_and_a_snapshot_ends_with_its_last_row() {
    let fixture = Fixture::with_stream(1).await;
    fixture.create_topic("live", &[LIVE, SWINGING_DOOR, DEVIATION]).await;
    fixture.create_topic("past", &[SWINGING_DOOR, DEVIATION]).await;
    let mut live = fixture.consumer("live", "live").await;
    let mut seen = Vec::new();
    for (time_ms, n) in (0..).zip([0, 10, 20, 30, 25, 20, 15]) {
        write(&fixture, time_ms, &[n]).await;
        seen.extend(numbers_in(&live.drain().await));
    }
    assert_eq!(seen, [0, 30]);

    let mut past = fixture.consumer("past", "past").await;
    assert_eq!(numbers_in(&past.drain().await), [0, 30, 15]);
    assert!(fixture.is_completed(&mut past).await);
}

#[tokio::test]
async fn a_processor_that_is_added_gives_nobody_the_rows_that_another_holds() {
    let fixture = Fixture::with_batches(0).await;
    write(&fixture, 0, &[1, 2]).await;
    let mut holder = fixture.consumer("g", "t").await;
    let mut other = fixture.consumer("g", "t").await;
    let held = holder.poll().await;
    fixture.alter_topic("t", &[CHANGES]).await;
    write(&fixture, 2, &[3, 3]).await;

    assert!(other.drain().await.is_empty());
    holder.commit(&held).await.unwrap();
    assert_eq!(numbers_in(&other.drain().await), [3]);
}
