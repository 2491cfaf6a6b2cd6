//! Functions of numbers.

use std::sync::Arc;

use arrow::{
    array::AsArray,
    datatypes::{DECIMAL128_MAX_PRECISION, Decimal128Type, Float64Type},
};
use runnel_model::ColumnType;

use super::{
    call::{Call, Checked},
    library,
};
use crate::typed::TypedExpr;

pub(super) fn abs(call: &Call<'_>) -> Checked {
    let number = call.number(0)?;
    let kind = if number.kind.is_integer() { ColumnType::Int64 } else { number.kind };
    library::call("abs", vec![number.cast(kind)], call.arguments[0].at)
}

pub(super) fn is_nan(call: &Call<'_>) -> Checked {
    library::call("isnan", vec![call.number(0)?.cast(ColumnType::Double)], call.arguments[0].at)
}

/// Rounds to a number of decimal places. Halves round away from zero.
pub(super) fn round(call: &Call<'_>) -> Checked {
    let digits = if call.arguments.len() > 1 {
        call.digit_count(1, 0..=DECIMAL128_MAX_PRECISION)?
    } else {
        0
    };
    let number = call.number(0)?;
    let factor = 10_f64.powi(digits.into());
    Ok(match number.kind {
        ColumnType::Decimal { scale, .. } => number.cast(ColumnType::Decimal {
            precision: DECIMAL128_MAX_PRECISION,
            scale: scale.min(digits),
        }),
        kind if kind.is_integer() => number,
        _ => on_doubles(number, move |value| {
            let rounded = (value * factor).round() / factor;
            if rounded.is_finite() { rounded } else { value }
        }),
    })
}

/// `floor` and `ceil`. `of_double` rounds a double. `divide` rounds a decimal, given its unscaled
/// value and the unscaled value of 1.
pub(super) fn whole(
    call: &Call<'_>,
    of_double: fn(f64) -> f64,
    divide: fn(i128, i128) -> i128,
) -> Checked {
    const WHOLE: ColumnType = ColumnType::Decimal { precision: DECIMAL128_MAX_PRECISION, scale: 0 };
    let number = call.number(0)?;
    Ok(match number.kind {
        ColumnType::Decimal { scale, .. } => number.map(WHOLE, move |values| {
            let values = values.as_primitive::<Decimal128Type>();
            let unit = 10_i128.pow(scale.into());
            let whole = values.unary_opt::<_, Decimal128Type>(|digits| Some(divide(digits, unit)));
            Ok(Arc::new(whole.with_data_type(WHOLE.arrow())))
        }),
        kind if kind.is_integer() => number,
        _ => on_doubles(number, of_double),
    })
}

fn on_doubles(number: TypedExpr, change: impl Fn(f64) -> f64 + Send + Sync + 'static) -> TypedExpr {
    number.cast(ColumnType::Double).map(ColumnType::Double, move |values| {
        Ok(Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(&change)))
    })
}
