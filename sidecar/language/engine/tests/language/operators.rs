use proptest::prelude::*;
use runnel_language::Layout;
use runnel_model::Column;

use crate::support::*;

#[test]
fn a_filter_leaves_gaps_in_the_offsets() {
    let pipeline = TestPipeline::new(
        r#"my-stream := src -> (filter by by site = "north") --> (store stream)"#,
    )
    .feed(&[
        (10, "a", NORTH, Some(1)),
        (20, "b", Some("south"), None),
        (30, "c", None, None),
        (40, "d", NORTH, Some(4)),
    ]);
    assert_eq!(pipeline.scan(), ["0,10,a,north,1", "3,40,d,north,4"]);
    assert_eq!(
        pipeline.query("(scan all from it) -> (project offset, n) -> (limit 1)").unwrap(),
        ["0,10,1"]
    );
}

#[test]
fn a_table_keeps_the_last_row_to_arrive_and_its_children_see_them_all() {
    let pipeline = TestPipeline::new("latest := src -> (store table by id)").feed(&[
        (500, "a", NORTH, Some(1)),
        (100, "a", Some("east"), Some(9)),
        (1, "ab", None, None),
    ]);
    assert_eq!(pipeline.query(r#"(get "a" from latest)"#).unwrap(), ["100,a,east,9"]);
    assert_eq!(pipeline.log[0].count(), 3);
}

#[test]
fn rows_stored_before_a_column_was_added_read_null_there() {
    let pipeline =
        TestPipeline::new("t := src -> (store table by id)").feed(&[(1, "a", NORTH, Some(2))]);
    let wider = source(1).schema.extended([Column::parse("note", "string", "").unwrap()]).unwrap();
    let values: Vec<_> = pipeline.table.0.into_values().collect();
    let decoded = Layout { schema: wider, ..source(1) }.decode_rows(&values).unwrap();
    assert_eq!(lines(&decoded), ["1,a,north,2,null"]);
}

#[test]
fn aggregates_skip_nulls() {
    let pipeline = TestPipeline::new(
        "stats := src -> (aggregate count(n), sum( n ), max(n) as top, avg(n) by site)",
    )
    .feed(&[(10, "a", NORTH, Some(4)), (50, "b", NORTH, Some(7))])
    .feed(&[(30, "c", NORTH, None), (60, "f", Some("west"), None)]);
    assert_eq!(pipeline.scan(), ["50,north,2,11,7,5.5", "60,west,0,null,null,null"]);
    assert_eq!(pipeline.names(), "event_time,site,count(n),sum(n),top,avg(n)");
}

#[test]
fn a_row_that_fails_is_counted_and_the_rest_go_on() {
    let numbers = [Some(5), Some(0), None, Some(0), Some(2)].map(|n| (1, "a", None, n));
    for (expression, results) in
        [("10 / n", ["2", "null", "5"]), ("10.0 / n", ["2.0", "null", "5.0"])]
    {
        let pipeline =
            TestPipeline::new(&format!("t := src -> (project {expression}) -> (store stream)"))
                .feed(&numbers);
        let expected = [0, 2, 4]
            .into_iter()
            .zip(results)
            .map(|(offset, result)| format!("{offset},1,{result}"));
        assert_eq!(pipeline.scan(), expected.collect::<Vec<_>>());
        assert_eq!(pipeline.tally.failed_rows, 2);
    }

    let pipeline = TestPipeline::new("t := src -> (aggregate count(*), sum(n))")
        .feed(&[Some(i64::MAX), Some(1), Some(-1)].map(|n| (1, "a", None, n)));
    assert_eq!(pipeline.scan(), [format!("1,2,{}", i64::MAX - 1)]);
    assert_eq!(pipeline.tally.failed_rows, 1);

    let long = "k".repeat(17_000);
    let pipeline = TestPipeline::new(
        r#"t := src -> (project len(replace(id, "k", "a longer text"))) -> (store stream)"#,
    )
    .feed(&[(1, &long, None, None), (2, "a", None, None)]);
    assert_eq!((pipeline.scan().len(), pipeline.tally.failed_rows), (1, 1));

    let pipeline = TestPipeline::new("t := src -> (store table by id)")
        .feed(&[(1, &long, None, None), (2, "a", None, None)]);
    assert_eq!(
        (pipeline.scan().len(), pipeline.log[0].count(), pipeline.tally.failed_rows),
        (1, 1, 1)
    );
}

#[test]
fn keyed_operators_repartition_only_when_they_must() {
    for (operators, partitions) in [
        ("(store table by id, site)", &[4][..]),
        ("(project id as device) -> (aggregate count(*) by device)", &[4]),
        ("(store table by site)", &[4, 4]),
        ("(project site as id) -> (store table by id)", &[4, 4]),
        ("(aggregate count(id))", &[1, 1]),
        ("(aggregate count(*) by id size = 1s)", &[4]),
        ("(aggregate count(*) by id store = false) -> (partition by id partitions 2)", &[4, 2, 2]),
        (
            "(filter by time < now()) -> (project n, now()) -> (partition by n partitions 2)",
            &[2, 2],
        ),
        ("(partition by const partitions 3)", &[3, 3]),
        ("(project now() as at) -> (partition by at partitions 2)", &[4, 2, 2]),
        ("(partition by site partitions = 2) -> (store table by site)", &[2, 2]),
        ("(partition by const partitions 1) -> (store table)", &[1, 1]),
    ] {
        let plan = plan(&format!("t := src -> {operators}"), 4).unwrap();
        let counts: Vec<_> = plan.logs.iter().map(|log| log.layout.partitioning.count).collect();
        assert_eq!(counts, partitions, "{operators}");
    }
}

#[test]
fn an_aggregate_that_does_not_store_may_be_followed() {
    let pipeline = TestPipeline::new("t := src -> (aggregate sum(n) as s by id store = false) -> (filter by s > 5) -> (aggregate count(*))")
        .feed(&[(1, "a", None, Some(4)), (2, "a", None, Some(1))])
        .feed(&[(3, "a", None, Some(1)), (4, "a", None, Some(1)), (5, "b", None, Some(9))]);
    assert_eq!(pipeline.scan(), ["5,2"]);
}

#[test]
fn a_run_is_bounded_by_the_state_that_it_touches() {
    let big = "x".repeat(1 << 20);
    let ids = Vec::from_iter((0..20).map(|id| id.to_string()));
    let rows = |site| ids.iter().map(|id| (1, &**id, Some(site), None)).collect::<Vec<_>>();
    let pipeline = TestPipeline::new("t := src -> (aggregate max(site), count(*) by id)")
        .feed(&rows(big.as_str()))
        .feed(&rows("a"));
    assert_eq!(
        pipeline
            .query("(scan all from t) -> (filter by `count(*)` = 2) -> (project id)")
            .unwrap()
            .len(),
        20
    );
    assert!(pipeline.max_bytes_in_a_run < 17 << 20, "{}", pipeline.max_bytes_in_a_run);

    let pipeline = TestPipeline::new("t := src -> (aggregate max(site) size 1000s hop 1s)")
        .feed(&[(1, "a", Some(&big), None), (1, "a", NORTH, None)]);
    assert_eq!((pipeline.tally.failed_rows, pipeline.records(b'd')), (1, 1_000));
}

#[test]
fn a_mean_of_large_integers_is_no_overflow() {
    let pipeline = TestPipeline::new("t := src -> (aggregate avg(n))")
        .feed(&[(1, "a", None, Some(i64::MAX)); 3]);
    assert_eq!(pipeline.scan(), ["1,9.223372036854776e18"]);
}

#[test]
fn a_union_takes_its_names_from_the_first() {
    let pipeline = TestPipeline::new("t := (union a, b) -> (store stream)")
        .feed(&[(1, "a", NORTH, None)])
        .feed_right(&[(2, "b", None, Some(2))]);
    assert_eq!(
        (pipeline.names(), pipeline.changes()),
        ("event_time,id,site,n".into(), vec!["1,a,north,null".into(), "2,b,null,2".into()])
    );
    assert_refused("t := (union a, other)", "needs equal column types");
    assert_refused("t := (union a, a)", "appears twice");
}

fn any_row() -> impl Strategy<Value = Row<'static>> {
    let site = prop::option::of(prop::sample::select(&["north", "south", ""][..]));
    (0..1_000_i64, Just("a"), site, prop::option::of(-50..50_i64))
}

proptest! {
    #[test]
    fn an_aggregate_does_not_depend_on_where_batches_end(
        input in prop::collection::vec(any_row(), 1..40),
        batch_rows in 1..10_usize,
    ) {
        let definition = "t := src -> (aggregate count(*), min(n), max(site), sum(n / 7.0), avg(n) by site)";
        let in_batches = input.chunks(batch_rows).fold(TestPipeline::new(definition), TestPipeline::feed);
        prop_assert_eq!(in_batches.scan(), TestPipeline::new(definition).feed(&input).scan());
    }

}
