#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{collections::BTreeMap, sync::Arc};

use arrow::{
    array::{Int64Array, RecordBatch, StringArray},
    util::display::{ArrayFormatter, FormatOptions},
};
use bytes::Bytes;
use proptest::prelude::*;
use runnel_language::{
    Failures, Layout, Plan, QueryPlan, Rows, StreamKind, decode_table_rows,
    syntax::{self, Statement},
};
use runnel_model::{Column, Incoming, Invalid, Partitioning, Schema, time::Precision};

/// `(time, id, site, n)`.
type Row<'a> = (i64, &'a str, Option<&'a str>, Option<i64>);

fn source(partitions: u16) -> Layout {
    let columns = [("id", "string", "tag"), ("site", "string", ""), ("n", "int64", "")];
    let columns =
        columns.map(|(name, kind, category)| Column::parse(name, kind, category).unwrap());
    let schema = Schema::new(columns).unwrap();
    let partitioning = Partitioning { count: partitions, key: schema.tags() };
    Layout { kind: StreamKind::Stored, schema, partitioning, has_offsets: true }
}

fn rows(input: &[Row<'_>]) -> Rows {
    let batch = RecordBatch::try_from_iter([
        ("time", Arc::new(Int64Array::from_iter(input.iter().map(|row| row.0))) as _),
        ("id", Arc::new(StringArray::from_iter_values(input.iter().map(|row| row.1))) as _),
        ("site", Arc::new(StringArray::from_iter(input.iter().map(|row| row.2))) as _),
        ("n", Arc::new(Int64Array::from_iter(input.iter().map(|row| row.3))) as _),
    ]);
    let incoming = Incoming::new(&batch.unwrap()).unwrap();
    let batch = incoming.conform(&source(1).schema, Precision::Nanoseconds, 0).unwrap();
    Rows { batch, offsets: Some((0..input.len() as i64).collect()) }
}

/// A line for each row, with times as integers.
fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("null").with_timestamp_tz_format(Some("%f"));
    let cell = |column, row| {
        let text = ArrayFormatter::try_new(column, &options).unwrap().value(row).to_string();
        text.parse::<i64>().map_or(text, |number| number.to_string())
    };
    let line = |row| batch.columns().iter().map(|it| cell(it, row)).collect::<Vec<_>>().join(",");
    (0..batch.num_rows()).map(line).collect()
}

fn plan(definition: &str, partitions: u16) -> Result<Plan, Invalid> {
    let plan = || Plan::new(&syntax::parse_definitions(definition)?[0], &source(partitions));
    plan().map_err(|diagnostic| diagnostic.render(definition))
}

/// A definition running on one partition, with its table in memory.
struct Running {
    plan: Plan,
    log: Vec<Rows>,
    table: BTreeMap<Bytes, Bytes>,
    failures: Vec<Failures>,
}

impl Running {
    fn new(definition: &str) -> Self {
        let plan = plan(definition, 1).unwrap();
        Self { plan, log: Vec::new(), table: BTreeMap::new(), failures: Vec::new() }
    }

    fn feed(mut self, input: &[Row<'_>]) -> Self {
        let mut rows = rows(input);
        for stage in &self.plan.stages {
            let produced =
                stage.run(rows, |key| Ok::<_, Invalid>(self.table.get(key).cloned())).unwrap();
            self.table.extend(produced.records);
            self.failures.push(produced.failures);
            rows = produced.rows;
        }
        self.log.push(rows);
        self
    }

    fn query(&self, text: &str) -> Result<Vec<String>, Invalid> {
        let layout = &self.plan.stages.last().unwrap().output;
        let [Statement::Query(query)] = &syntax::parse(text).unwrap()[..] else { panic!("{text}") };
        let mut plan =
            QueryPlan::new(query, layout, Precision::Nanoseconds).map_err(|it| it.render(text))?;
        let source = match &layout.kind {
            StreamKind::Table { .. } => {
                let found = self.table.iter().filter(|(key, _)| key.starts_with(&plan.key_prefix));
                let values: Vec<_> = found.map(|(_, value)| value.clone()).collect();
                decode_table_rows(&layout.schema, &values)?.into()
            }
            _ => Rows::concat(&layout.schema, &self.log)?,
        };
        Ok(lines(&plan.run(source)?))
    }

    fn scan(&self) -> Vec<String> {
        self.query("(scan all from it)").unwrap()
    }
}

const NORTH: Option<&str> = Some("north");

#[test]
fn a_filter_leaves_gaps_in_the_offsets() {
    let running =
        Running::new(r#"my-stream := src -> (filter by by site = "north") --> (store stream)"#)
            .feed(&[
                (10, "a", NORTH, Some(1)),
                (20, "b", Some("south"), None),
                (30, "c", None, None),
                (40, "d", NORTH, Some(4)),
            ]);
    assert_eq!(running.scan(), ["0,10,a,north,1", "3,40,d,north,4"]);
    assert_eq!(
        running.query("(scan all from it) -> (project offset, n) -> (limit 1)").unwrap(),
        ["0,10,1"]
    );
}

#[test]
fn a_table_keeps_the_last_row_to_arrive_and_its_children_see_them_all() {
    let running = Running::new("latest := src -> (store table by id)").feed(&[
        (500, "a", NORTH, Some(1)),
        (100, "a", Some("east"), Some(9)),
        (1, "ab", None, None),
    ]);
    assert_eq!(running.query(r#"(get "a" from latest)"#).unwrap(), ["100,a,east,9"]);
    assert_eq!(running.log[0].count(), 3);
}

#[test]
fn get_matches_a_prefix_of_whole_columns_and_null_is_a_key() {
    let running = Running::new("t := src -> (store table by site, n)").feed(&[
        (1, "a", NORTH, Some(2)),
        (2, "b", NORTH, Some(-1)),
        (3, "c", Some("nor"), None),
        (4, "d", None, Some(5)),
    ]);
    assert_eq!(running.query(r#"(get "north" from t)"#).unwrap(), ["2,b,north,-1", "1,a,north,2"]);
    assert_eq!(running.query("(get null, 5.0 from t)").unwrap(), ["4,d,null,5"]);
    assert!(
        running
            .query("(get 1 from t)")
            .unwrap_err()
            .0
            .contains(r#"the key "site", which is string"#)
    );
}

#[test]
fn rows_stored_before_a_column_was_added_read_null_there() {
    let running = Running::new("t := src -> (store table by id)").feed(&[(1, "a", NORTH, Some(2))]);
    let wider = source(1).schema.extended([Column::parse("note", "string", "").unwrap()]).unwrap();
    let values: Vec<_> = running.table.into_values().collect();
    let decoded = decode_table_rows(&wider, &values).unwrap();
    assert_eq!(lines(&decoded), ["1,a,north,2,null"]);
}

#[test]
fn aggregates_skip_nulls() {
    let running = Running::new(
        "stats := src -> (aggregate count(n), sum( n ), max(n) as top, avg(n) by site)",
    )
    .feed(&[(10, "a", NORTH, Some(4)), (50, "b", NORTH, Some(7))])
    .feed(&[(30, "c", NORTH, None), (60, "f", Some("west"), None)]);
    assert_eq!(running.scan(), ["50,north,2,11,7,5.5", "60,west,0,null,null,null"]);
    let schema = &running.plan.stages[0].output.schema;
    let names: Vec<&str> = schema.columns().iter().map(|column| &*column.name).collect();
    assert_eq!(names, ["event_time", "site", "count(n)", "sum(n)", "top", "avg(n)"]);
}

#[test]
fn a_row_that_fails_is_counted_and_the_rest_go_on() {
    let numbers = [Some(5), Some(0), None, Some(0), Some(2)].map(|n| (1, "a", None, n));
    for (expression, results) in
        [("10 / n", ["2", "null", "5"]), ("10.0 / n", ["2.0", "null", "5.0"])]
    {
        let running =
            Running::new(&format!("t := src -> (project {expression}) -> (store stream)"))
                .feed(&numbers);
        let expected =
            [0, 2, 4].into_iter().zip(results).map(|(offset, it)| format!("{offset},1,{it}"));
        assert_eq!(running.scan(), expected.collect::<Vec<_>>());
        assert_eq!(running.failures[0].rows, 2);
    }

    let running = Running::new("t := src -> (aggregate count(*), sum(n))")
        .feed(&[Some(i64::MAX), Some(1), Some(-1)].map(|n| (1, "a", None, n)));
    assert_eq!(running.scan(), [format!("1,2,{}", i64::MAX - 1)]);
    assert_eq!(running.failures[0].rows, 1);

    let long = "k".repeat(17_000);
    let running = Running::new(
        "t := src -> (project id as a, id as b, id as c, id as d, id as e) -> (store stream)",
    )
    .feed(&[(1, &long, None, None), (2, "a", None, None)]);
    assert_eq!((running.scan().len(), running.failures[0].rows), (1, 1));

    let running = Running::new("t := src -> (store table by id)")
        .feed(&[(1, &long, None, None), (2, "a", None, None)]);
    assert_eq!((running.scan().len(), running.log[0].count(), running.failures[0].rows), (1, 1, 1));
}

#[test]
fn expressions_follow_precedence_and_three_valued_logic() {
    for (expression, expected) in [
        ("1 + 2 * 3 - 4 - 1", "2"),
        ("-n % 4 + 1.5f", "-1.5"),
        ("n -7 = 0 and !(n > 7.5)", "true"),
        (r#"site = "x" || true"#, "true"),
        (r#"site = "x" && true"#, "null"),
        ("null = n or is_null(site)", "true"),
        (r#""1970-01-01" < time && time < "1970-01-01 00:00:01""#, "true"),
        ("-0.0 = 0.0", "true"),
        (r#"'it''s' = "it\'s""#, "true"),
    ] {
        let running =
            Running::new(&format!("t := src -> (project {expression}) -> (store stream)"));
        assert_eq!(
            running.feed(&[(1, "a", None, Some(7))]).scan(),
            [format!("0,1,{expected}")],
            "{expression}"
        );
    }
}

#[test]
fn keyed_operators_repartition_only_when_they_must() {
    for (operators, partitions) in [
        ("(store table by id, site)", &[4][..]),
        ("(project id as device) -> (aggregate count(*) by device)", &[4]),
        ("(store table by site)", &[4, 4]),
        ("(project site as id) -> (store table by id)", &[4, 4]),
        ("(aggregate count(id))", &[1, 1]),
        ("(partition by site partitions = 2) -> (store table by site)", &[2, 2]),
        ("(partition by const partitions 1) -> (store table)", &[1, 1]),
    ] {
        let plan = plan(&format!("t := src -> {operators}"), 4).unwrap();
        let counts: Vec<_> =
            plan.stages.iter().map(|stage| stage.output.partitioning.count).collect();
        assert_eq!(counts, partitions, "{operators}");
    }
}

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
        assert_eq!(Running::new(&definition).feed(&[(1, "a", None, Some(1))]).scan().len(), 1);
    }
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
        let in_batches = input.chunks(batch_rows).fold(Running::new(definition), Running::feed);
        prop_assert_eq!(in_batches.scan(), Running::new(definition).feed(&input).scan());
    }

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
            "*", "-", "/", "=", "1", "1e999", "null", "store table", "#", "\n", ";", ":=", "İ",
        ][..]), 0..12),
    ) {
        let text = format!("t := src -> ({}", tokens.join(" "));
        prop_assert!(plan(&text, 2).map_or_else(|error| error.0.starts_with("line"), |plan| !plan.stages.is_empty()));
    }
}
