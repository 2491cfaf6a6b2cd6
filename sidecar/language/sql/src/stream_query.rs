//! Compiles `(scan …)` and `(get …)` to execution plans.
//!
//! Their operators run in the order in which they are written, on one partition, so no optimizer sees
//! them. Between operators, a batch has a stream's columns, and then `offset` if its rows have one.

use std::{fmt, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch, UInt64Array},
    compute::{SortOptions, concat},
    datatypes::{DataType, Field, FieldRef, Schema as ArrowSchema, SchemaRef},
};
use datafusion::{
    common::{Result, internal_datafusion_err},
    execution::{SendableRecordBatchStream, TaskContext},
    physical_expr::{LexOrdering, PhysicalSortExpr, expressions::Column},
    physical_plan::{
        ExecutionPlan,
        limit::GlobalLimitExec,
        sorts::sort::SortExec,
        stream::RecordBatchStreamAdapter,
        streaming::{PartitionStream, StreamingTableExec},
    },
};
use futures::{
    StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};
use itertools::Itertools;
use runnel_expression::{Frame, TypedExpr, evaluate_all};
use runnel_model::{Invalid, OFFSET, Schema, comparable};
use runnel_rows::Rows;
use runnel_stateless::{QueryPlan, RUN_BYTES, Step, Transformed, Transforms};

use crate::functions::failed;

/// A sort that keeps only its first rows cannot spill, so one that keeps more than this keeps them all.
const MAX_TOP_ROWS: u64 = 100_000;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;
type Plan = Arc<dyn ExecutionPlan>;

/// A stream's columns, followed by `offset` if it `has_offsets`.
pub fn with_offsets(schema: &Schema, has_offsets: bool) -> SchemaRef {
    let offset = has_offsets.then(offset_field);
    Arc::new(ArrowSchema::new(schema.arrow().fields().iter().cloned().chain(offset).collect_vec()))
}

/// The columns of the query's result.
pub fn result_schema(query: &QueryPlan) -> SchemaRef {
    let offset = query.shows_offsets.then(offset_field);
    Arc::new(ArrowSchema::new(
        offset.into_iter().chain(query.schema.arrow().fields().iter().cloned()).collect_vec(),
    ))
}

fn offset_field() -> FieldRef {
    Field::new(OFFSET, DataType::Int64, false).into()
}

/// A plan with a partition for each of the `starts`, which may be called more than once.
pub fn leaf(
    schema: SchemaRef,
    starts: impl IntoIterator<Item = impl Fn(Arc<TaskContext>) -> Batches + Send + Sync + 'static>,
) -> Result<Plan> {
    let partitions = starts
        .into_iter()
        .map(|start| Arc::new(Partition { schema: schema.clone(), start }) as _)
        .collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, None)?))
}

/// Puts the query's operators on top of `source`, whose columns are those of [`with_offsets`].
pub fn compile(query: QueryPlan, source: Plan) -> Result<Plan> {
    let result = result_schema(&query);
    let mut plan = source;
    for (index, step) in query.steps.iter().enumerate() {
        plan = match step {
            Step::Transform(transforms) => transform(plan, transforms.clone(), query.now_nanos)?,
            Step::Sort(keys) => {
                sort(plan, keys, rows_needed(&query.steps[index + 1..]), query.now_nanos)?
            }
            Step::Limit(count) => Arc::new(GlobalLimitExec::new(plan, 0, Some(*count as usize))),
        };
    }
    let width = query.schema.columns().len();
    let shown = query.shows_offsets.then_some(width).into_iter().chain(0..width).collect();
    select(plan, shown, result)
}

/// How many of a sort's first rows can reach the result, if a limit follows it before any filter.
fn rows_needed(later: &[Step]) -> Option<usize> {
    let keeps_rows =
        |step: &&Step| matches!(step, Step::Transform(transforms) if !transforms.has_filter());
    match later.iter().find(|step| !keeps_rows(step))? {
        Step::Limit(count) if *count <= MAX_TOP_ROWS => Some(*count.max(&1) as usize),
        _ => None,
    }
}

/// A row that fails ends the query, because unlike a pipeline it has no status in which to count it.
fn transform(input: Plan, transforms: Transforms, now_nanos: i64) -> Result<Plan> {
    let schema = with_offsets(transforms.schema(), has_offsets(&input.schema()));
    let output = schema.clone();
    let transforms = Arc::new(transforms);
    map(input, schema, move |batches| {
        let output = output.clone();
        let transforms = transforms.clone();
        let each = batches.map_ok(move |batch| {
            let output = output.clone();
            let transforms = transforms.clone();
            stream::try_unfold(rows_of(&batch), move |rows| {
                let next = || {
                    let Transformed { changes, taken, failures, .. } =
                        transforms.run(&rows.clone().into(), now_nanos, RUN_BYTES)?;
                    if let Some(failure) = failures.into_iter().next() {
                        return Err(failure.cause);
                    }
                    let Rows { batch, offsets } = changes.rows;
                    let columns = batch
                        .columns()
                        .iter()
                        .cloned()
                        .chain(offsets.map(|offsets| Arc::new(offsets) as _));
                    Ok((RecordBatch::try_new(output.clone(), columns.collect())?, rows.skip(taken)))
                };
                future::ready((rows.count() > 0).then(next).transpose().map_err(failed))
            })
        });
        each.try_flatten().boxed()
    })
}

/// DataFusion's sort is not stable, so each row's number is its last key.
fn sort(
    input: Plan,
    keys: &[(TypedExpr, bool)],
    fetch: Option<usize>,
    now_nanos: i64,
) -> Result<Plan> {
    let schema = input.schema();
    let width = schema.fields().len();
    let added = keys
        .iter()
        .map(|(key, is_descending)| (key.kind.arrow(), *is_descending))
        .chain([(DataType::UInt64, false)]);
    let (fields, ordering): (Vec<_>, Vec<_>) = added
        .zip(width..)
        .map(|((kind, descending), index)| {
            // No column can have a control character in its name.
            let name = format!("\0{index}");
            let key = PhysicalSortExpr::new(
                Arc::new(Column::new(&name, index)),
                SortOptions { descending, nulls_first: !descending },
            );
            (FieldRef::new(Field::new(name, kind, true)), key)
        })
        .unzip();
    let keyed_schema = Arc::new(ArrowSchema::new([schema.fields().to_vec(), fields].concat()));

    let keys: Arc<[_]> = keys.iter().map(|(key, _)| key.clone()).collect();
    let output = keyed_schema.clone();
    let keyed = map(input, keyed_schema, move |batches| {
        let keys = keys.clone();
        let output = output.clone();
        let mut next_number = 0;
        let mut add_keys = move |batch: RecordBatch| {
            let mut columns = batch.columns().to_vec();
            columns.extend(evaluate_keys(&keys, &rows_of(&batch), now_nanos).map_err(failed)?);
            columns.push(Arc::new(UInt64Array::from_iter_values(
                next_number..next_number + batch.num_rows() as u64,
            )));
            next_number += batch.num_rows() as u64;
            Ok(RecordBatch::try_new(output.clone(), columns)?)
        };
        batches
            .try_filter(|batch| future::ready(batch.num_rows() > 0))
            .map(move |batch| add_keys(batch?))
            .boxed()
    })?;
    let ordering =
        LexOrdering::new(ordering).ok_or_else(|| internal_datafusion_err!("a sort has no key"))?;
    select(Arc::new(SortExec::new(ordering, keyed).with_fetch(fetch)), (0..width).collect(), schema)
}

fn evaluate_keys(
    keys: &[TypedExpr],
    rows: &Rows,
    now_nanos: i64,
) -> Result<Vec<ArrayRef>, Invalid> {
    match evaluate_all(keys, &Frame::new(rows, now_nanos)) {
        // The keys may have failed only for their total size, so try each half.
        Err(_) if rows.count() > 1 => {
            let first = evaluate_keys(keys, &rows.slice(0, rows.count() / 2), now_nanos)?;
            let second = evaluate_keys(keys, &rows.skip(rows.count() / 2), now_nanos)?;
            first.iter().zip(&second).map(|(first, second)| Ok(concat(&[first, second])?)).collect()
        }
        columns => Ok(columns?.iter().map(comparable).try_collect()?),
    }
}

fn select(input: Plan, columns: Vec<usize>, schema: SchemaRef) -> Result<Plan> {
    map(input, schema, move |batches| {
        let columns = columns.clone();
        batches.map(move |batch| Ok(batch?.project(&columns)?)).boxed()
    })
}

fn map(
    input: Plan,
    schema: SchemaRef,
    change: impl Fn(Batches) -> Batches + Send + Sync + 'static,
) -> Result<Plan> {
    leaf(
        schema,
        [move |context| change(stream::iter([input.execute(0, context)]).try_flatten().boxed())],
    )
}

fn has_offsets(schema: &ArrowSchema) -> bool {
    schema.fields().last().is_some_and(|last| last.name() == OFFSET)
}

fn rows_of(batch: &RecordBatch) -> Rows {
    let mut batch = batch.clone();
    let offsets = has_offsets(batch.schema_ref())
        .then(|| batch.remove_column(batch.num_columns() - 1).as_primitive().clone());
    Rows { batch, offsets }
}

struct Partition<F> {
    schema: SchemaRef,
    start: F,
}

impl<F: Fn(Arc<TaskContext>) -> Batches + Send + Sync> PartitionStream for Partition<F> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), (self.start)(context)))
    }
}

impl<F> fmt::Debug for Partition<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Partition")
    }
}
