//! Edits that keep a definition's rows and state.

use arrow::{
    array::{Float64Array, RecordBatch},
    compute::{cast, kernels::numeric::div},
};
use runnel_language::{Layout, Precedent, Rows};
use runnel_model::{Column, ColumnType, Schema};

use crate::support::*;

fn reading(time: i64, n: i64) -> Row<'static> {
    (time, "a", None, Some(n))
}

/// The test stream, once `n` has become a double.
fn with_doubles() -> Layout {
    let schema = source(1).schema;
    let columns = schema.columns()[1..].iter().cloned().map(|column| {
        let kind = if &*column.name == "n" { ColumnType::Double } else { column.kind };
        Column { kind, ..column }
    });
    Layout { schema: Schema::new(columns).unwrap(), ..source(1) }
}

fn halved(input: &[Row<'_>]) -> Rows {
    let Rows { batch, offsets } = rows(input);
    let mut columns = batch.columns().to_vec();
    let doubles = cast(&columns[3], &ColumnType::Double.arrow()).unwrap();
    columns[3] = div(&doubles, &Float64Array::new_scalar(2.0)).unwrap();
    let batch = RecordBatch::try_new(with_doubles().schema.arrow().clone(), columns);
    Rows { batch: batch.unwrap(), offsets }
}

#[test]
fn an_added_aggregate_is_null_in_the_windows_that_began_without_it() {
    let rollup = |calls| format!("t := src -> (aggregate {calls} size = 10ms window_cols = true)");
    let pipeline = TestPipeline::new(&rollup("sum(n)"))
        .feed(&[reading(1, 9), reading(11, 9)])
        .at_watermark(9)
        .edit(&rollup("max(n), sum(n)"), &source(1))
        .feed(&[reading(2, 1), reading(12, 1), reading(21, 1)])
        .at_watermark(99);
    assert_eq!(pipeline.names(), "event_time,ws,we,sum(n),max(n)");
    assert_eq!(pipeline.scan(), ["2,0,10,10,null", "12,10,20,10,null", "21,20,30,1,1"]);
}

#[test]
fn without_windows_an_added_aggregate_counts_from_the_edit() {
    let pipeline = TestPipeline::new("t := src -> (aggregate sum(n))")
        .feed(&[reading(1, 9)])
        .edit("t := src -> (aggregate sum(n), max(n))", &source(1));
    assert_eq!(pipeline.scan(), ["1,9,null"]);
    assert_eq!(pipeline.feed(&[reading(2, 1)]).scan(), ["2,10,1"]);
}

#[test]
fn an_aggregate_that_is_added_below_a_table_takes_back_only_what_it_saw() {
    let mut pipeline = TestPipeline::new("t := src -> (store table by id)")
        .then("total := t -> (aggregate count(*))")
        .feed(&[reading(1, 9), (1, "b", None, Some(5))]);
    let child = pipeline.child.take().unwrap();
    let edited =
        child.edit("total := t -> (aggregate count(*), sum(n), count(n))", pipeline.layout());
    pipeline.child = Some(Box::new(edited));
    assert_eq!(pipeline.feed(&[reading(2, 1)]).last().scan(), ["2,2,1,1"]);
}

#[test]
fn removing_or_changing_an_aggregate_changes_the_fingerprint() {
    let before = plan("t := src -> (aggregate sum(n), max(n))", 1).unwrap();
    for calls in ["sum(n)", "sum(n), min(n)", "sum(n), max(n + 1)"] {
        let precedent = Precedent { aggregates: &before.aggregates, output: None };
        let after = plan_on(&format!("t := src -> (aggregate {calls})"), &source(1), precedent);
        assert_ne!(after.unwrap().kept_fingerprint, before.state_fingerprint, "{calls}");
    }
}

#[test]
fn tables_and_aggregates_follow_a_column_that_widens() {
    for (operator, expected) in [
        ("(store table by id)", &["2,a,null,1.5", "1,b,null,7.0"][..]),
        (
            "(aggregate sum(n), avg(n), min(n), max(n), first(n) by id)",
            &["2,a,5.5,2.75,1.5,4.0,4.0", "1,b,7.0,7.0,7.0,7.0,7.0"],
        ),
    ] {
        let definition = format!("t := src -> {operator}");
        let pipeline = TestPipeline::new(&definition)
            .feed(&[reading(1, 4), (1, "b", None, Some(7))])
            .edit(&definition, &with_doubles())
            .feed_from(0, halved(&[reading(2, 3)]));
        assert_eq!(pipeline.scan(), expected);
    }
}
