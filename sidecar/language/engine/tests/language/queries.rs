use crate::support::*;

#[test]
fn get_matches_a_prefix_of_whole_columns_and_null_is_a_key() {
    let pipeline = TestPipeline::new("t := src -> (store table by site, n)").feed(&[
        (1, "a", NORTH, Some(2)),
        (2, "b", NORTH, Some(-1)),
        (3, "c", Some("nor"), None),
        (4, "d", None, Some(5)),
    ]);
    assert_eq!(pipeline.query(r#"(get "north" from t)"#).unwrap(), ["2,b,north,-1", "1,a,north,2"]);
    assert_eq!(pipeline.query("(get null, 5.0 from t)").unwrap(), ["4,d,null,5"]);
    assert!(
        pipeline
            .query("(get 1 from t)")
            .unwrap_err()
            .0
            .contains(r#"the key "site", which is string"#)
    );
}

fn ids(pipeline: &TestPipeline, query: &str) -> String {
    pipeline
        .query(query)
        .unwrap()
        .iter()
        .map(|line| {
            line.split(',').find(|cell| cell.len() == 1 && cell.parse::<u8>().is_err()).unwrap()
        })
        .collect()
}

#[test]
fn a_range_includes_its_start_and_excludes_its_end_unless_it_says_otherwise() {
    let pipeline = TestPipeline::new("t := src -> (store table by n, id)").feed(&[
        (1, "a", None, None),
        (1, "b", None, Some(1)),
        (1, "c", None, Some(1)),
        (1, "d", None, Some(2)),
    ]);
    for (range, expected) in [
        ("start to end", "abcd"),
        ("1 to 2", "bc"),
        ("1 excl to 2 incl", "d"),
        ("1, 'c' to end", "cd"),
        ("start to 1, 'c'", "ab"),
        ("null to null incl", "a"),
        ("2 to 1", ""),
        (&format!("1, '{}' to end", "b".repeat(20_000)), "cd"),
    ] {
        assert_eq!(ids(&pipeline, &format!("(scan {range} from t)")), expected, "{range}");
    }
    assert!(
        TestPipeline::new("t := src -> (store stream)")
            .query("(scan 1 to 2 from t)")
            .unwrap_err()
            .0
            .contains("need a table")
    );
}

#[test]
fn sorts_are_stable_put_nulls_first_and_mix_with_the_other_operators() {
    let pipeline = TestPipeline::new("t := src -> (store stream)")
        .feed(&[(1, "a", None, Some(2)), (1, "b", NORTH, None)])
        .feed(&[(1, "c", NORTH, Some(1)), (1, "d", None, Some(2))]);
    for (operators, expected) in [
        ("(sort by n)", "bcad"),
        ("(sort by n desc)", "adcb"),
        ("(sort by site desc, -n asc)", "bcad"),
        ("(sort by n desc) -> (project id) -> (limit 1)", "a"),
        ("(sort by n) -> (filter by n > 1) -> (limit 1)", "a"),
        ("(limit 3) -> (sort by id desc)", "cba"),
        ("(sort by n) -> (limit 3) -> (sort by id) -> (limit 2)", "ab"),
        ("(sort by n) -> (limit 0)", ""),
    ] {
        assert_eq!(
            ids(&pipeline, &format!("(scan all from t) -> {operators}")),
            expected,
            "{operators}"
        );
    }
}
