use arrow::datatypes::DECIMAL128_MAX_PRECISION;
use runnel_model::{Category, Column, ColumnType, Name, Schema};

use super::{Aggregation, Output, Part, accumulator::Measure};
use crate::{
    Diagnostic,
    diagnostic::Locate,
    expression::{Scope, Typed},
    syntax::{Aggregate, AggregateFunction, Grouping},
    transform::{Projection, column_for},
};

impl Aggregation {
    /// The aggregation, and the projection that gives it its input: the keys, then the arguments.
    /// That can run before a repartition, so only the columns in use cross it.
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

        let mut parts =
            vec![Part { measure: Measure::Greatest, input: 0, kind: ColumnType::Timestamp }];
        let mut outputs = Vec::new();
        for aggregate in aggregates {
            let argument = argument(scope, aggregate)?;
            let (output, kind) = measure(aggregate, inputs.len() + 1, argument.kind, &mut parts)?;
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
        let (input, schema) = (projection.schema.clone(), Schema::new(columns).at(at)?);
        Ok((projection, Self { input, schema, key, parts, outputs }))
    }
}

fn argument(scope: &Scope, aggregate: &Aggregate) -> Result<Typed, Diagnostic> {
    match (&aggregate.argument, aggregate.function) {
        (Some(expr), _) => scope.check(expr),
        // Every row has a time, so counting times counts rows.
        (None, AggregateFunction::Count) => Ok(Typed::column(0, ColumnType::Timestamp)),
        (None, _) => Err(Diagnostic::new(aggregate.at, "only count takes \"*\"")),
    }
}

/// Adds the parts that `aggregate` needs, and says how they give its value and of what type.
fn measure(
    aggregate: &Aggregate,
    input: usize,
    argument: ColumnType,
    parts: &mut Vec<Part>,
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
    let mut part = |measure, kind| {
        parts.push(Part { measure, input, kind });
        parts.len() - 1
    };
    let mut plain = |measure, kind| (Output::Part(part(measure, kind)), kind);
    Ok(match aggregate.function {
        AggregateFunction::Count => plain(Measure::Count, ColumnType::Int64),
        AggregateFunction::Sum => plain(Measure::Sum, sum?),
        AggregateFunction::Min => plain(Measure::Least, argument),
        AggregateFunction::Max => plain(Measure::Greatest, argument),
        AggregateFunction::Avg => {
            // A mean of large integers is no overflow.
            let wide = ColumnType::Decimal { precision: DECIMAL128_MAX_PRECISION, scale: 0 };
            let sum = if argument == ColumnType::Int64 { wide } else { sum? };
            let (sum, count) = (part(Measure::Sum, sum), part(Measure::Count, ColumnType::Int64));
            (Output::Mean { sum, count }, ColumnType::Double)
        }
    })
}
