//! Type-checks an `aggregate`, and decides what state it keeps.

use arrow::datatypes::DECIMAL128_MAX_PRECISION;
use runnel_expression::{Scope, TypedExpr};
use runnel_model::{Category, Column, ColumnType, Name, Schema};
use runnel_syntax::{Aggregate, AggregateFunction, Diagnostic, Grouping, Locate};

use super::{
    accumulator::Reducer,
    aggregation::{Aggregation, Output, StateField},
};
use crate::transform::{Projection, column_for};

impl Aggregation {
    /// Returns the aggregation, and the projection that computes its input: the keys, then the
    /// arguments. The projection is separate so that it can run before a repartition, which then
    /// carries only the columns that are used.
    pub(crate) fn check(
        scope: &Scope,
        Grouping { aggregates, keys, .. }: &Grouping,
        at: usize,
    ) -> Result<(Projection, Self), Diagnostic> {
        let mut inputs = Vec::new();
        for (position, item) in keys.iter().enumerate() {
            let typed = scope.check(&item.expr)?;
            inputs.push((column_for(scope, item, &typed, position)?, typed));
        }
        let mut columns: Vec<Column> = inputs.iter().map(|(column, _)| column.clone()).collect();
        let key = columns.iter().map(|column| column.name.clone()).collect();

        let mut fields =
            vec![StateField { reducer: Reducer::Max, input: 0, kind: ColumnType::Timestamp }];
        let mut outputs = Vec::new();
        for aggregate in aggregates {
            let argument = argument(scope, aggregate)?;
            let (output, kind) =
                add_state_fields(aggregate, inputs.len() + 1, argument.kind, &mut fields)?;
            let name: Name = match &aggregate.alias {
                Some(alias) => alias.clone(),
                None => aggregate
                    .text
                    .parse()
                    .map_err(|cause| format!("{cause}; name this with as"))
                    .at(aggregate.at)?,
            };
            let field = |kind| Column { name: name.clone(), kind, category: Category::Field };
            inputs.push((field(argument.kind), argument));
            columns.push(field(kind));
            outputs.push(output);
        }
        let projection = Projection::new(inputs).at(at)?;
        let input = projection.schema.clone();
        let schema = Schema::new(columns).at(at)?;
        Ok((projection, Self { input, schema, key, fields, outputs }))
    }
}

fn argument(scope: &Scope, aggregate: &Aggregate) -> Result<TypedExpr, Diagnostic> {
    match (&aggregate.argument, aggregate.function) {
        (Some(expr), _) => scope.check(expr),
        // Every row has a time, so counting times counts rows.
        (None, AggregateFunction::Count) => Ok(TypedExpr::column(0, ColumnType::Timestamp)),
        (None, _) => Err(Diagnostic::new(aggregate.at, "only count takes \"*\"")),
    }
}

/// Adds the state fields that `aggregate` needs. Returns how its value is computed from them, and
/// that value's type.
fn add_state_fields(
    aggregate: &Aggregate,
    input: usize,
    argument: ColumnType,
    fields: &mut Vec<StateField>,
) -> Result<(Output, ColumnType), Diagnostic> {
    let sum = match argument {
        ColumnType::Int32 | ColumnType::Int64 => Ok(ColumnType::Int64),
        ColumnType::Float | ColumnType::Double => Ok(ColumnType::Double),
        ColumnType::Decimal { scale, .. } => {
            Ok(ColumnType::Decimal { precision: DECIMAL128_MAX_PRECISION, scale })
        }
        other => {
            Err(Diagnostic::new(aggregate.at, format_args!("this needs a number, not {other}")))
        }
    };
    let mut add_field = |reducer, kind| {
        fields.push(StateField { reducer, input, kind });
        fields.len() - 1
    };
    let mut plain = |reducer, kind| (Output::StateField(add_field(reducer, kind)), kind);
    Ok(match aggregate.function {
        AggregateFunction::Count => plain(Reducer::Count, ColumnType::Int64),
        AggregateFunction::Sum => plain(Reducer::Sum, sum?),
        AggregateFunction::Min => plain(Reducer::Min, argument),
        AggregateFunction::Max => plain(Reducer::Max, argument),
        AggregateFunction::Avg => {
            // The sum is kept as a wide decimal, so that the mean of large integers does not
            // overflow.
            let wide = ColumnType::Decimal { precision: DECIMAL128_MAX_PRECISION, scale: 0 };
            let sum = if argument == ColumnType::Int64 { wide } else { sum? };
            let sum = add_field(Reducer::Sum, sum);
            let count = add_field(Reducer::Count, ColumnType::Int64);
            (Output::Mean { sum, count }, ColumnType::Double)
        }
    })
}
