//! Type-checks the queries of the stream language: which keys they read, and what they do with the rows.

mod range;

use std::ops::RangeInclusive;

pub use range::KeyRange;
use runnel_expression::{Scope, TypedExpr};
use runnel_model::{
    Schema,
    time::{self, Precision},
};
use runnel_rows::Layout;
use runnel_syntax::{Diagnostic, Located, Operator, Query, SortKey};

use crate::{
    projection::{Projection, is_offset},
    transform::{Transform, Transforms},
};

/// A type-checked query, which `runnel-sql` runs.
#[derive(Debug)]
pub struct QueryPlan {
    /// The keys to read, if the source is a table.
    pub keys: KeyRange,
    /// The partition to read, if only one can hold those keys.
    pub partition: Option<u16>,
    /// The event times outside which no row can reach the result.
    pub times: RangeInclusive<i64>,
    pub steps: Vec<Step>,
    /// The columns of the result, apart from the offset.
    pub schema: Schema,
    /// Whether the result begins with the rows' offsets.
    pub shows_offsets: bool,
    /// The value of `now()`.
    pub now_nanos: i64,
}

#[derive(Debug)]
pub enum Step {
    Transform(Transforms),
    /// Each key, and whether it descends. The sort is stable, and nulls are the least values.
    Sort(Vec<(TypedExpr, bool)>),
    Limit(u64),
}

impl QueryPlan {
    /// Type-checks a query against its source. `now_nanos` is the value of `now()` throughout it.
    pub fn new(
        query: &Query,
        source: &Layout,
        precision: Precision,
        now_nanos: i64,
    ) -> Result<Self, Diagnostic> {
        let (keys, partition) = range::select(query, source, precision, now_nanos)?;
        let mut scope = Scope::new(source.query_schema(), source.has_offsets, precision);
        let mut steps = Vec::new();
        let mut shows_offsets = source.has_offsets;
        let mut times = time::ALL;
        let mut has_only_filtered = true;
        for Located { at, value: operator } in &query.operators {
            has_only_filtered &= matches!(operator, Operator::Filter(_));
            let transform = match operator {
                Operator::Filter(condition) => Transform::filter(&scope, condition)?,
                Operator::Project(items) => {
                    let projection = Projection::of(&scope, items, *at)?;
                    scope.schema = projection.schema.clone();
                    shows_offsets = items.iter().any(is_offset);
                    Transform::Project(projection)
                }
                Operator::Sort(keys) => {
                    let check = |key: &SortKey| Ok((scope.check(&key.expr)?, key.is_descending));
                    steps.push(Step::Sort(keys.iter().map(check).collect::<Result<_, _>>()?));
                    continue;
                }
                Operator::Limit(count) => {
                    steps.push(Step::Limit(*count));
                    continue;
                }
                _ => {
                    return Err(Diagnostic::new(
                        *at,
                        "a query takes only filter, project, sort and limit",
                    ));
                }
            };
            if has_only_filtered && let Transform::Filter(condition) = &transform {
                times = time::intersection(&times, &condition.possible_times(now_nanos));
            }
            if !matches!(steps.last(), Some(Step::Transform(_))) {
                steps.push(Step::Transform(Transforms::none(&scope.schema)));
            }
            if let Some(Step::Transform(transforms)) = steps.last_mut() {
                transforms.push(transform);
            }
        }
        Ok(Self { keys, partition, times, steps, schema: scope.schema, shows_offsets, now_nanos })
    }

    /// Estimates how many 8-byte cells the query computes for each row. Callers use it to size the
    /// pages that they read.
    pub fn cells_per_row(&self) -> usize {
        let cells = |step: &Step| {
            if let Step::Transform(transforms) = step { transforms.cells_per_row() } else { 0 }
        };
        self.steps.iter().map(cells).sum()
    }
}
