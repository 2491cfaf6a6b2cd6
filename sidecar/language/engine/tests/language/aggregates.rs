//! The aggregate functions, and the rule that their results do not depend on arrival.

use std::collections::BTreeMap;

use itertools::Itertools;
use proptest::prelude::*;

use crate::support::*;

const EVERY_FUNCTION: &str = "count(*), count(n), sum(n), sum(n / 7.0), avg(n), min(n), max(id), \
    first(n), last(n), stddev(n / 7.0), variance(n), count_distinct(n), percentile(n, 0.5), \
    time_weighted_avg(n), increase(n)";

/// The results of `aggregates` over readings of the form `(time, n)`.
fn results(aggregates: &str, readings: &[(i64, i64)]) -> String {
    let input = readings.iter().map(|(time, n)| (*time, "a", None, Some(*n))).collect_vec();
    let pipeline = TestPipeline::new(&format!("t := src -> (aggregate {aggregates})")).feed(&input);
    assert_eq!(pipeline.rejected, [""; 0]);
    pipeline.scan()[0].split_once(',').unwrap().1.into()
}

#[test]
fn each_function_gives_its_textbook_result() {
    let readings = [(30, 4), (0, 10), (40, 4), (10, 14)];
    for (aggregates, expected) in [
        ("first(n), last(n)", "10,4"),
        ("variance(n), stddev(n * 0 + 1)", "24.0,0.0"),
        ("count_distinct(n)", "3"),
        ("percentile(n, 0), percentile(n, 0.75), percentile(n, 1)", "4.0,10.0,14.0"),
        // 10 for 10 ms, 14 for 20 ms, and 4 for 10 ms.
        ("time_weighted_avg(n)", "10.5"),
        // It rises by 4, resets, and counts up to 4.
        ("increase(n)", "8.0"),
    ] {
        assert_eq!(results(aggregates, &readings), expected, "{aggregates}");
    }
}

#[test]
fn one_reading_has_no_spread_and_no_increase() {
    assert_eq!(results("stddev(n), time_weighted_avg(n), increase(n)", &[(5, 3)]), "null,3.0,0.0");
}

#[test]
fn a_large_mean_does_not_swallow_the_variance() {
    let readings = [1, 2, 3].map(|step| (step, 1_000_000_000_000 + step));
    assert_eq!(results("variance(n)", &readings), "1.0");
}

#[test]
fn a_nan_counts_as_null() {
    let input = [(1, "1.5", None, None), (2, "NaN", None, None), (3, "2.5", None, None)];
    let pipeline = TestPipeline::new(
        "t := src -> (project to_float(id) as x) -> (aggregate count(*), count(x), sum(x), avg(x),
            min(x), max(x), last(x), variance(x), count_distinct(x), percentile(x, 1), increase(x))",
    )
    .feed(&input);
    assert_eq!(pipeline.scan(), ["3,3,2,4.0,2.0,1.5,2.5,2.5,0.5,2,2.5,1.0"]);
}

#[test]
fn calls_that_could_not_run_are_refused() {
    for (call, cause) in [
        ("stddev(id)", "needs a number"),
        ("percentile(n)", "0.95"),
        ("percentile(n, 95)", "0.95"),
        ("last(*)", "only count"),
        ("stdev(n)", "stddev"),
    ] {
        assert_refused(&format!("t := src -> (aggregate {call})"), cause);
    }
}

/// Batches of rows, each with the step that the watermark takes before it.
fn arrivals() -> impl Strategy<Value = Vec<(Vec<Row<'static>>, i64)>> {
    let id = prop::sample::select(&["a", "b", "c", "d", "e"][..]);
    let site = prop::option::of(prop::sample::select(&["north", "south"][..]));
    let row = (0..40_i64, id, site, prop::option::weighted(0.9, -3..20_i64));
    prop::collection::vec((prop::collection::vec(row, 0..6), 0..15_i64), 1..10)
}

fn windows() -> impl Strategy<Value = &'static str> {
    const OPTIONS: &[&str] = &[
        "",
        "size 10ms",
        "size 10ms window_cols true",
        "size 20ms hop 5ms lateness 3ms window_cols true",
    ];
    prop::sample::select(OPTIONS)
}

fn as_they_arrive(mut pipeline: TestPipeline, batches: &[(Vec<Row<'_>>, i64)]) -> Vec<String> {
    let mut watermark = 0;
    for (rows, step) in batches {
        watermark += step;
        pipeline = pipeline.at_watermark(watermark).feed(rows);
    }
    let pipeline = pipeline.at_watermark(9_999);
    assert_eq!(pipeline.last().rejected, [""; 0]);
    pipeline.last().scan()
}

fn in_one_batch<'a>(pipeline: TestPipeline, rows: impl Iterator<Item = Row<'a>>) -> Vec<String> {
    pipeline.feed(&rows.sorted().collect_vec()).at_watermark(9_999).last().scan()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn late_rows_give_what_rows_in_order_give(batches in arrivals(), windows in windows()) {
        let new = || TestPipeline::new(&format!("t := src -> (aggregate {EVERY_FUNCTION} by site {windows})"));
        let all = batches.iter().flat_map(|(rows, _)| rows.clone());
        prop_assert_eq!(as_they_arrive(new(), &batches), in_one_batch(new(), all));
    }

    #[test]
    fn a_row_that_is_taken_back_leaves_no_trace(batches in arrivals(), windows in windows()) {
        let child = format!("t := src -> (filter by n != 7) -> (aggregate {EVERY_FUNCTION} by site {windows})");
        let chain = TestPipeline::new("src := raw -> (store table by id delete_when = n < 0)").then(&child);
        let latest: BTreeMap<_, _> = batches.iter().flat_map(|(rows, _)| rows).map(|row| (row.1, *row)).collect();
        let left = latest.into_values().filter(|row| row.3.is_none_or(|n| n >= 0));
        prop_assert_eq!(as_they_arrive(chain, &batches), in_one_batch(TestPipeline::new(&child), left));
    }

    #[test]
    fn a_chain_of_aggregates_follows_every_correction(
        batches in arrivals(),
        windows in windows(),
        stored in prop::sample::select(&["", "window_cols true", "store false) -> (store stream", "store false) -> (filter by n % 2 = 0) -> (store stream"][..]),
    ) {
        let new = || {
            TestPipeline::new(&format!("a := src -> (aggregate sum(n) as n, max(site) as site by id size 5ms {stored})"))
                .then(&format!("b := a -> (aggregate {EVERY_FUNCTION} by site {windows})"))
                .then("c := b -> (aggregate count(*), sum(`sum(n)`), min(`min(n)`))")
        };
        let all = batches.iter().flat_map(|(rows, _)| rows.clone());
        prop_assert_eq!(as_they_arrive(new(), &batches), in_one_batch(new(), all));
    }
}
