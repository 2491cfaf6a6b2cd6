//! The binary operators: their operand and result types, and their Arrow kernels.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, Datum, Float64Array, make_array, new_empty_array},
    compute::{
        and_kleene, cast, is_not_null,
        kernels::{cmp, numeric},
        or_kleene,
    },
    datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type},
    error::ArrowError,
};
use runnel_model::{ColumnType, Invalid, comparable, invalid, unsigned_zero};
use runnel_syntax::BinaryOperator::{self, *};

use crate::value::Value;

/// Returns the types to which the two operands are cast, or an error if the operator does not apply
/// to them.
pub(crate) fn operand_types(
    operator: BinaryOperator,
    left: ColumnType,
    right: ColumnType,
) -> Result<[ColumnType; 2], Invalid> {
    match operator {
        And | Or if [left, right] == [ColumnType::Boolean; 2] => Ok([left, right]),
        And | Or => Err(invalid!("this needs two booleans, not {left} and {right}")),
        _ if !operator.is_arithmetic() => common_type(left, right)
            .map(|kind| [kind; 2])
            .ok_or_else(|| invalid!("{left} cannot be compared with {right}")),
        _ if left.is_number() && right.is_number() => Ok(widened(left, right)),
        _ => Err(invalid!("this needs two numbers, not {left} and {right}")),
    }
}

/// Returns a type that can hold the values of both types, if there is one.
pub(crate) fn common_type(one: ColumnType, other: ColumnType) -> Option<ColumnType> {
    if one == other {
        return Some(one);
    }
    (one.is_number() && other.is_number()).then(|| match widened(one, other) {
        [ColumnType::Decimal { scale: a, .. }, ColumnType::Decimal { scale: b, .. }] => {
            ColumnType::Decimal { precision: DECIMAL128_MAX_PRECISION, scale: a.max(b) }
        }
        [same, _] => same,
    })
}

/// Returns the types in which two numbers are combined: doubles if either is floating, 64-bit
/// integers if both are integers, and otherwise decimals.
fn widened(left: ColumnType, right: ColumnType) -> [ColumnType; 2] {
    const ANY_INTEGER: ColumnType = ColumnType::Decimal { precision: 19, scale: 0 };
    if left.is_floating() || right.is_floating() {
        [ColumnType::Double; 2]
    } else if left.is_integer() && right.is_integer() {
        [ColumnType::Int64; 2]
    } else {
        [left, right].map(|kind| if kind.is_integer() { ANY_INTEGER } else { kind })
    }
}

/// Returns the result's type. It runs the kernel on empty arrays, so that Arrow's rules for a
/// decimal's scale need not be repeated here.
pub(crate) fn result_type(
    operator: BinaryOperator,
    operands: [ColumnType; 2],
) -> Result<ColumnType, Invalid> {
    let [left, right] = operands.map(|kind| new_empty_array(&kind.arrow()).into());
    let result = combine(operator, &left, &right)?;
    let arrow = result.array.data_type();
    ColumnType::from_arrow(arrow).ok_or_else(|| invalid!("the result, {arrow}, cannot be stored"))
}

/// Applies an arithmetic operator to numbers. Overflow and division by zero are errors.
pub fn calculate(
    operator: BinaryOperator,
    left: &dyn Datum,
    right: &dyn Datum,
) -> Result<ArrayRef, ArrowError> {
    let [left, right] = [left.get(), right.get()]
        .map(|(array, is_constant)| Value { array: make_array(array.to_data()), is_constant });
    Ok(combine(operator, &left, &right)?.array)
}

/// Applies the operator to operands that have already been cast.
pub(crate) fn combine(
    operator: BinaryOperator,
    left: &Value,
    right: &Value,
) -> Result<Value, ArrowError> {
    let rows = if left.is_constant { right.array.len() } else { left.array.len() };
    let logic = |kernel: fn(&_, &_) -> Result<_, ArrowError>| {
        let left = left.repeated(rows)?;
        let right = right.repeated(rows)?;
        kernel(left.as_boolean(), right.as_boolean()).map(|truth| Arc::new(truth) as ArrayRef)
    };
    let compare = |kernel: fn(&dyn Datum, &dyn Datum) -> Result<_, ArrowError>| {
        let left = left.with(comparable(&left.array)?);
        let right = right.with(comparable(&right.array)?);
        kernel(&left, &right).map(|truth| Arc::new(truth) as ArrayRef)
    };
    // Arrow's kernels return infinity or NaN for a float that is divided by zero, but the language
    // fails the row.
    if matches!(operator, Divide | Remainder) && right.array.data_type().is_floating() {
        let divisor =
            right.with(unsigned_zero(&cast(&right.array, &DataType::Float64)?)).repeated(rows)?;
        let is_zero = cmp::eq(&divisor, &Float64Array::new_scalar(0.0))?;
        if and_kleene(&is_zero, &is_not_null(&left.repeated(rows)?)?)?.true_count() > 0 {
            return Err(ArrowError::DivideByZero);
        }
    }
    let array = match operator {
        Or => logic(or_kleene),
        And => logic(and_kleene),
        Equal => compare(cmp::eq),
        NotEqual => compare(cmp::neq),
        Less => compare(cmp::lt),
        LessOrEqual => compare(cmp::lt_eq),
        Greater => compare(cmp::gt),
        GreaterOrEqual => compare(cmp::gt_eq),
        Add => numeric::add(left, right),
        Subtract => numeric::sub(left, right),
        Multiply => numeric::mul(left, right),
        Divide => numeric::div(left, right),
        Remainder => numeric::rem(left, right),
    }?;
    if let Some(decimals) = array.as_primitive_opt::<Decimal128Type>() {
        decimals.validate_decimal_precision(decimals.precision())?;
    }
    Ok(Value { array, is_constant: left.is_constant && right.is_constant })
}
