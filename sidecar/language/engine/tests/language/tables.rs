//! `store table`, and the definitions below a table.

use std::{collections::BTreeMap, sync::Arc};

use arrow::array::{BinaryArray, RecordBatch, TimestampNanosecondArray};
use itertools::Itertools;
use proptest::prelude::*;
use runnel_language::{Layout, Mutability, StreamKind};
use runnel_model::{Column, Partitioning, Schema};

use crate::support::*;

fn reading(time: i64, id: &str, n: i64) -> Row<'_> {
    (time, id, NORTH, Some(n))
}

#[test]
fn a_key_that_is_written_three_times_counts_once_below() {
    for parent in ["(store table by id)", "(aggregate max(n) as n by id)"] {
        let pipeline = TestPipeline::new(&format!("t := src -> {parent}"))
            .then("total := t -> (aggregate sum(n), count(*))");
        let pipeline =
            (1..=3).fold(pipeline, |pipeline, time| pipeline.feed(&[reading(time, "a", 10)]));
        assert_eq!(pipeline.last().scan(), ["3,10,1"], "{parent}");
    }
}

#[test]
fn a_stream_below_a_table_is_a_log_of_its_changes() {
    let pipeline = TestPipeline::new("t := src -> (store table by id)")
        .then("log := t -> (filter by n > 1) -> (project id, n) -> (store stream)")
        .then("total := log -> (aggregate count(*))")
        .feed(&[reading(1, "a", 5), reading(2, "a", 0), reading(3, "a", 6)]);
    assert_eq!(pipeline.child.as_ref().unwrap().changes(), ["1,a,5", "3,a,6"]);
    assert_eq!(pipeline.last().scan(), ["3,2"]);
}

#[test]
fn keep_newest_passes_over_an_older_reading_and_counts_it() {
    let pipeline = TestPipeline::new("t := src -> (store table by id keep = newest)")
        .feed(&[reading(20, "a", 1), reading(10, "a", 2)])
        .feed(&[reading(20, "a", 3), reading(19, "a", 4)]);
    assert_eq!(pipeline.changes(), ["20,a,north,1", "20,a,north,3"]);
    assert_eq!((pipeline.tally.stale_rows, pipeline.rejected.len()), (2, 0));
}

#[test]
fn with_keep_newest_a_time_ahead_of_its_arrival_counts_as_its_arrival() {
    let pipeline = TestPipeline::new("t := src -> (store table by id keep = newest)")
        .feed(&[reading(900 * DAY, "a", 1)])
        .at_time(HOUR + 10)
        .feed(&[reading(HOUR - 1, "a", 2), reading(HOUR + 5, "a", 3)]);
    assert_eq!((pipeline.scan(), pipeline.tally.stale_rows), (vec!["3600005,a,north,3".into()], 1));
}

#[test]
fn with_keep_newest_an_older_reading_does_not_bring_back_a_deleted_key() {
    let pipeline =
        TestPipeline::new("t := src -> (store table by id keep = newest delete_when = n < 0)")
            .feed(&[reading(10, "a", 1), reading(30, "a", -1)])
            .feed(&[reading(20, "a", 2)]);
    assert_eq!(pipeline.changes(), ["10,a,north,1,false", "10,a,north,1,true"]);
    assert_eq!(pipeline.feed(&[reading(40, "a", 3)]).scan(), ["40,a,north,3"]);
}

#[test]
fn merge_lets_a_null_leave_the_earlier_value() {
    let pipeline = TestPipeline::new("t := src -> (store table by id merge = true)")
        .feed(&[(1, "a", NORTH, None)])
        .feed(&[(2, "a", None, Some(2)), (3, "a", None, None), (4, "b", None, None)]);
    assert_eq!(pipeline.changes()[1..], ["2,a,north,2", "3,a,north,2", "4,b,null,null"]);
}

#[test]
fn expiry_takes_nothing_back() {
    let pipeline = TestPipeline::new("t := src -> (store table by id retention = 1h)")
        .then("total := t -> (aggregate sum(n))")
        .feed(&[reading(1, "a", 1)])
        .at_time(3 * HOUR);
    assert_eq!((pipeline.scan().len(), pipeline.last().scan()), (0, vec!["1,1".into()]));
    let pipeline = pipeline.feed(&[reading(2, "a", 10)]).feed(&[reading(3, "a", 20)]);
    assert_eq!(pipeline.last().scan(), ["3,21"]);
}

#[test]
fn a_kafka_tombstone_deletes_its_key_through_operators_that_read_its_value() {
    let columns = ["key", "hdrs", "val"].map(|name| Column::parse(name, "blob", "").unwrap());
    let schema = Schema::new(columns).unwrap();
    let blobs = |values: [Option<&str>; 3]| Arc::new(BinaryArray::from_iter(values)) as _;
    let records = RecordBatch::try_new(
        schema.arrow().clone(),
        vec![
            Arc::new(
                TimestampNanosecondArray::from(vec![0; 3])
                    .with_data_type(schema.arrow().field(0).data_type().clone()),
            ),
            blobs([Some("a"), Some("b"), Some("a")]),
            blobs([None; 3]),
            blobs([Some("x"), Some("y"), None]),
        ],
    );
    let topic = Layout {
        mutability: Mutability::of_kafka_records(),
        ..Layout::of_stream(StreamKind::Stored, schema, Partitioning { count: 1, key: Vec::new() })
    };
    let pipeline = TestPipeline::on(
        "t := src -> (project to_timestamp(len(val) - 1) as event_time, to_string(key) as id, to_string(val) as text)
            -> (filter by len(text) > 0) -> (dedupe by id within 1h) -> (store table by id keep = newest)",
        &topic,
    )
    .feed_from(0, records.unwrap().into());
    assert_eq!(pipeline.changes(), ["0,a,x,false", "0,b,y,false", "0,a,x,true"]);
    assert_eq!(pipeline.scan(), ["0,b,y"]);
}

#[test]
fn table_options_that_could_not_run_are_refused() {
    for (options, cause) in
        [("keep = oldest", "newest"), ("delete_when = n", "needs a boolean"), ("merge = 1", "true")]
    {
        assert_refused(&format!("t := src -> (store table by id {options})"), cause);
    }
}

proptest! {
    #[test]
    fn a_table_below_a_table_shows_the_last_of_the_rows_that_are_left(
        input in prop::collection::vec(
            (prop::sample::select(&["a", "b", "c", "d"][..]), prop::sample::select(&["x", "y"][..]), -1..4_i64),
            0..30,
        ),
        batch_rows in 1..6_usize,
        keep in prop::sample::select(&["last", "newest"][..]),
    ) {
        let input = (0..).zip(input).map(|(time, (id, site, n))| (time, id, Some(site), Some(n))).collect_vec();
        let pipeline = TestPipeline::new("t := src -> (store table by id delete_when = n < 0)")
            .then(&format!("sites := t -> (filter by n > 0) -> (store table by site keep = {keep})"))
            .then("total := sites -> (aggregate count(*), sum(n) by site)");
        let pipeline = input.chunks(batch_rows).fold(pipeline, TestPipeline::feed);

        let by_id: BTreeMap<_, _> = input.iter().map(|row| (row.1, row)).collect();
        let left = by_id.into_values().filter(|row| row.3 > Some(0)).sorted();
        let by_site: BTreeMap<_, _> = left.map(|row| (row.2.unwrap(), (row.0, row.3.unwrap()))).collect();
        let expected = by_site.iter().map(|(site, (time, n))| format!("{time},{site},1,{n}"));
        prop_assert_eq!(pipeline.last().scan(), expected.collect_vec());
    }
}
