//! What a `SELECT` means where it differs from DataFusion's.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray},
    util::display::array_value_to_string,
};
use datafusion::{
    catalog::TableProvider, common::Result, datasource::MemTable, physical_plan::collect,
};
use itertools::Itertools;
use proptest::prelude::*;
use runnel_model::StreamName;

use crate::{Listed, Parallelism, Select, Session, TableOptions, Tables, functions::failed};

/// Every name is this one table.
struct Readings;

impl Tables for Readings {
    fn open(&self, _: &StreamName, _: &TableOptions) -> Result<Arc<dyn TableProvider>> {
        let rows = RecordBatch::try_from_iter([
            (
                "event_time",
                runnel_rows::timestamps([0, 1, 2, 4].map(|seconds| seconds * 1_000_000_000)),
            ),
            (
                "x",
                Arc::new(Float64Array::from(vec![Some(1.0), Some(3.0), None, Some(f64::NAN)]))
                    as ArrayRef,
            ),
            ("n", Arc::new(Int64Array::from(vec![i64::MAX, 1, -2, 0]))),
            ("doc", Arc::new(StringArray::from(vec![r#"{"a": 5}"#; 4]))),
        ])?;
        let halves = vec![vec![rows.slice(0, 1)], vec![rows.slice(1, 3)]];
        Ok(Arc::new(MemTable::try_new(rows.schema(), halves)?))
    }

    fn list(&self) -> Vec<Listed> {
        Vec::new()
    }
}

/// The column names, and then each row.
fn run(text: &str) -> Result<Vec<String>> {
    let query = async {
        let planned = Select::parse(text).map_err(failed)?.plan(
            &Readings,
            &Session::default(),
            "root",
            &[],
            Arc::default(),
        )?;
        let described = planned.schema()?;
        let owner = Arc::new(());
        let (plan, output, _) = planned
            .bind(&[], Parallelism { partitions: 2, batch_rows: 2 }, Arc::downgrade(&owner), Ok)
            .await?;
        assert_eq!(described, output.schema, "{text}");
        let mut lines = vec![described.fields().iter().map(|field| field.name()).join(",")];
        for batch in collect(plan, Arc::default()).await? {
            let batch = output.show(&batch)?;
            let line = |row| {
                batch
                    .columns()
                    .iter()
                    .map(|column| array_value_to_string(column, row).unwrap())
                    .join(",")
            };
            lines.extend((0..batch.num_rows()).map(line));
        }
        Ok(lines)
    };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(query)
}

fn rows(text: &str) -> Vec<String> {
    run(text).unwrap_or_else(|cause| panic!("{text}: {cause}")).split_off(1)
}

#[test]
fn names_ignore_case_and_are_shown_as_they_were_written() {
    let lines = run(r#"SELECT Time, "X" AS "Value", abs(N), abs(x) FROM T WHERE time = '1970-01-01T00:00:01Z' ORDER BY "Value""#).unwrap();
    assert_eq!(lines, ["time,Value,abs(N),abs(x)", "1970-01-01T00:00:01Z,3.0,1,3.0"]);
}

#[test]
fn nan_counts_as_null_in_comparisons_sorts_and_aggregates() {
    assert_eq!(rows("SELECT count(*) FROM t WHERE x > 2 OR x <= 2"), ["2"]);
    assert_eq!(
        rows("SELECT max(x), min(x), sum(x), avg(x), count(x) FROM t"),
        ["3.0,1.0,4.0,2.0,2"]
    );
    assert_eq!(rows("SELECT x FROM t ORDER BY x DESC NULLS LAST LIMIT 1"), ["3.0"]);
    assert_eq!(rows("SELECT x FROM t WHERE n = 0"), ["NaN"]);
    assert_eq!(rows("SELECT count(*) FROM t WHERE x > ANY (SELECT 2.0)"), ["1"]);
    assert_eq!(
        rows("SELECT count(*) FROM t WHERE 7.0 NOT IN (SELECT x FROM t WHERE n = 0)"),
        ["0"]
    );
    assert_eq!(rows("SELECT DISTINCT ON (doc) n FROM t ORDER BY doc, x DESC NULLS LAST"), ["1"]);
    assert_eq!(
        rows("SELECT first_value(n ORDER BY x DESC NULLS LAST), min(greatest(x, 0.5)) FROM t"),
        ["1,0.5"]
    );
}

#[test]
fn an_overflow_is_an_error_but_not_on_the_way_to_a_sum_that_fits() {
    for overflowing in [
        "n + 1",
        "n * 2",
        "-n - 2",
        "-(-n - 1)",
        "sum(abs(n))",
        "sum(n) OVER (ORDER BY time)",
        "CAST(n AS INT)",
        "avg(time - time)",
        "1 << 64",
        "n << 1",
        "n >> 64",
        "2147483647::int + 1::int",
    ] {
        assert!(run(&format!("SELECT {overflowing} FROM t")).is_err(), "{overflowing}");
    }
    assert_eq!(rows("SELECT n << 2, n >> 1, n << null FROM t WHERE n < 0"), ["-8,-1,"]);
    assert_eq!(rows("SELECT sum(n) FROM t"), [(i64::MAX - 1).to_string()]);
}

#[test]
fn the_pipelines_aggregates_and_json_functions_work() {
    assert_eq!(
        rows("SELECT first(x), last(x), count_distinct(n), increase(x), variance(x) FROM t"),
        ["1.0,3.0,4,2.0,2.0"]
    );
    assert_eq!(
        rows(
            "SELECT round(percentile(x, 1)), time_weighted_avg(x), max(json_int('a', doc)) FROM t"
        ),
        ["3.0,1.0,5"]
    );
}

#[test]
fn times_can_be_cut_on_the_clocks_of_a_zone() {
    assert_eq!(
        rows("SELECT DISTINCT date_trunc('day', time, 'Asia/Tokyo') FROM t"),
        ["1969-12-31T15:00:00Z"]
    );
    assert_eq!(rows("SELECT min(time AT TIME ZONE 'Asia/Tokyo') FROM t"), ["1970-01-01T09:00:00"]);
}

#[test]
fn casts_and_text_follow_postgresql() {
    assert_eq!(
        rows("SELECT 1.5::bigint, 123456789012345678.91::decimal(20, 2), 'a' || 1, 'a' || null"),
        ["2,123456789012345678.91,a1,"]
    );
    let in_tokyo = r#"arrow_cast(min(time), 'Timestamp(ns, "Asia/Tokyo")')"#;
    assert_eq!(rows(&format!("SELECT {in_tokyo}::timestamp FROM t")), ["1970-01-01T09:00:00"]);
}

#[test]
fn time_stands_for_the_event_time_in_joins_and_above_subqueries() {
    assert_eq!(rows("SELECT count(*) FROM t JOIN u USING (time)"), ["4"]);
    assert_eq!(rows("SELECT last(x) FROM (SELECT time, x FROM t)"), ["3.0"]);
}

#[test]
fn the_keys_of_a_grouping_set_can_be_computed() {
    assert_eq!(
        rows("SELECT n % 2, count(*) FROM t GROUP BY ROLLUP (n % 2) ORDER BY 1"),
        ["0,2", "1,2", ",4"]
    );
}

#[test]
fn an_aggregate_over_an_empty_catalog_gives_one_row() {
    assert_eq!(rows("SELECT count(*), coalesce(max(oid), 7) FROM pg_index"), ["0,7"]);
    assert_eq!(rows("SELECT (SELECT count(*) FROM pg_index) + 1"), ["1"]);
    assert!(rows("SELECT count(*) FROM pg_index HAVING count(*) > 0").is_empty());
    assert_eq!(rows("SELECT max(oid) FROM pg_index"), [""]);
    assert!(rows("SELECT max(oid) FROM pg_index GROUP BY indrelid").is_empty());
}

#[test]
fn a_result_can_be_sorted_by_the_name_of_its_function() {
    assert_eq!(
        rows("SELECT n > -1, count(*) FROM t GROUP BY 1 ORDER BY count DESC"),
        ["true,3", "false,1"]
    );
}

#[test]
fn only_queries_get_past_the_parser() {
    for statement in [
        "COPY t TO 'file'",
        "SELECT 1 INTO u",
        "SELECT 1 FROM t TABLESAMPLE BERNOULLI (1)",
        "EXPLAIN INSERT INTO t VALUES (1)",
        "WITH u AS (DELETE FROM t RETURNING x) SELECT 1",
        "CREATE TABLE u (a INT)",
    ] {
        assert!(Select::parse(statement).is_err(), "{statement}");
    }
    assert!(!rows("EXPLAIN SELECT x FROM t").is_empty());
}

#[test]
fn a_short_query_cannot_make_a_huge_plan_or_result() {
    assert!(
        Select::parse(&format!("SELECT 1 FROM t GROUP BY x, CUBE (n{})", ", n".repeat(40)))
            .is_err()
    );
    assert!(run("SELECT string_agg(doc, '') OVER (ORDER BY time) FROM t").is_err());
    let doubled =
        (0..40).fold("t".to_owned(), |inner, _| format!("(SELECT n + n AS n FROM {inner})"));
    assert!(run(&format!("SELECT * FROM {doubled}")).is_err());
    let views = (1..30).map(|number| {
        format!("v{number} AS (SELECT * FROM v{0} UNION ALL SELECT * FROM v{0})", number - 1)
    });
    assert!(
        run(&format!("WITH v0 AS (SELECT 1), {} SELECT * FROM v29", views.format(", "))).is_err()
    );
}

proptest! {
    #[test]
    fn the_columns_of_any_expression_are_as_described(
        text in "(sum|abs|first|min|-|not |)\\((x|n|time|doc|null|1\\.5|'a')( (\\+|-|/|=|<|and) (x|n|time|doc|null|2))?\\)"
    ) {
        let outcome = run(&format!("SELECT {text} FROM t"));
        prop_assert!(outcome.ok().is_none_or(|lines| lines.len() > 1));
    }
}
