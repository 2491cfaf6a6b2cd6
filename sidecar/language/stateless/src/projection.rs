//! The `project` operator, which other operators also use to compute their inputs.

use arrow::{
    array::{Array, RecordBatch},
    compute::{is_null, kernels::zip::zip},
};
use runnel_expression::{Frame, Scope, TypedExpr, evaluate_all};
use runnel_model::{Category, Column, ColumnType, Invalid, Name, OFFSET, Schema, invalid, limits};
use runnel_rows::Rows;
use runnel_syntax::{Diagnostic, Expr, Item, Locate, Term};

/// Computes new columns from each row. The first is always `event_time`.
#[derive(Debug, Clone)]
pub struct Projection {
    pub schema: Schema,
    pub expressions: Vec<TypedExpr>,
}

impl Projection {
    /// Type-checks the items of a `project`. Rows keep their `event_time` and offset anyway, so
    /// naming either without an alias adds no column.
    pub fn of(scope: &Scope, items: &[Item], at: usize) -> Result<Self, Diagnostic> {
        let mut columns = Vec::new();
        let mut time = None;
        for (position, item) in items.iter().enumerate() {
            if item.alias.as_ref().is_some_and(|alias| scope.schema.position(alias) == Some(0)) {
                if time.replace(check_time(scope, item)?).is_some() {
                    return Err(Diagnostic::new(item.expr.at, "event_time is set twice"));
                }
                continue;
            }
            let typed = scope.check(&item.expr)?;
            if item.alias.is_some() || !(typed.as_column() == Some(0) || is_offset(item)) {
                columns.push((column_for(scope, item, &typed, position)?, typed));
            }
        }
        let mut projection = Self::new(columns).at(at)?;
        if let Some(time) = time {
            projection.expressions[0] = time;
        }
        Ok(projection)
    }

    /// Keeps the first `width` columns of `schema`, and adds `more` after them.
    pub fn extending(
        schema: &Schema,
        width: usize,
        more: Vec<(Column, TypedExpr)>,
    ) -> Result<Self, Invalid> {
        Self::new([copies(schema, 1..width), more].concat())
    }

    /// Keeps `event_time`, and computes these columns.
    pub fn new(columns: Vec<(Column, TypedExpr)>) -> Result<Self, Invalid> {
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

    /// Whether it gives rows a new `event_time`.
    pub fn sets_time(&self) -> bool {
        self.expressions[0].as_column() != Some(0)
    }

    pub fn constant_bytes(&self) -> usize {
        self.expressions.iter().map(TypedExpr::constant_bytes).sum()
    }

    /// Returns the output name of the input column at `position`, if that column is passed through
    /// unchanged.
    pub fn name_of_input(&self, position: usize) -> Option<Name> {
        let output =
            self.expressions.iter().position(|typed| typed.as_column() == Some(position))?;
        Some(self.schema.columns()[output].name.clone())
    }

    /// A row whose new time is null fails, unless `keeps_time` lets it keep its old one.
    pub(crate) fn run(
        &self,
        frame: &Frame<'_>,
        keeps_time: impl Fn(usize) -> bool,
    ) -> Result<Rows, Invalid> {
        let mut columns = evaluate_all(&self.expressions, frame)?;
        if columns[0].null_count() > 0 {
            let is_missing = is_null(&columns[0])?;
            if !is_missing.values().set_indices().all(keeps_time) {
                return Err(invalid!("event_time cannot be null"));
            }
            columns[0] = zip(&is_missing, frame.rows.batch.column(0), &columns[0])?;
        }
        let batch = RecordBatch::try_new(self.schema.arrow().clone(), columns)?;
        Ok(Rows { batch, offsets: frame.rows.offsets.clone() })
    }
}

/// The columns of `schema` at these positions, passed through unchanged.
pub fn copies(
    schema: &Schema,
    positions: impl IntoIterator<Item = usize>,
) -> Vec<(Column, TypedExpr)> {
    let copy = |position: usize| {
        let column = &schema.columns()[position];
        (column.clone(), TypedExpr::column(position, column.kind))
    };
    positions.into_iter().map(copy).collect()
}

fn check_time(scope: &Scope, item: &Item) -> Result<TypedExpr, Diagnostic> {
    match scope.check_with_hint(&item.expr, ColumnType::Timestamp)? {
        typed if typed.kind == ColumnType::Timestamp => Ok(typed),
        TypedExpr { kind, .. } => Err(Diagnostic::new(
            item.expr.at,
            format_args!("event_time must be a timestamp, not {kind}; use to_timestamp(…)"),
        )),
    }
}

/// Type-checks the condition of `what`, such as "a filter".
pub fn check_condition(
    scope: &Scope,
    condition: &Expr,
    what: &str,
) -> Result<TypedExpr, Diagnostic> {
    match scope.check(condition)? {
        typed if typed.kind == ColumnType::Boolean => Ok(typed),
        TypedExpr { kind, .. } => {
            Err(Diagnostic::new(condition.at, format_args!("{what} needs a boolean, not {kind}")))
        }
    }
}

/// Whether the item is the `offset` pseudo-column, with no alias.
pub(crate) fn is_offset(item: &Item) -> bool {
    item.alias.is_none() && matches!(&item.expr.value, Term::Column(name) if **name == *OFFSET)
}

/// Describes the output column for an item. Its name is the alias, or else that of the column that
/// it passes through, or else `col<position>`. A column that is passed through keeps its category,
/// so a tag stays a tag.
pub fn column_for(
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
