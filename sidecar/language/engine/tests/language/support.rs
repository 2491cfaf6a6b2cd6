use std::{collections::BTreeMap, ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray},
    datatypes::TimestampNanosecondType,
    util::display::{ArrayFormatter, FormatOptions},
};
use bytes::Bytes;
use runnel_language::{
    Change, KeyRange, Layout, Parent, Plan, QueryPlan, Record, Records, Rows, Run, RunContext,
    SkippedRows, Source, StreamKind, decode_table_rows,
    syntax::{self, Statement},
};
use runnel_model::{Column, Incoming, Invalid, Partitioning, Schema, time::Precision};

/// A row of the test stream: `(time in ms, id, site, n)`.
pub(crate) type Row<'a> = (i64, &'a str, Option<&'a str>, Option<i64>);

pub(crate) const NORTH: Option<&str> = Some("north");
const MILLISECOND: i64 = 1_000_000;

pub(crate) fn source(partitions: u16) -> Layout {
    let columns = [("id", "string", "tag"), ("site", "string", ""), ("n", "int64", "")];
    let columns =
        columns.map(|(name, kind, category)| Column::parse(name, kind, category).unwrap());
    let schema = Schema::new(columns).unwrap();
    let partitioning = Partitioning { count: partitions, key: schema.tags() };
    Layout { kind: StreamKind::Stored, schema, partitioning, has_offsets: true }
}

pub(crate) fn rows(input: &[Row<'_>]) -> Rows {
    let batch = RecordBatch::try_from_iter([
        ("time", Arc::new(Int64Array::from_iter(input.iter().map(|row| row.0))) as _),
        ("id", Arc::new(StringArray::from_iter_values(input.iter().map(|row| row.1))) as _),
        ("site", Arc::new(StringArray::from_iter(input.iter().map(|row| row.2))) as _),
        ("n", Arc::new(Int64Array::from_iter(input.iter().map(|row| row.3))) as _),
    ]);
    let incoming = Incoming::new(&batch.unwrap()).unwrap();
    let batch = incoming.conform(&source(1).schema, Precision::Milliseconds, 0).unwrap();
    Rows { batch, offsets: Some((0..input.len() as i64).collect()) }
}

/// Formats each row as a line, with times in milliseconds.
pub(crate) fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("null");
    let cell = |column: &ArrayRef, row| match column.as_primitive_opt::<TimestampNanosecondType>() {
        Some(times) if times.is_valid(row) => (times.value(row) / MILLISECOND).to_string(),
        _ => ArrayFormatter::try_new(column, &options).unwrap().value(row).to_string(),
    };
    let line =
        |row| batch.columns().iter().map(|column| cell(column, row)).collect::<Vec<_>>().join(",");
    (0..batch.num_rows()).map(line).collect()
}

/// Plans a definition whose parents have `layout`, except that `by_id` is a table and `other` lacks
/// the column `site`.
fn plan_on(definition: &str, layout: &Layout) -> Result<Plan, Invalid> {
    let plan = || {
        let tree = &syntax::parse_definitions(definition)?[0];
        let parent = |name: &syntax::StreamRef| {
            let layout = match &*name.table {
                "by_id" => Layout {
                    kind: StreamKind::Table { key: layout.schema.tags() },
                    has_offsets: false,
                    ..layout.clone()
                },
                "other" => Layout {
                    schema: layout.schema.select(|column| &*column.name != "site"),
                    ..layout.clone()
                },
                _ => layout.clone(),
            };
            Ok(Parent { name: name.resolve("")?, width: layout.schema.columns().len(), layout })
        };
        Plan::new(
            tree,
            &tree.parents().into_iter().map(parent).collect::<Result<Vec<_>, _>>()?,
            Precision::Milliseconds,
        )
    };
    plan().map_err(|diagnostic| diagnostic.render(definition))
}

pub(crate) fn plan(definition: &str, partitions: u16) -> Result<Plan, Invalid> {
    plan_on(definition, &source(partitions))
}

#[derive(Default)]
pub(crate) struct InMemoryRecords(pub(crate) BTreeMap<Bytes, Bytes>);

impl Records for InMemoryRecords {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Invalid> {
        Ok(self.0.get(key).cloned())
    }

    fn scan(&self, keys: Range<Bytes>) -> Box<dyn Iterator<Item = Result<Record, Invalid>> + '_> {
        Box::new(self.0.range(keys).map(|(key, value)| Ok((key.clone(), value.clone()))))
    }
}

impl InMemoryRecords {
    fn apply(&mut self, changes: Vec<Change>) {
        for (key, value) in changes {
            match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
    }
}

/// Runs a definition's stages as a node would, and keeps their output and state.
pub(crate) struct TestPipeline {
    pub(crate) plan: Plan,
    pub(crate) log: Vec<Rows>,
    pub(crate) table: InMemoryRecords,
    pub(crate) joined: InMemoryRecords,
    /// The operator state for each of the plan's logs.
    pub(crate) states: Vec<InMemoryRecords>,
    pub(crate) tally: SkippedRows,
    pub(crate) max_bytes_in_a_run: usize,
    horizons: Vec<i64>,
    watermark: i64,
}

impl TestPipeline {
    pub(crate) fn new(definition: &str) -> Self {
        Self::on(definition, &source(1))
    }

    pub(crate) fn on(definition: &str, parent: &Layout) -> Self {
        let plan = plan_on(definition, parent).unwrap();
        let states = plan.logs.iter().map(|_| InMemoryRecords::default()).collect();
        Self {
            horizons: vec![i64::MIN; plan.logs.len()],
            plan,
            log: Vec::new(),
            table: InMemoryRecords::default(),
            joined: InMemoryRecords::default(),
            states,
            tally: SkippedRows::default(),
            max_bytes_in_a_run: 0,
            watermark: i64::MIN,
        }
    }

    pub(crate) fn feed(self, input: &[Row<'_>]) -> Self {
        self.feed_from(0, rows(input))
    }

    pub(crate) fn feed_right(self, input: &[Row<'_>]) -> Self {
        self.feed_from(1, rows(input))
    }

    pub(crate) fn feed_from(mut self, parent: usize, rows: Rows) -> Self {
        self.pass(Source::Parent(parent), &rows, self.watermark);
        self
    }

    pub(crate) fn at_watermark(mut self, ms: i64) -> Self {
        self.watermark = ms * MILLISECOND;
        let Source::Parent(parent) = self.plan.stages[0].input else { panic!("no parent") };
        self.feed_from(parent, rows(&[]))
    }

    /// Passes `input` through all the stages downstream of `source`, in as many runs as each needs.
    fn pass(&mut self, source: Source, input: &Rows, watermark: i64) {
        let Some(stage) = self.plan.stages.iter().find(|stage| stage.input == source).cloned()
        else {
            return self.log.extend((input.count() > 0).then(|| input.clone()));
        };
        let horizon = stage
            .timing()
            .map_or(i64::MIN, |timing| timing.horizon(watermark))
            .max(self.horizons[stage.output]);
        self.horizons[stage.output] = horizon;
        let mut rest = input.clone();
        let mut is_closed = false;
        let mut output = Vec::new();
        while rest.count() > 0 || !is_closed {
            let state = &mut self.states[stage.output];
            let mut run = Run::new(
                &stage,
                RunContext { now_nanos: 0, table: &self.table, state, joined: Some(&self.joined) },
            );
            rest = rest.skip(run.feed(&rest, horizon).unwrap());
            is_closed = run.close(horizon).unwrap();
            let produced = run.finish().unwrap();
            let values = produced
                .table
                .iter()
                .chain(&produced.state)
                .filter_map(|(_, value)| value.as_ref());
            self.max_bytes_in_a_run = self.max_bytes_in_a_run.max(values.map(Bytes::len).sum());
            self.table.apply(produced.table);
            state.apply(produced.state);
            self.tally.add(&produced.tally);
            output.push(produced.rows);
        }
        let output = Rows::concat(&self.plan.logs[stage.output].layout.schema, &output).unwrap();
        // As on a node, the next stage gets the rows before the watermark that covers them.
        self.pass(Source::Log(stage.output), &output, i64::MIN);
        self.pass(
            Source::Log(stage.output),
            &output.slice(0, 0),
            stage.timing().and_then(|timing| timing.watermark_after(horizon)).unwrap_or(watermark),
        );
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.plan.logs.last().unwrap().layout
    }

    pub(crate) fn names(&self) -> String {
        self.layout()
            .schema
            .columns()
            .iter()
            .map(|column| &*column.name)
            .collect::<Vec<_>>()
            .join(",")
    }

    /// The rows that the definition's children would read.
    pub(crate) fn changes(&self) -> Vec<String> {
        self.log.iter().flat_map(|rows| lines(&rows.batch)).collect()
    }

    pub(crate) fn batches(&self, text: &str) -> Result<Vec<RecordBatch>, Invalid> {
        let statements = syntax::parse(text).map_err(|error| error.render(text))?;
        let [Statement::Query(query)] = &statements[..] else { panic!("{text}") };
        let layout = self.layout();
        let mut plan = QueryPlan::new(query, layout, Precision::Milliseconds, 0)
            .map_err(|error| error.render(text))?;
        let is_asked = |key: &Bytes| match &plan.keys {
            KeyRange::One(only) => key == only,
            KeyRange::Between(start, end) => {
                key >= start && end.as_ref().is_none_or(|end| key < end)
            }
        };
        let values: Vec<_> = self
            .table
            .0
            .iter()
            .filter(|(key, _)| is_asked(key))
            .map(|(_, value)| value.clone())
            .collect();
        let mut pages = match layout.kind {
            StreamKind::Table { .. } => {
                vec![decode_table_rows(&layout.schema, &values)?.into()].into_iter()
            }
            _ => self.log.clone().into_iter(),
        };
        let mut result = Vec::new();
        while !plan.has_ended() {
            if plan.wants_input() {
                plan.give(pages.next(), pages.len() == 0);
            }
            result.extend(plan.take()?);
        }
        Ok(result)
    }

    pub(crate) fn query(&self, text: &str) -> Result<Vec<String>, Invalid> {
        Ok(self.batches(text)?.iter().flat_map(lines).collect())
    }

    pub(crate) fn scan(&self) -> Vec<String> {
        self.query("(scan all from it)").unwrap()
    }
}

#[track_caller]
pub(crate) fn assert_refused(definition: &str, cause: &str) {
    let error = plan(definition, 1).unwrap_err().0;
    assert!(error.starts_with("line") && error.contains(cause), "{error}");
}

/// Takes any text as far as it will go: through the parsers, the type checks, and some awkward
/// rows. The fuzzer calls this too.
pub(crate) fn exercise(text: &str) {
    let input = [
        (0, "", None, None),
        (-1, "é", NORTH, Some(i64::MIN)),
        (5, r#"{"a":[1]}"#, Some("7"), Some(0)),
    ];
    match syntax::parse(text).map_err(|error| error.render(text)).as_deref() {
        Err(error) => assert!(error.0.starts_with("line"), "{error}"),
        Ok([Statement::Define(tree), ..])
            if plan(&tree.text, 2).is_ok() && !tree.parents().is_empty() =>
        {
            TestPipeline::new(&tree.text).feed(&input).feed_right(&input).at_watermark(10_000);
        }
        Ok([Statement::Query(_)]) => {
            drop(TestPipeline::new("t := src -> (store table by site, n)").feed(&input).query(text))
        }
        Ok(_) => {}
    }
}
