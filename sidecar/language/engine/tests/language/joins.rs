use std::collections::BTreeMap;

use itertools::Itertools;
use proptest::prelude::*;

use crate::support::*;

fn with_table(definition: &str) -> TestPipeline {
    let mut pipeline = TestPipeline::new(definition);
    pipeline.joined = TestPipeline::new("t := src -> (store table by id)")
        .feed(&[(5, "a", NORTH, Some(50))])
        .table;
    pipeline
}

#[test]
fn a_stream_row_meets_the_tables_current_row() {
    let input = [(1, "x", Some("a"), Some(1)), (2, "y", Some("b"), None), (3, "z", None, None)];
    let inner = with_table("t := (join src with table by_id by site = id)").feed(&input);
    assert_eq!(inner.names(), "event_time,l_id,l_site,l_n,r_event_time,r_site,r_n");
    assert_eq!(inner.changes(), ["1,x,a,1,5,north,50"]);
    let outer = with_table("t := (join src with table by_id by site *= id)").feed(&input);
    assert_eq!(outer.changes()[1..], ["2,y,b,null,null,null,null", "3,z,null,null,null,null,null"]);
    let mirrored =
        with_table("t := (join table by_id with src by id =* site)").feed_right(&input[..2]);
    assert_eq!(mirrored.names(), "event_time,l_id,l_site,l_n,r_event_time,r_id,r_n");
    assert_eq!(mirrored.changes(), ["1,a,north,50,1,x,1", "2,b,null,null,2,y,null"]);
}

#[test]
fn with_late_drop_a_padded_row_waits_until_no_match_can_come_and_is_final() {
    let pipeline =
        TestPipeline::new("t := (join l with r by site *= site within = 10ms late = drop)")
            .feed(&[(100, "a", NORTH, None), (100, "b", None, None), (101, "c", NORTH, None)])
            .feed_right(&[(111, "r", NORTH, Some(1)), (100, "s", None, None)])
            .at_watermark(110);
    assert_eq!(pipeline.names(), "event_time,l_event_time,l_id,l_site,l_n,r_event_time,r_id,r_n");
    assert_eq!(pipeline.changes(), ["111,101,c,north,null,111,r,1"]);
    let pipeline = pipeline.at_watermark(111).feed(&[(100, "late", NORTH, None)]).at_watermark(999);
    assert_eq!(
        pipeline.changes()[1..],
        ["100,100,a,north,null,null,null,null", "100,100,b,null,null,null,null,null"]
    );
    assert_eq!((pipeline.tally.late_rows, pipeline.records(b'r')), (1, 0));
}

#[test]
fn a_late_match_takes_back_the_padded_row_here_and_below() {
    let pipeline = TestPipeline::new(
        "t := (join l with r by site *= site within = 10ms) -> (project l_id, r_id) -> (store stream)",
    )
    .then("counts := t -> (aggregate count(*), count(r_id))")
    .feed(&[(100, "a", NORTH, None)])
    .at_watermark(999);
    assert_eq!(pipeline.last().scan(), ["100,1,0"]);
    let pipeline = pipeline.feed_right(&[(105, "r", NORTH, None)]);
    assert_eq!(pipeline.changes(), ["100,a,null,false", "100,a,null,true", "105,a,r,false"]);
    assert_eq!(
        (pipeline.last().scan(), pipeline.tally.corrected_rows),
        (vec!["105,1,1".into()], 1)
    );
}

#[test]
fn a_join_keeps_rows_for_correct_for_and_rejects_those_that_would_need_them_later() {
    let pipeline =
        TestPipeline::new("t := (join l with r by site = site within = 10ms correct_for = 1h)")
            .feed(&[(100, "a", NORTH, None)])
            .at_watermark(999)
            .at_time(HOUR + 59 * MINUTE)
            .feed_right(&[(101, "in time", NORTH, None)]);
    assert_eq!((pipeline.changes().len(), pipeline.records(b'r')), (1, 2));
    let pipeline = pipeline.at_time(4 * HOUR).feed_right(&[(102, "too late", NORTH, None)]);
    assert_eq!((pipeline.changes().len(), pipeline.records(b'r')), (1, 0));
    assert!(
        matches!(&pipeline.rejected[..], [row] if row.starts_with("Late") && row.contains("too late"))
    );
}

#[test]
fn a_stream_can_be_joined_with_itself() {
    let pipeline = TestPipeline::new(
        "t := (join src with src by id = site within 1s) -> (project l_id, r_id)",
    )
    .feed(&[(1, "a", Some("b"), None), (2, "b", Some("b"), None)]);
    assert_eq!(pipeline.changes(), ["2,b,a", "2,b,b"]);
}

#[test]
fn a_row_with_too_many_matches_fails_alone() {
    let big = "x".repeat(1 << 20);
    let pipeline = TestPipeline::new("t := (join l with r by n = n within 1s) -> (project l_n)")
        .feed(&[(1, &*big, None, Some(1)); 33])
        .feed(&[(1, "a", None, Some(2))])
        .feed_right(&[(1, "r", None, Some(1)), (1, "r", None, Some(2))]);
    assert_eq!((pipeline.changes(), pipeline.tally.failed_rows), (vec!["1,2".into()], 1));
}

#[test]
fn joins_that_could_not_run_are_refused() {
    for (join, cause) in [
        ("a with b by id = id", "needs a time"),
        ("a with table by_id by id = id within 1s", "does not apply"),
        ("a with table b by id = id", "not a table"),
        ("table by_id with table by_id by id = id", "only one side"),
        ("a with table by_id by site = site", r#"exactly its key, which is ["id"]"#),
        ("a with table by_id by id = id, n = n", "exactly its key"),
        ("a with table by_id by id =* id", "put the * on its side"),
        ("a with b by id = id, n *= n within 1s", "same sign"),
        ("a with b by id = n within 1s", r#""id" is string but "n" is int64"#),
        ("a with b by id = idd within 1s", r#"did you mean "id""#),
        ("table with table-2 by time = time within 1s", "cannot be a join's key"),
    ] {
        assert_refused(&format!("t := (join {join})"), cause);
    }
}

/// The rows of a stored stream, without those that a later row has deleted.
fn net_rows(pipeline: &TestPipeline) -> Vec<String> {
    let mut rows = Vec::new();
    for line in pipeline.changes() {
        match line.strip_suffix(",true") {
            Some(row) => _ = rows.remove(rows.iter().position(|kept| kept == row).unwrap()),
            None => rows.push(line.trim_end_matches(",false").to_owned()),
        }
    }
    rows.into_iter().sorted().collect()
}

/// Joins rows of the form `(is_right, time, n)`.
fn nested_loop(rows: &[(bool, i64, Option<i64>)], sign: &str, within: i64) -> Vec<String> {
    let mut joined = Vec::new();
    for &(is_right, time, n) in rows {
        let matches = rows.iter().filter(|other| {
            other.0 != is_right && n.is_some() && other.2 == n && (other.1 - time).abs() <= within
        });
        let times = matches.map(|other| other.1).collect_vec();
        match (is_right, sign) {
            (false, "*=") if times.is_empty() => joined.push(format!("{time},{time},null")),
            (true, "=*") if times.is_empty() => joined.push(format!("{time},null,{time}")),
            (false, _) => joined
                .extend(times.iter().map(|other| format!("{},{time},{other}", time.max(*other)))),
            (true, _) => {}
        }
    }
    joined.into_iter().sorted().collect()
}

fn join_of_times(sign: &str, within: i64) -> String {
    format!(
        "t := (join l with r by n {sign} n within {within}ms) \
         -> (project l_event_time, r_event_time) -> (store stream)"
    )
}

proptest! {
    #[test]
    fn a_join_gives_the_pairs_of_a_nested_loop_whatever_the_order_and_the_watermark(
        input in prop::collection::vec(((any::<bool>(), 0..30_i64, prop::option::of(0..3_i64)), 0..5_i64), 0..20),
        within in 0..6_i64,
        sign in prop::sample::select(&["=", "*=", "=*"][..]),
    ) {
        let mut pipeline = TestPipeline::new(&join_of_times(sign, within));
        let mut watermark = 0;
        for &((is_right, time, n), step) in &input {
            watermark += step;
            pipeline = pipeline.at_watermark(watermark).feed_from(is_right.into(), rows(&[(time, "", None, n)]));
        }
        let all = input.iter().map(|(row, _)| *row).collect_vec();
        prop_assert_eq!(net_rows(&pipeline.at_watermark(999)), nested_loop(&all, sign, within));
    }

    #[test]
    fn a_join_of_a_table_with_itself_follows_its_changes(
        input in prop::collection::vec((0..20_i64, prop::sample::select(&["a", "b", "c", "d"][..]), prop::option::of(0..3_i64), 0..5_i64), 0..15),
        within in 0..9_i64,
        sign in prop::sample::select(&["=", "*=", "=*"][..]),
    ) {
        let mut pipeline = TestPipeline::new("l := src -> (store table by id delete_when = n = 2)")
            .then(&join_of_times(sign, within).replace("with r", "with l"));
        let mut latest = BTreeMap::new();
        let mut watermark = 0;
        for (time, id, n, step) in input {
            watermark += step;
            pipeline = pipeline.at_watermark(watermark).feed(&[(time, id, None, n)]);
            latest.insert(id, (time, n));
        }
        let kept = latest.into_values().filter(|(_, n)| *n != Some(2));
        let all = kept.flat_map(|(time, n)| [(false, time, n), (true, time, n)]).collect_vec();
        prop_assert_eq!(net_rows(pipeline.at_watermark(999).last()), nested_loop(&all, sign, within));
    }
}
