use std::sync::Arc;

use arrow::{
    array::{ArrayRef, RecordBatch, new_null_array},
    datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef},
};
use runnel_model::{ColumnType, Invalid, OFFSET, Schema, convert, time::Precision};

use crate::{
    Diagnostic, Layout, Rows, StreamKind,
    diagnostic::Locate,
    expression::Scope,
    syntax::{Expr, Located, Operator, Query},
    table,
    transform::{Projection, Transform, is_offset},
};

/// A query, checked against its source. It takes the source's rows a batch at a time.
#[derive(Debug)]
pub struct QueryPlan {
    /// The start of every table key that the query asks for.
    pub key_prefix: Vec<u8>,
    pub schema: SchemaRef,
    steps: Vec<Step>,
    shows_offsets: bool,
}

#[derive(Debug)]
enum Step {
    Transform(Transform),
    Limit { remaining: u64 },
}

impl QueryPlan {
    pub fn new(query: &Query, source: &Layout, precision: Precision) -> Result<Self, Diagnostic> {
        let key_prefix = key_prefix(query, source, precision)?;
        let mut scope = source.scope();
        let mut shows_offsets = scope.has_offsets;
        let mut steps = Vec::new();
        for Located { at, value: operator } in &query.operators {
            steps.push(match operator {
                Operator::Filter(condition) => {
                    Step::Transform(Transform::filter(&scope, condition)?)
                }
                Operator::Project(items) => {
                    let projection = Projection::of(&scope, items, *at)?;
                    scope.schema = projection.schema.clone();
                    shows_offsets = items.iter().any(is_offset);
                    Step::Transform(Transform::Project(projection))
                }
                Operator::Limit(count) => Step::Limit { remaining: *count },
                _ => {
                    return Err(Diagnostic::new(
                        *at,
                        "a query takes only filter, project and limit",
                    ));
                }
            });
        }
        let offset = shows_offsets.then(|| Arc::new(Field::new(OFFSET, DataType::Int64, false)));
        let fields: Vec<_> =
            offset.into_iter().chain(scope.schema.arrow().fields().iter().cloned()).collect();
        Ok(Self { key_prefix, schema: Arc::new(ArrowSchema::new(fields)), steps, shows_offsets })
    }

    /// A row that fails ends the query: unlike a pipeline, it has nowhere to count it.
    pub fn run(&mut self, mut rows: Rows) -> Result<RecordBatch, Invalid> {
        for step in &mut self.steps {
            rows = match step {
                Step::Transform(transform) => transform.run(&rows)?,
                Step::Limit { remaining } => {
                    let taken = (rows.count() as u64).min(*remaining);
                    *remaining -= taken;
                    rows.slice(0, taken as usize)
                }
            };
        }
        let offsets =
            rows.offsets.filter(|_| self.shows_offsets).map(|it| Arc::new(it) as ArrayRef);
        let columns = offsets.into_iter().chain(rows.batch.columns().iter().cloned());
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect())?)
    }

    /// How wide the query makes a row, by which to judge how many to give it at once.
    pub fn cells_per_row(&self) -> usize {
        let cells = |step: &Step| match step {
            Step::Transform(transform) => transform.cells_per_row(),
            Step::Limit { .. } => 0,
        };
        self.steps.iter().map(cells).sum()
    }

    /// Whether a limit has been reached, so that more rows would change nothing.
    pub fn is_satisfied(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Limit { remaining: 0 }))
    }
}

fn key_prefix(query: &Query, source: &Layout, precision: Precision) -> Result<Vec<u8>, Diagnostic> {
    let refuse = |message| Err(Diagnostic::new(query.source.at, message));
    let key = match &source.kind {
        StreamKind::Table { key } => key,
        StreamKind::Stored if query.key.is_empty() => return Ok(Vec::new()),
        StreamKind::Stored => return refuse("get needs a table; scan a stream, and filter it"),
        StreamKind::Unstored | StreamKind::Exchange => {
            return refuse("this stream is not stored; end its definition with (store stream)");
        }
    };
    if let Some(extra) = query.key.get(key.len()) {
        return Err(Diagnostic::new(extra.at, format_args!("the table's key is only {key:?}")));
    }
    let columns = key.iter().filter_map(|name| source.schema.column(name));
    let values = query.key.iter().zip(columns).map(|(expr, column)| {
        let value = constant(expr, column.kind)?;
        convert(&value, column.kind, precision).map_err(|_| {
            let message = format_args!(
                "this does not fit the key {:?}, which is {}",
                column.name, column.kind
            );
            Diagnostic::new(expr.at, message)
        })
    });
    let values = values.collect::<Result<Vec<_>, _>>()?;
    Ok(table::encode_keys(&values, 1).at(query.source.at)?.concat())
}

fn constant(expr: &Expr, kind: ColumnType) -> Result<ArrayRef, Diagnostic> {
    let scope = Scope { schema: Schema::default(), has_offsets: false };
    let time = new_null_array(&ColumnType::Timestamp.arrow(), 1);
    let row = RecordBatch::try_new(scope.schema.arrow().clone(), vec![time]).at(expr.at)?;
    scope.check_beside(expr, kind)?.evaluate(&row.into()).at(expr.at)
}
