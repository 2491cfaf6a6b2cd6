//! Type-checks an `aggregate`.

use std::time::Duration;

use itertools::Itertools;
use runnel_accumulator::Measure;
use runnel_expression::{Scope, TypedExpr};
use runnel_model::{Category, Column, ColumnType, Invalid, Name, Schema};
use runnel_rows::{Implied, Mutability};
use runnel_stateless::{Projection, column_for};
use runnel_syntax::{Aggregate, AggregateFunction, Diagnostic, Grouping, Late, Locate, Windows};

use super::aggregation::{Aggregation, Storage, Windowing};
use crate::{expiry::LateRule, grid::Grid, precedent::StoredAggregate};

/// The names of the columns for a window's start and end.
pub(crate) const BOUNDS: [&str; 2] = ["ws", "we"];

/// What an aggregate is checked against.
pub(crate) struct Surroundings<'a> {
    pub(crate) scope: &'a Scope,
    pub(crate) reads: &'a Mutability,
    pub(crate) source_retention: Option<Duration>,
    /// The aggregates that the operator has stored so far.
    pub(crate) earlier: &'a [StoredAggregate],
}

pub(crate) struct CheckedAggregate {
    /// Computes the aggregation's input. It is separate so that it can run before a repartition,
    /// which then carries only the columns that are used.
    pub(crate) projection: Projection,
    pub(crate) aggregation: Aggregation,
    pub(crate) aggregates: Vec<StoredAggregate>,
}

impl CheckedAggregate {
    pub(crate) fn check(
        grouping: &Grouping,
        Surroundings { scope, reads, source_retention, earlier }: Surroundings<'_>,
        at: usize,
    ) -> Result<Self, Diagnostic> {
        let mut inputs = Vec::new();
        for (position, item) in grouping.keys.iter().enumerate() {
            let typed = scope.check(&item.expr)?;
            inputs.push((column_for(scope, item, &typed, position)?, typed));
        }
        let key = inputs.iter().map(|(column, _)| column.name.clone()).collect();
        let mut columns = bounds(grouping.windows.as_ref()).at(at)?;
        columns.extend(inputs.iter().map(|(column, _)| column.clone()));

        let mut measures = vec![Measure::GREATEST_TIME];
        let mut aggregates = Vec::new();
        for (aggregate, earlier) in in_stored_order(&grouping.aggregates, earlier) {
            let argument = argument(scope, aggregate)?;
            let mut measure = Measure::new(aggregate.function, argument.kind).at(aggregate.at)?;
            // Distinct values and rows that can be taken back are stored in their own type.
            let can_retype = !reads.has_ids && measure.function != AggregateFunction::CountDistinct;
            if let Some(first) =
                earlier.filter(|first| can_retype && first.widens_to(argument.kind))
            {
                measure.first_argument = first;
            }
            let name = name_of(aggregate)?;
            let field = |kind| Column { name: name.clone(), kind, category: Category::Field };
            inputs.push((field(argument.kind), argument));
            columns.push(field(measure.result));
            aggregates.push(StoredAggregate {
                text: aggregate.text.clone(),
                argument: measure.first_argument,
            });
            measures.push(measure);
        }

        let projection = Projection::new(inputs).at(at)?;
        // What takes back an extreme is as large as the parent's table, so it is kept as long as that,
        // unless the user asks for less.
        let limits_extremes = reads.has_ids && matches!(grouping.late, Late::Correct(Some(_)));
        let grows =
            |measure: &Measure| measure.grows() || (limits_extremes && measure.is_extreme());
        let aggregation = Aggregation {
            input: projection.schema.clone(),
            schema: Schema::new(columns).at(at)?,
            key,
            state_grows: measures[1..].iter().any(grows),
            measures,
            shown: shown_columns(&scope.schema, &projection),
            windows: grouping.windows.as_ref().map(windowing).transpose().at(at)?,
            storage: match &grouping.windows {
                _ if !grouping.stores => Storage::NoTable,
                Some(windows) if !windows.has_columns => Storage::NewestWindow,
                _ => Storage::EveryGroup,
            },
            retention: grouping.retention,
            late: LateRule::new(grouping.late, source_retention),
            reads: reads.clone(),
        };
        Ok(Self { projection, aggregation, aggregates })
    }
}

impl Aggregation {
    /// The columns that tell the output's rows apart.
    pub(crate) fn output_key(&self) -> Vec<Name> {
        let aggregates = self.measures.len() - 1;
        let columns = self.schema.columns();
        columns[1..columns.len() - aggregates].iter().map(|column| column.name.clone()).collect()
    }

    /// How the output's rows can change.
    pub(crate) fn mutability(&self) -> Mutability {
        let is_table = self.storage == Storage::EveryGroup;
        let keeps_state = self.windows.is_none() || (is_table && !self.state_grows);
        Mutability {
            has_ids: true,
            has_versions: self.windows.is_none(),
            corrects: self.windows.is_some() && !self.late.drops,
            withdraws: false,
            deletes: self.reads.has_ids && !self.late.drops,
            has_tombstones: false,
            implied: if is_table { Implied::IdOfKey } else { Implied::Nothing },
            key: self.output_key(),
            settles_after: if keeps_state { self.retention } else { Some(self.late.longest) },
        }
    }
}

/// Puts the aggregates that are stored already first, in their order, each with its first argument's
/// type. Rows and state have them by position, so one that is added must come last.
fn in_stored_order<'a>(
    aggregates: &'a [Aggregate],
    earlier: &[StoredAggregate],
) -> Vec<(&'a Aggregate, Option<ColumnType>)> {
    let mut added = aggregates.iter().collect_vec();
    let mut ordered = Vec::new();
    for stored in earlier {
        if let Some(index) = added.iter().position(|aggregate| aggregate.text == stored.text) {
            ordered.push((added.remove(index), Some(stored.argument)));
        }
    }
    ordered.into_iter().chain(added.into_iter().map(|aggregate| (aggregate, None))).collect()
}

fn argument(scope: &Scope, aggregate: &Aggregate) -> Result<TypedExpr, Diagnostic> {
    match (&aggregate.argument, aggregate.function) {
        (Some(expr), _) => scope.check(expr),
        // Every row has a time, so counting times counts rows.
        (None, AggregateFunction::Count) => Ok(TypedExpr::column(0, ColumnType::Timestamp)),
        (None, _) => Err(Diagnostic::new(aggregate.at, "only count takes \"*\"")),
    }
}

fn name_of(aggregate: &Aggregate) -> Result<Name, Diagnostic> {
    match &aggregate.alias {
        Some(alias) => Ok(alias.clone()),
        None => {
            let name = aggregate.text.parse();
            name.map_err(|cause| format!("{cause}; name this with as")).at(aggregate.at)
        }
    }
}

fn bounds(windows: Option<&Windows>) -> Result<Vec<Column>, Invalid> {
    let names = BOUNDS.into_iter().filter(|_| windows.is_some_and(|windows| windows.has_columns));
    names.map(|name| Column::new(name.parse()?, ColumnType::Timestamp, Category::Field)).collect()
}

fn windowing(windows: &Windows) -> Result<Windowing, Invalid> {
    let Windows { lateness, has_columns, .. } = *windows;
    Ok(Windowing { grid: Grid::new(windows)?, lateness, has_columns })
}

/// Names each of the projection's columns after the column of `source` that it copies, if any.
fn shown_columns(source: &Schema, projection: &Projection) -> Vec<(usize, Name)> {
    let columns = projection.expressions.iter().zip(projection.schema.columns());
    let names = columns.map(|(expression, own)| {
        expression.as_column().map_or(own, |position| &source.columns()[position]).name.clone()
    });
    names.enumerate().unique_by(|(_, name)| name.clone()).collect()
}
