use std::{collections::BTreeMap, ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray},
    datatypes::TimestampNanosecondType,
    util::display::{ArrayFormatter, FormatOptions},
};
use bytes::Bytes;
use datafusion::physical_plan::collect;
use futures::{StreamExt, stream};
use runnel_language::{
    Change, Changes, KeyRange, Layout, Parent, Plan, Precedent, QueryPlan, Record, Records, Rows,
    Run, RunContext, SkippedRows, Source, Stage, StreamKind, Table,
    syntax::{self, Statement},
    written_nanos,
};
use runnel_model::{Column, Incoming, Invalid, Partitioning, Schema, time::Precision};

/// A row of the test stream: `(time in ms, id, site, n)`.
pub(crate) type Row<'a> = (i64, &'a str, Option<&'a str>, Option<i64>);

pub(crate) const NORTH: Option<&str> = Some("north");
pub(crate) const MINUTE: i64 = 60_000;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;
const MILLISECOND: i64 = 1_000_000;

pub(crate) fn source(partitions: u16) -> Layout {
    let columns = [("id", "string", "tag"), ("site", "string", ""), ("n", "int64", "")];
    let columns =
        columns.map(|(name, kind, category)| Column::parse(name, kind, category).unwrap());
    let schema = Schema::new(columns).unwrap();
    let partitioning = Partitioning { count: partitions, key: schema.tags() };
    Layout::of_stream(StreamKind::Stored, schema, partitioning)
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
pub(crate) fn plan_on(
    definition: &str,
    layout: &Layout,
    precedent: Precedent<'_>,
) -> Result<Plan, Invalid> {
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
            let width = layout.schema.columns().len();
            Ok(Parent { name: name.resolve("")?, width, layout, retention: None })
        };
        Plan::new(
            tree,
            &tree.parents().into_iter().map(parent).collect::<Result<Vec<_>, _>>()?,
            Precision::Milliseconds,
            precedent,
        )
    };
    plan().map_err(|diagnostic| diagnostic.render(definition))
}

pub(crate) fn plan(definition: &str, partitions: u16) -> Result<Plan, Invalid> {
    plan_on(definition, &source(partitions), Precedent::default())
}

#[derive(Default)]
pub(crate) struct InMemoryRecords(pub(crate) BTreeMap<Bytes, Bytes>, Expired);

/// What a table knows of the rows that retention has removed.
#[derive(Default)]
struct Expired {
    has_retention: bool,
    greatest_key: Option<Bytes>,
}

impl Table for InMemoryRecords {
    fn can_expire(&self) -> bool {
        self.1.has_retention
    }

    fn may_have_expired(&self, key: &[u8]) -> Result<bool, Invalid> {
        Ok(Some(key) <= self.1.greatest_key.as_deref())
    }
}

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
    parent: Layout,
    /// The output, as its log stores it.
    pub(crate) log: Vec<Rows>,
    pub(crate) table: InMemoryRecords,
    pub(crate) joined: InMemoryRecords,
    /// The operator state for each of the plan's logs.
    pub(crate) states: Vec<InMemoryRecords>,
    pub(crate) tally: SkippedRows,
    /// Each rejected row's reason, values and error.
    pub(crate) rejected: Vec<String>,
    pub(crate) max_bytes_in_a_run: usize,
    /// A definition that reads this one.
    pub(crate) child: Option<Box<TestPipeline>>,
    horizons: Vec<i64>,
    watermark: i64,
    now_nanos: i64,
}

impl TestPipeline {
    pub(crate) fn new(definition: &str) -> Self {
        Self::on(definition, &source(1))
    }

    pub(crate) fn on(definition: &str, parent: &Layout) -> Self {
        let plan = plan_on(definition, parent, Precedent::default()).unwrap();
        let mut table = InMemoryRecords::default();
        table.1.has_retention = plan.retention.ms.is_some();
        Self {
            parent: parent.clone(),
            log: Vec::new(),
            table,
            joined: InMemoryRecords::default(),
            states: plan.logs.iter().map(|_| InMemoryRecords::default()).collect(),
            tally: SkippedRows::default(),
            rejected: Vec::new(),
            max_bytes_in_a_run: 0,
            child: None,
            horizons: vec![i64::MIN; plan.logs.len()],
            watermark: i64::MIN,
            now_nanos: HOUR * MILLISECOND,
            plan,
        }
    }

    /// Adds a definition below the last one.
    pub(crate) fn then(mut self, definition: &str) -> Self {
        self.child = Some(Box::new(match self.child.take() {
            Some(child) => child.then(definition),
            None => Self { now_nanos: self.now_nanos, ..Self::on(definition, self.layout()) },
        }));
        self
    }

    pub(crate) fn last(&self) -> &Self {
        self.child.as_deref().map_or(self, Self::last)
    }

    /// Changes the definition or its parent, in a way that keeps the state.
    pub(crate) fn edit(mut self, definition: &str, parent: &Layout) -> Self {
        let precedent =
            Precedent { aggregates: &self.plan.aggregates, output: Some(self.layout()) };
        let plan = plan_on(definition, parent, precedent).unwrap();
        assert_eq!(plan.kept_fingerprint, self.plan.state_fingerprint);
        assert!(self.layout().can_evolve_into(&plan.logs.last().unwrap().layout));
        self.plan = plan;
        self.parent = parent.clone();
        self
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
        self.tick();
        self
    }

    /// Sets the wall clock, which starts an hour after 1970, and expires the table's rows.
    pub(crate) fn at_time(mut self, ms: i64) -> Self {
        self.now_nanos = ms * MILLISECOND;
        self.child = self.child.map(|child| Box::new(child.at_time(ms)));
        if let Some(age_ms) = self.plan.retention.ms {
            let oldest_nanos = self.now_nanos - age_ms.cast_signed() * MILLISECOND;
            let InMemoryRecords(rows, expired) = &mut self.table;
            let removed = rows.extract_if(.., |_, value| written_nanos(value) < oldest_nanos);
            expired.greatest_key =
                removed.map(|(key, _)| key).max().max(expired.greatest_key.take());
        }
        self.tick();
        self
    }

    /// Runs every stage, with no new rows.
    fn tick(&mut self) {
        let nothing = RecordBatch::new_empty(self.parent.schema.arrow().clone()).into();
        self.pass(self.plan.stages[0].input, &nothing, self.watermark);
    }

    /// Passes `input` through all the stages downstream of `source`, and on to the child.
    fn pass(&mut self, source: Source, input: &Rows, watermark: i64) {
        let Some(stage) = self.plan.stages.iter().find(|stage| stage.input == source).cloned()
        else {
            self.log.extend((input.count() > 0).then(|| input.clone()));
            if let Some(child) = &mut self.child {
                child.watermark = child.watermark.max(watermark);
                child.pass(Source::Parent(0), input, child.watermark);
            }
            return;
        };
        let horizon = stage.timing().map_or(i64::MIN, |timing| timing.horizon(watermark));
        let horizon = horizon.max(self.horizons[stage.output]);
        let next = Source::Log(stage.output);
        // As on a node, the next stage gets the rows before the watermark that covers them.
        for rows in self.run(&stage, input, horizon) {
            self.pass(next, &rows, i64::MIN);
        }
        let schema = self.plan.logs[stage.output].layout.schema.arrow().clone();
        let after = stage.timing().and_then(|timing| timing.watermark_after(horizon));
        self.pass(next, &RecordBatch::new_empty(schema).into(), after.unwrap_or(watermark));
    }

    /// Runs one stage as often as its input and its timers need, and returns its output.
    fn run(&mut self, stage: &Stage, input: &Rows, horizon: i64) -> Vec<Rows> {
        let schema = match stage.input {
            Source::Log(log) => &self.plan.logs[log].layout.schema,
            Source::Parent(_) => &self.parent.schema,
        };
        let aligned = Rows { batch: schema.align(&input.batch).unwrap(), ..input.clone() };
        let mut rest = Changes::from_stored(aligned, &input.batch).unwrap();
        let mut is_closed = false;
        let mut output = Vec::new();
        while rest.count() > 0 || !is_closed {
            let state = &mut self.states[stage.output];
            let context = RunContext {
                now_nanos: self.now_nanos,
                reached_nanos: self.now_nanos,
                closed: self.horizons[stage.output],
                table: &self.table,
                state,
                joined: Some(&self.joined),
            };
            let mut run = Run::new(stage, context).unwrap();
            let taken = run.feed(rest.clone(), usize::MAX, horizon).unwrap();
            rest = rest.slice(taken, rest.count() - taken);
            is_closed = run.close(horizon).unwrap();
            if is_closed {
                self.horizons[stage.output] = horizon;
            }
            if self.plan.logs[stage.output].layout.kind == StreamKind::Exchange {
                let sender = format!("{:?}", stage.input);
                output.extend(run.route(sender.as_bytes()).unwrap().into_iter().map(|part| part.1));
            }
            let produced = run.finish().unwrap();
            let changes = produced.table.iter().chain(&produced.state);
            let bytes = changes.filter_map(|(_, value)| value.as_ref()).map(Bytes::len).sum();
            self.max_bytes_in_a_run = self.max_bytes_in_a_run.max(bytes);
            self.table.apply(produced.table);
            state.apply(produced.state);
            self.tally.add(&produced.tally);
            for group in produced.rejected {
                let rows = lines(&group.rows).into_iter().zip(group.causes);
                self.rejected.extend(
                    rows.map(|(row, (reason, error))| format!("{reason:?} {row}: {error}")),
                );
            }
            output.extend((produced.rows.count() > 0).then_some(produced.rows));
        }
        output
    }

    /// How many records of this kind the stages hold.
    pub(crate) fn records(&self, prefix: u8) -> usize {
        self.states.iter().flat_map(|state| state.0.keys()).filter(|key| key[0] == prefix).count()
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

    /// The rows that the definition's subscribers would read.
    pub(crate) fn changes(&self) -> Vec<String> {
        self.shown_log().iter().flat_map(|rows| lines(&rows.batch)).collect()
    }

    fn shown_log(&self) -> Vec<Rows> {
        let schema = self.layout().log_schema();
        let show = |rows: &Rows| Rows { batch: schema.align(&rows.batch).unwrap(), ..rows.clone() };
        self.log.iter().map(show).collect()
    }

    pub(crate) fn batches(&self, text: &str) -> Result<Vec<RecordBatch>, Invalid> {
        let statements = syntax::parse(text).map_err(|error| error.render(text))?;
        let [Statement::Query(query)] = &statements[..] else { panic!("{text}") };
        let layout = self.layout();
        let plan = QueryPlan::new(query, layout, Precision::Milliseconds, 0)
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
        let pages = match layout.kind {
            StreamKind::Table { .. } => vec![layout.decode_rows(&values)?.into()],
            _ => self.shown_log(),
        };
        let schema =
            runnel_sql::with_offsets(&layout.query_schema(), layout.kind == StreamKind::Stored);
        let page = |Rows { batch, offsets }: Rows| {
            let offsets = offsets.map(|offsets| Arc::new(offsets) as _);
            RecordBatch::try_new(
                schema.clone(),
                batch.columns().iter().cloned().chain(offsets).collect(),
            )
            .unwrap()
        };
        let pages: Vec<_> = pages.into_iter().map(page).collect();
        let source =
            runnel_sql::leaf(schema, [move |_| stream::iter(pages.clone()).map(Ok).boxed()])
                .unwrap();
        let rows = collect(runnel_sql::compile(plan, source).unwrap(), Arc::default());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(rows).map_err(|cause| Invalid(cause.find_root().message().into()))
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
