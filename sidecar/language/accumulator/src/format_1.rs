//! Reads a group's state as storage format 1 has it: one or two columns for each aggregate, in the row
//! format. It is converted here, and not in a migration, because only the plan knows its types.

use arrow::{
    array::{Array, ArrayRef, AsArray},
    datatypes::{DECIMAL128_MAX_PRECISION, Int64Type},
};
use itertools::Itertools;
use runnel_model::{ColumnType, Invalid, invalid};
use runnel_rows::row_format;
use runnel_syntax::AggregateFunction::*;

use crate::{accumulator::Accumulator, extreme::Extreme, measure::Measure, values::Form};

pub(crate) fn decode(bytes: &[u8], measures: &[Measure]) -> Result<Vec<Accumulator>, Invalid> {
    let original = |measure: &Measure| Measure::new(measure.function, measure.first_argument);
    let measures: Vec<_> = measures.iter().map(original).try_collect()?;
    let kinds: Vec<_> = measures.iter().map(stored_kinds).try_collect()?;
    let mut columns = row_format::decode(kinds.concat(), &[bytes])?.into_iter();
    let accumulators = measures.iter().zip(&kinds).map(|(measure, kinds)| {
        accumulator(measure, &columns.by_ref().take(kinds.len()).collect_vec())
    });
    accumulators.collect()
}

fn stored_kinds(measure: &Measure) -> Result<Vec<ColumnType>, Invalid> {
    let wide = ColumnType::Decimal { precision: DECIMAL128_MAX_PRECISION, scale: 0 };
    Ok(match (measure.function, measure.argument) {
        (Count | Sum | Min | Max, _) => vec![measure.result],
        (Avg, ColumnType::Int64) => vec![wide, ColumnType::Int64],
        (Avg, argument) => vec![Measure::new(Sum, argument)?.result, ColumnType::Int64],
        _ => return Err(invalid!("a group's stored state is damaged")),
    })
}

fn accumulator(measure: &Measure, columns: &[ArrayRef]) -> Result<Accumulator, Invalid> {
    let mut accumulator = measure.start();
    if columns[0].is_null(0) {
        return Ok(accumulator);
    }
    if measure.is_extreme() {
        let best = row_format::encode(columns, 1)?.concat();
        let extreme = Extreme::new(measure.function == Max, measure.argument, best);
        return Ok(Accumulator::Extreme(extreme));
    }
    // A sum had no count, and needs to know only that it is not empty.
    let rows = columns.get(1).map_or(1, |count| count.as_primitive::<Int64Type>().value(0));
    match (&mut accumulator, Form::numbers(&columns[0])?) {
        (Accumulator::Count(count), Form::Integers(stored)) => *count = stored[0],
        (Accumulator::Whole { sum, count, .. }, Form::Integers(stored)) => {
            (*sum, *count) = (stored[0].into(), rows)
        }
        (Accumulator::Whole { sum, count, .. }, Form::Decimals(stored)) => {
            (*sum, *count) = (stored[0], rows)
        }
        (Accumulator::Floating { sum, count }, Form::Doubles(stored)) => {
            // A sum that a NaN has spoiled must not pass for a good one.
            let spoiled = [f64::INFINITY, f64::NEG_INFINITY];
            let terms = if stored[0].is_nan() { &spoiled[..] } else { &stored[..1] };
            terms.iter().for_each(|term| sum.add(*term, 1));
            *count = rows;
        }
        _ => return Err(invalid!("a group's stored state is damaged")),
    }
    Ok(accumulator)
}
