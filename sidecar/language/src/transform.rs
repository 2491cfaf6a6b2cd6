//! `filter` and `project`: the operators that keep no state.

use arrow::array::{AsArray, RecordBatch};
use runnel_model::{
    Category, Column, ColumnType, Invalid, Name, OFFSET, Schema, invalid, ipc, limits,
};

use crate::{
    Diagnostic, Failures, Rows,
    diagnostic::Locate,
    expression::{Scope, Typed},
    syntax::{Expr, Item, Term},
};

#[derive(Debug, Clone)]
pub(crate) enum Transform {
    Filter(Typed),
    Project(Projection),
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

    pub(crate) fn run(&self, rows: &Rows) -> Result<Rows, Invalid> {
        match self {
            Self::Filter(condition) => rows.filter(condition.evaluate(rows)?.as_boolean()),
            Self::Project(projection) => projection.run(rows),
        }
    }

    /// About how many 8-byte cells each row takes afterwards, beyond the text that it came with.
    pub(crate) fn cells_per_row(&self) -> usize {
        match self {
            Self::Filter(_) => 0,
            Self::Project(projection) => {
                projection.expressions.len() + projection.constant_bytes() / 8
            }
        }
    }

    /// Like [`Self::run`], but a row that fails is counted and left out. Kernels fail a whole
    /// column at a time, so the rows at fault are found by halving the batch.
    pub(crate) fn run_isolating(
        &self,
        rows: &Rows,
        passed: &mut Vec<Rows>,
        failures: &mut Failures,
    ) {
        match (self.run(rows), rows.count()) {
            (Ok(rows), _) => passed.push(rows),
            (Err(_), 0) => {}
            (Err(cause), 1) => failures.count(cause),
            (Err(_), count) => {
                let half = count / 2;
                self.run_isolating(&rows.slice(0, half), passed, failures);
                self.run_isolating(&rows.slice(half, count - half), passed, failures);
            }
        }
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
        check_growth(projection.constant_bytes(), 1)?;
        Ok(projection)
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

    fn run(&self, rows: &Rows) -> Result<Rows, Invalid> {
        let columns = self.expressions.iter().map(|typed| typed.evaluate(rows));
        let batch =
            RecordBatch::try_new(self.schema.arrow().clone(), columns.collect::<Result<_, _>>()?)?;
        // Copies of a column share their bytes for now, but will not once they are encoded.
        check_growth(
            ipc::data_bytes(&batch).saturating_sub(ipc::data_bytes(&rows.batch)),
            rows.count(),
        )?;
        Ok(Rows { batch, offsets: rows.offsets.clone() })
    }
}

fn check_growth(bytes: usize, rows: usize) -> Result<(), Invalid> {
    match bytes <= limits::ROW_GROWTH_BYTES * rows.max(1) {
        true => Ok(()),
        false => Err(invalid!("a projection may add at most 32 KiB to a row")),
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
