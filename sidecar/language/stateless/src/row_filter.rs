//! A topic's filter: one expression that selects rows, outside any pipeline.

use arrow::array::{AsArray, BooleanArray};
use itertools::Itertools;
use runnel_expression::{Frame, Scope, TypedExpr};
use runnel_model::{
    Column, ColumnType, EVENT_TIME, Invalid, Name, OFFSET, Schema, time::Precision,
};
use runnel_rows::Rows;
use runnel_syntax::{Diagnostic, Expr, Term, parse_expression};

use crate::budget::CHUNK_ROWS;

/// A filter whose syntax is right, but whose types depend on the stream that it meets.
pub struct FilterText<'a> {
    text: &'a str,
    tree: Expr,
    columns: Vec<Name>,
    /// Those columns, and `event_time` and `offset` if it names them.
    named: Vec<Name>,
}

impl<'a> FilterText<'a> {
    /// Fails on a syntax error, and on `now()`: a row would then pass or not by when it is read.
    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        let tree = parse_expression(text).map_err(|fault| fault.render(text))?;
        let mut columns = Vec::new();
        let mut to_visit = vec![&tree];
        while let Some(expr) = to_visit.pop() {
            match &expr.value {
                Term::Column(name) => columns.push(name.clone()),
                Term::Literal(_) => {}
                Term::Not(operand) | Term::Negate(operand) => to_visit.push(operand),
                Term::Chain(first, rest) => {
                    to_visit.push(first);
                    to_visit.extend(rest.iter().map(|(_, operand)| operand));
                }
                Term::Call(name, _) if **name == *"now" => {
                    let message = "now() would select other rows each time that they are read";
                    return Err(Diagnostic::new(expr.at, message).render(text));
                }
                Term::Call(_, arguments) => to_visit.extend(arguments),
            }
        }
        let named = columns.into_iter().sorted().dedup().collect_vec();
        let columns = named.iter().filter(|name| ![EVENT_TIME, OFFSET].contains(&&***name));
        Ok(Self { text, columns: columns.cloned().collect(), named, tree })
    }

    /// The columns that it names, apart from `event_time` and `offset`, which every row has.
    pub fn columns(&self) -> &[Name] {
        &self.columns
    }

    /// Checks its types, given what each of [`Self::columns`] is.
    pub fn check(&self, columns: Vec<Column>, precision: Precision) -> Result<RowFilter, Invalid> {
        let schema = Schema::from([Schema::default().columns(), &columns].concat());
        let checked = Scope::new(schema.clone(), true, precision).check(&self.tree);
        let condition = checked.map_err(|fault| fault.render(self.text))?;
        if condition.kind != ColumnType::Boolean {
            let message = format!("a filter needs a boolean, not {}", condition.kind);
            return Err(Diagnostic::new(self.tree.at, message).render(self.text));
        }
        Ok(RowFilter { schema, named: self.named.clone(), condition })
    }
}

/// A filter that is ready to run.
#[derive(Debug)]
pub struct RowFilter {
    /// The columns that the condition reads. One that a batch lacks counts as null.
    schema: Schema,
    named: Vec<Name>,
    condition: TypedExpr,
}

/// What a filter makes of a batch.
pub struct Selection {
    /// Whether each row passes. It has no nulls, and a row that failed does not pass.
    pub passes: BooleanArray,
    /// The index and the error of each row on which the expression failed, in order.
    pub failures: Vec<(usize, Invalid)>,
}

impl RowFilter {
    /// Whether it reads no other columns than these.
    pub fn reads_only(&self, names: &[Name]) -> bool {
        self.named.iter().all(|name| names.contains(name))
    }

    /// Evaluates the filter on `rows`, which must have offsets.
    pub fn select(&self, rows: &Rows) -> Result<Selection, Invalid> {
        let rows = Rows { batch: self.schema.align(&rows.batch)?, offsets: rows.offsets.clone() };
        let mut passes = Vec::with_capacity(rows.count());
        let mut failures = Vec::new();
        for start in (0..rows.count()).step_by(CHUNK_ROWS) {
            let chunk = rows.slice(start, CHUNK_ROWS.min(rows.count() - start));
            self.select_isolating(&chunk, &mut passes, &mut failures);
        }
        Ok(Selection { passes: passes.into(), failures })
    }

    /// An Arrow kernel fails for a whole column, so the failing rows are found by bisecting.
    fn select_isolating(
        &self,
        rows: &Rows,
        passes: &mut Vec<bool>,
        failures: &mut Vec<(usize, Invalid)>,
    ) {
        // The time is never read, because a filter cannot call `now()`.
        match (self.condition.evaluate(&Frame::new(rows, 0)), rows.count()) {
            (Ok(values), _) => {
                passes.extend(values.as_boolean().iter().map(|value| value == Some(true)));
            }
            (Err(cause), ..=1) => {
                failures.push((passes.len(), cause));
                passes.push(false);
            }
            (Err(_), count) => {
                self.select_isolating(&rows.slice(0, count / 2), passes, failures);
                self.select_isolating(&rows.skip(count / 2), passes, failures);
            }
        }
    }
}
