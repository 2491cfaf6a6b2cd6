//! `filter` and `project`: the operators that keep no state.

use arrow::array::{AsArray, RecordBatch};
use runnel_model::{
    Category, Column, ColumnType, Invalid, Name, OFFSET, Schema, invalid, ipc, limits,
};

use crate::{
    Diagnostic, Rows, Tally,
    diagnostic::Locate,
    expression::{Frame, Scope, Typed, evaluate_all},
    syntax::{Expr, Item, Term},
};

/// Rows are transformed so many at a time, which bounds how far they can grow unnoticed.
pub const CHUNK_ROWS: usize = 2_048;

#[derive(Debug, Clone)]
pub(crate) enum Transform {
    Filter(Typed),
    Project(Projection),
    /// Gives each row twice, for a stream that is joined with itself.
    Fork(Box<[Projection; 2]>),
}

impl Transform {
    pub(crate) fn filter(scope: &Scope, condition: &Expr) -> Result<Self, Diagnostic> {
        match scope.check(condition)? {
            typed if typed.kind == ColumnType::Boolean => Ok(Self::Filter(typed)),
            Typed { kind, .. } => Err(Diagnostic::new(
                condition.at,
                format_args!("a filter needs a boolean, not {kind}"),
            )),
        }
    }

    fn run(&self, frame: &Frame<'_>) -> Result<Rows, Invalid> {
        match self {
            Self::Filter(condition) => frame.rows.filter(condition.evaluate(frame)?.as_boolean()),
            Self::Project(projection) => projection.run(frame),
            Self::Fork(both) => {
                Rows::concat(&both[0].schema, &[both[0].run(frame)?, both[1].run(frame)?])
            }
        }
    }

    fn projections(&self) -> &[Projection] {
        match self {
            Self::Filter(_) => &[],
            Self::Project(projection) => std::slice::from_ref(projection),
            Self::Fork(both) => &both[..],
        }
    }
}

/// Transforms that run one after another.
#[derive(Debug, Clone)]
pub(crate) struct Transforms {
    /// Of the rows that come out.
    schema: Schema,
    each: Vec<Transform>,
}

impl Transforms {
    pub(crate) fn none(schema: &Schema) -> Self {
        Self { schema: schema.clone(), each: Vec::new() }
    }

    pub(crate) fn push(&mut self, transform: Transform) {
        self.schema = transform.projections().last().map_or(&self.schema, |it| &it.schema).clone();
        self.each.push(transform);
    }

    /// About how many 8-byte cells each row takes afterwards, beyond the text that it came with.
    pub(crate) fn cells_per_row(&self) -> usize {
        self.projections().map(|it| it.expressions.len() + it.constant_bytes() / 8).sum()
    }

    pub(crate) fn filters(&self) -> bool {
        self.each.iter().any(|it| matches!(it, Transform::Filter(_)))
    }

    /// Whether any of these columns comes out differently at another time.
    pub(crate) fn clock_decides(&self, names: &[Name]) -> bool {
        let columns = self.projections().fold(Vec::new(), |columns, projection| {
            projection.expressions.iter().map(|it| it.reads_clock(&columns)).collect()
        });
        names
            .iter()
            .any(|name| self.schema.position(name).is_some_and(|it| columns.get(it) == Some(&true)))
    }

    /// Transforms chunks of `rows` until the result takes `most_bytes`, and says how many rows that was.
    pub(crate) fn run(
        &self,
        rows: &Rows,
        now_nanos: i64,
        most_bytes: usize,
        tally: &mut Tally,
    ) -> Result<(Rows, usize), Invalid> {
        if self.each.is_empty() {
            return Ok((rows.clone(), rows.count()));
        }
        let (mut parts, mut taken, mut bytes) = (Vec::new(), 0, 0);
        while taken < rows.count() && bytes < most_bytes {
            let (chunk, known) =
                (rows.slice(taken, CHUNK_ROWS.min(rows.count() - taken)), parts.len());
            self.run_isolating(&chunk, now_nanos, &mut parts, tally);
            bytes += parts[known..].iter().map(|it| ipc::data_bytes(&it.batch)).sum::<usize>();
            taken += chunk.count();
        }
        Ok((Rows::concat(&self.schema, &parts)?, taken))
    }

    /// Kernels fail a whole column at a time, so the rows at fault are found by halving the batch.
    fn run_isolating(
        &self,
        rows: &Rows,
        now_nanos: i64,
        passed: &mut Vec<Rows>,
        tally: &mut Tally,
    ) {
        let frame = Frame::new(rows, now_nanos);
        let run = |rows: Rows, transform: &Transform| transform.run(&frame.of(&rows));
        match (self.each.iter().try_fold(rows.clone(), run), rows.count()) {
            (Ok(rows), _) => passed.push(rows),
            (Err(cause), ..=1) => tally.fail(cause),
            (Err(_), count) => {
                self.run_isolating(&rows.slice(0, count / 2), now_nanos, passed, tally);
                self.run_isolating(&rows.skip(count / 2), now_nanos, passed, tally);
            }
        }
    }

    fn projections(&self) -> impl Iterator<Item = &Projection> {
        self.each.iter().flat_map(Transform::projections)
    }
}

/// `event_time`, then one expression for each further column.
#[derive(Debug, Clone)]
pub(crate) struct Projection {
    pub(crate) schema: Schema,
    expressions: Vec<Typed>,
}

impl Projection {
    /// `event_time` and the offset are kept anyway, so naming them adds no column.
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

    pub(crate) fn new(columns: Vec<(Column, Typed)>) -> Result<Self, Invalid> {
        let (columns, expressions): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let time = Typed::column(0, ColumnType::Timestamp);
        let projection =
            Self { schema: Schema::new(columns)?, expressions: [vec![time], expressions].concat() };
        match projection.constant_bytes() <= limits::ROW_GROWTH_BYTES {
            true => Ok(projection),
            false => Err(invalid!("the text in a projection may come to at most 32 KiB")),
        }
    }

    fn constant_bytes(&self) -> usize {
        self.expressions.iter().map(Typed::constant_bytes).sum()
    }

    /// The name under which the input's column at `position` passes through, if it does.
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

pub(crate) fn is_offset(item: &Item) -> bool {
    item.alias.is_none() && matches!(&item.expr.value, Term::Column(name) if **name == *OFFSET)
}

/// Named by its alias, else by its bare column, else by its position. A tag stays a tag.
pub(crate) fn column_for(
    scope: &Scope,
    item: &Item,
    typed: &Typed,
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
