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
fn a_padded_row_waits_until_no_match_can_come() {
    let pipeline = TestPipeline::new("t := (join l with r by site *= site within = 10ms)")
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
    // Only the timer cursor and the row count are left.
    assert_eq!((pipeline.tally.late_rows, pipeline.states[1].0.len()), (1, 2));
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

proptest! {
    #[test]
    fn a_join_gives_the_pairs_of_a_nested_loop_whatever_the_order(
        rows in prop::collection::vec((any::<bool>(), 0..30_i64, prop::option::of(0..3_i64)), 0..20),
        within in 0..6_i64,
        sign in prop::sample::select(&["=", "*=", "=*"][..]),
    ) {
        let mut pipeline = TestPipeline::new(&format!("t := (join l with r by n {sign} n within {within}ms) -> (project l_event_time, r_event_time)"));
        for (index, &(is_right, time, n)) in rows.iter().enumerate() {
            let least_to_come = rows[index..].iter().map(|row| row.1).min().unwrap();
            pipeline = pipeline.at_watermark(least_to_come).feed_from(is_right.into(), crate::support::rows(&[(time, "", None, n)]));
        }
        let mut expected = Vec::new();
        for &(is_right, time, n) in &rows {
            let matches = rows.iter().filter(|other| other.0 != is_right && n.is_some() && other.2 == n && (other.1 - time).abs() <= within).collect_vec();
            match (is_right, sign) {
                (false, "*=") if matches.is_empty() => expected.push(format!("{time},{time},null")),
                (true, "=*") if matches.is_empty() => expected.push(format!("{time},null,{time}")),
                (false, _) => expected.extend(matches.iter().map(|other| format!("{},{time},{}", time.max(other.1), other.1))),
                (true, _) => {}
            }
        }
        prop_assert_eq!(pipeline.at_watermark(99).changes().into_iter().sorted().collect_vec(), expected.into_iter().sorted().collect_vec());
    }
}
