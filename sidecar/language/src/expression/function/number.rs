use std::sync::Arc;

use arrow::{
    array::AsArray,
    compute::kernels::{cmp, numeric, zip::zip},
    datatypes::{DECIMAL128_MAX_PRECISION, Decimal128Type, Float64Type},
};
use runnel_model::ColumnType;

use super::{Call, Checked};
use crate::expression::Typed;

pub(super) fn abs(call: &Call<'_>) -> Checked {
    let number = call.number(0)?;
    let kind = if number.kind.is_integer() { ColumnType::Int64 } else { number.kind };
    Ok(number.cast(kind).map(kind, |values| {
        let negated = numeric::neg(values)?;
        Ok(zip(&cmp::lt(values, &negated)?, &negated, values)?)
    }))
}

/// Halves go away from zero.
pub(super) fn round(call: &Call<'_>) -> Checked {
    let digits =
        if call.arguments.len() > 1 { call.digits(1, 0..=DECIMAL128_MAX_PRECISION)? } else { 0 };
    let (number, factor) = (call.number(0)?, 10_f64.powi(digits.into()));
    Ok(match number.kind {
        ColumnType::Decimal { scale, .. } => number.cast(ColumnType::Decimal {
            precision: DECIMAL128_MAX_PRECISION,
            scale: scale.min(digits),
        }),
        kind if kind.is_integer() => number,
        _ => on_doubles(number, move |it| {
            Some((it * factor).round() / factor).filter(|it| it.is_finite()).unwrap_or(it)
        }),
    })
}

/// `divide` takes a decimal's digits, and those that stand for 1.
pub(super) fn whole(
    call: &Call<'_>,
    of_double: fn(f64) -> f64,
    divide: fn(i128, i128) -> i128,
) -> Checked {
    const WHOLE: ColumnType = ColumnType::Decimal { precision: DECIMAL128_MAX_PRECISION, scale: 0 };
    let number = call.number(0)?;
    Ok(match number.kind {
        ColumnType::Decimal { scale, .. } => number.map(WHOLE, move |values| {
            let (values, unit) =
                (values.as_primitive::<Decimal128Type>(), 10_i128.pow(scale.into()));
            let whole = values.unary_opt::<_, Decimal128Type>(|it| Some(divide(it, unit)));
            Ok(Arc::new(whole.with_data_type(WHOLE.arrow())))
        }),
        kind if kind.is_integer() => number,
        _ => on_doubles(number, of_double),
    })
}

fn on_doubles(number: Typed, change: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Typed {
    number.cast(ColumnType::Double).map(ColumnType::Double, move |values| {
        Ok(Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(&change)))
    })
}
