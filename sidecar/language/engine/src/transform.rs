//! The stateless operators, `filter` and `project`.

use arrow::array::{AsArray, RecordBatch};
use runnel_expression::{Frame, Scope, TypedExpr, evaluate_all};
use runnel_model::{
    Category, Column, ColumnType, Invalid, Name, OFFSET, Schema, invalid, ipc, limits,
};
use runnel_rows::Rows;
use runnel_syntax::{Diagnostic, Expr, Item, Locate, Term};

use crate::{budget::CHUNK_ROWS, tally::SkippedRows};

#[derive(Debug, Clone)]
pub(crate) enum Transform {
    Filter(TypedExpr),
    Project(Projection),
    /// Outputs each row twice, once through each projection. This feeds both sides of a self-join.
    Duplicate(Box<[Projection; 2]>),
}

impl Transform {
    pub(crate) fn filter(scope: &Scope, condition: &Expr) -> Result<Self, Diagnostic> {
        match scope.check(condition)? {
            typed if typed.kind == ColumnType::Boolean => Ok(Self::Filter(typed)),
            TypedExpr { kind, .. } => Err(Diagnostic::new(
                condition.at,
                format_args!("a filter needs a boolean, not {kind}"),
            )),
        }
    }

    fn run(&self, frame: &Frame<'_>) -> Result<Rows, Invalid> {
        match self {
            Self::Filter(condition) => frame.rows.filter(condition.evaluate(frame)?.as_boolean()),
            Self::Project(projection) => projection.run(frame),
            Self::Duplicate(both) => {
                Rows::concat(&both[0].schema, &[both[0].run(frame)?, both[1].run(frame)?])
            }
        }
    }

    fn projections(&self) -> &[Projection] {
        match self {
            Self::Filter(_) => &[],
            Self::Project(projection) => std::slice::from_ref(projection),
            Self::Duplicate(both) => &both[..],
        }
    }
}

/// Transforms that run one after another.
#[derive(Debug, Clone)]
pub(crate) struct Transforms {
    /// The schema of the output rows.
    schema: Schema,
    steps: Vec<Transform>,
}

impl Transforms {
    pub(crate) fn none(schema: &Schema) -> Self {
        Self { schema: schema.clone(), steps: Vec::new() }
    }

    pub(crate) fn push(&mut self, transform: Transform) {
        self.schema =
            transform.projections().last().map_or(&self.schema, |last| &last.schema).clone();
        self.steps.push(transform);
    }

    /// Estimates how many 8-byte cells the projections compute for each row, not counting text that
    /// is passed through.
    pub(crate) fn cells_per_row(&self) -> usize {
        self.projections()
            .map(|projection| projection.expressions.len() + projection.constant_bytes() / 8)
            .sum()
    }

    pub(crate) fn has_filter(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Transform::Filter(_)))
    }

    /// Whether any of these output columns depends on `now()`.
    pub(crate) fn depends_on_clock(&self, names: &[Name]) -> bool {
        let columns = self.projections().fold(Vec::new(), |columns, projection| {
            projection
                .expressions
                .iter()
                .map(|expression| expression.reads_clock(&columns))
                .collect()
        });
        names.iter().any(|name| {
            self.schema.position(name).is_some_and(|index| columns.get(index) == Some(&true))
        })
    }

    /// Transforms `rows` chunk by chunk until the output reaches `max_bytes`. Returns the output,
    /// and how many input rows were used.
    pub(crate) fn run(
        &self,
        rows: &Rows,
        now_nanos: i64,
        max_bytes: usize,
        tally: &mut SkippedRows,
    ) -> Result<(Rows, usize), Invalid> {
        if self.steps.is_empty() {
            return Ok((rows.clone(), rows.count()));
        }
        let mut parts = Vec::new();
        let mut taken = 0;
        let mut bytes = 0;
        while taken < rows.count() && bytes < max_bytes {
            let chunk = rows.slice(taken, CHUNK_ROWS.min(rows.count() - taken));
            let earlier_parts = parts.len();
            self.run_isolating(&chunk, now_nanos, &mut parts, tally);
            bytes += parts[earlier_parts..]
                .iter()
                .map(|part| ipc::data_bytes(&part.batch))
                .sum::<usize>();
            taken += chunk.count();
        }
        Ok((Rows::concat(&self.schema, &parts)?, taken))
    }

    /// Transforms `rows`, and skips those that fail. An Arrow kernel fails for a whole column, so
    /// the failing rows are found by bisecting the batch.
    fn run_isolating(
        &self,
        rows: &Rows,
        now_nanos: i64,
        passed: &mut Vec<Rows>,
        tally: &mut SkippedRows,
    ) {
        let frame = Frame::new(rows, now_nanos);
        let run = |rows: Rows, transform: &Transform| transform.run(&frame.with_rows(&rows));
        match (self.steps.iter().try_fold(rows.clone(), run), rows.count()) {
            (Ok(rows), _) => passed.push(rows),
            (Err(cause), ..=1) => tally.record_failure(cause),
            (Err(_), count) => {
                self.run_isolating(&rows.slice(0, count / 2), now_nanos, passed, tally);
                self.run_isolating(&rows.skip(count / 2), now_nanos, passed, tally);
            }
        }
    }

    fn projections(&self) -> impl Iterator<Item = &Projection> {
        self.steps.iter().flat_map(Transform::projections)
    }
}

/// Computes new columns from each row. The first is always `event_time`, unchanged.
#[derive(Debug, Clone)]
pub(crate) struct Projection {
    pub(crate) schema: Schema,
    expressions: Vec<TypedExpr>,
}

impl Projection {
    /// Type-checks the items of a `project`. Rows keep their `event_time` and offset anyway, so
    /// naming either without an alias adds no column.
    pub(crate) fn of(scope: &Scope, items: &[Item], at: usize) -> Result<Self, Diagnostic> {
        let mut columns = Vec::new();
        for (position, item) in items.iter().enumerate() {
            let typed = scope.check(&item.expr)?;
            if item.alias.is_some() || !(typed.as_column() == Some(0) || is_offset(item)) {
                columns.push((column_for(scope, item, &typed, position)?, typed));
            }
        }
        Self::new(columns).at(at)
    }

    pub(crate) fn new(columns: Vec<(Column, TypedExpr)>) -> Result<Self, Invalid> {
        let (columns, expressions): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let time = TypedExpr::column(0, ColumnType::Timestamp);
        let projection =
            Self { schema: Schema::new(columns)?, expressions: [vec![time], expressions].concat() };
        match projection.constant_bytes() <= limits::ROW_GROWTH_BYTES {
            true => Ok(projection),
            false => Err(invalid!(
                "the text in a projection may come to at most {}",
                limits::size(limits::ROW_GROWTH_BYTES)
            )),
        }
    }

    fn constant_bytes(&self) -> usize {
        self.expressions.iter().map(TypedExpr::constant_bytes).sum()
    }

    /// Returns the output name of the input column at `position`, if that column is passed through
    /// unchanged.
    pub(crate) fn name_of_input(&self, position: usize) -> Option<Name> {
        let output =
            self.expressions.iter().position(|typed| typed.as_column() == Some(position))?;
        Some(self.schema.columns()[output].name.clone())
    }

    fn run(&self, frame: &Frame<'_>) -> Result<Rows, Invalid> {
        let batch = RecordBatch::try_new(
            self.schema.arrow().clone(),
            evaluate_all(&self.expressions, frame)?,
        )?;
        Ok(Rows { batch, offsets: frame.rows.offsets.clone() })
    }
}

/// Whether the item is the `offset` pseudo-column, with no alias.
pub(crate) fn is_offset(item: &Item) -> bool {
    item.alias.is_none() && matches!(&item.expr.value, Term::Column(name) if **name == *OFFSET)
}

/// Describes the output column for an item. Its name is the alias, or else that of the column that
/// it passes through, or else `col<position>`. A column that is passed through keeps its category,
/// so a tag stays a tag.
pub(crate) fn column_for(
    scope: &Scope,
    item: &Item,
    typed: &TypedExpr,
    position: usize,
) -> Result<Column, Diagnostic> {
    let source = typed.as_column().map(|position| &scope.schema.columns()[position]);
    let name = match (&item.alias, source) {
        (Some(name), _) | (None, Some(Column { name, .. })) => name.clone(),
        (None, None) => format!("col{position}").parse().at(item.expr.at)?,
    };
    let category = source.map_or(Category::Field, |column| column.category);
    Ok(Column { name, kind: typed.kind, category })
}
