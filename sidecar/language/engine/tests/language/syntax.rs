use proptest::prelude::*;
use runnel_language::syntax::{self, Statement};

use crate::support::*;

#[test]
fn errors_point_at_the_place() {
    let error = plan("# sites\nt := src ->\n  (filter by stie = 1)", 1).unwrap_err().0;
    let expected = "line 3, column 14: there is no column \"stie\"; did you mean \"site\"?\n  (filter by stie = 1)\n             ^";
    assert_eq!(error, expected);

    for (operators, cause) in [
        ("(fliter by n > 1)", r#"column 14: expected one of filter, project"#),
        ("(filter by n)", "a filter needs a boolean, not int64"),
        ("(filter by n > site)", "int64 cannot be compared with string"),
        ("(filter by n >)", "expected an expression"),
        (r#"(filter by site = "x)"#, "never closed"),
        ("(aggregate sum(site))", "needs a number"),
        ("(project n, n)", "appears twice"),
        ("(store table by n, n)", "appears twice"),
        (&format!("(project '{}')", "x".repeat(40_000)), "at most 32 KiB"),
        ("(sort by n)", "for queries only"),
        ("(store stream) -> (filter by true)", "nothing can follow"),
        ("(partition by n partitions = 2000)", "1 to 1024"),
    ] {
        let error = plan(&format!("t := src -> {operators}"), 1).unwrap_err().0;
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn depth_is_limited_but_length_is_not() {
    let filter =
        |condition: String| format!("t := src -> (filter by {condition}) -> (store stream)");
    let nested = |depth| {
        filter(format!("{}n > 0{}", "(true || false && true = ".repeat(depth), ")".repeat(depth)))
    };
    let flat = |depth| filter(format!("{}n > 0{}", "(".repeat(depth), ")".repeat(depth)));
    assert!(plan(&flat(100), 1).is_ok());
    for deep in [nested(101), flat(100_000), filter("!".repeat(100_000))] {
        assert!(plan(&deep, 1).unwrap_err().0.contains("limit of 100"));
    }
    let worst =
        filter(format!("{}true{}", "true || false && true = (".repeat(100), ")".repeat(100)));
    let long = filter(vec!["n = 1"; 5_000].join(" || "));
    for definition in [worst, long] {
        assert_eq!(TestPipeline::new(&definition).feed(&[(1, "a", None, Some(1))]).scan().len(), 1);
    }
}

#[test]
fn calls_are_nested_to_the_same_limit_and_checked_once() {
    for call in ["abs(", "coalesce(null, ", "if(n > 0 && n / 1 > 0, 1, ", "case(n, 0, 0, "] {
        let nested =
            |depth| format!("t := src -> (project {}n{})", call.repeat(depth), ")".repeat(depth));
        assert_eq!(
            TestPipeline::new(&nested(99)).feed(&[(1, "a", None, Some(-1))]).changes().len(),
            1
        );
        assert_refused(&nested(30_000), "limit of 100");
    }
    let subjects =
        format!("t := src -> (project {}n{})", "case(".repeat(100), ", 1, 2, 2, 1)".repeat(100));
    assert_eq!(TestPipeline::new(&subjects).feed(&[(1, "a", None, Some(1))]).changes(), ["1,1"]);
}

#[test]
fn a_column_may_be_named_like_a_function_or_start_like_a_keyword() {
    let names = "day, asset_id, description, size, byte, order_id, android, true_north, `by`";
    let items = names.split(", ").map(|name| format!("n as {name}")).collect::<Vec<_>>().join(", ");
    let definition = format!(
        "t := src -> (project {items}) -> (filter by day(time) = day) -> (aggregate count(day) by {names} size 1s)"
    );
    assert_eq!(
        TestPipeline::new(&definition)
            .feed(&[(1, "a", None, Some(1))])
            .at_watermark(999)
            .scan()
            .len(),
        1
    );
}

proptest! {
    #[test]
    fn the_create_statement_makes_the_same_topic(
        name in "[^\\p{Cc}]{1,20}",
        parameters in prop::collection::btree_map("[a-z'\"-]{1,8}", ".{0,12}", 0..4),
    ) {
        let text = syntax::create_topic_statement(&name, &parameters);
        let name = name.parse().unwrap();
        prop_assert_eq!(syntax::parse(&text).unwrap(), [Statement::CreateTopic { name, if_not_exists: false, parameters }]);
    }

    #[test]
    fn no_soup_of_tokens_panics(
        tokens in prop::collection::vec(prop::sample::select(&[
            "(", ")", "->", "filter by", "project", "aggregate", "sum(", "by", "as", "n", "site", "é", "`", "\"", ",",
            "*", "-", "/", "=", "1", "1e999", "null", "store table", "size", "1s", "kafka out", "if(", "len(", "backfill", "#", "\n", ";", ":=", "İ",
        ][..]), 0..12),
    ) {
        for start in ["t := src -> (", "t := (join a with ", "(scan ", "(scan all from t) -> (project "] {
            exercise(&format!("{start}{})", tokens.join(" ")));
        }
    }
}
