use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, Datum, Float64Array, UInt32Array},
    compute::{
        and_kleene, is_not_null, is_null,
        kernels::{cmp, numeric},
        not, or_kleene, take,
    },
    datatypes::{DataType, Decimal128Type},
    error::ArrowError,
};
use runnel_model::{ColumnType, Invalid, invalid, strict_cast, unsigned_zero};

use super::{Link, Node, Typed, UnaryOperator};
use crate::{Rows, syntax::BinaryOperator};

/// A column, or one value that stands for every row.
#[derive(Clone)]
pub(super) struct Value {
    pub(super) array: ArrayRef,
    is_constant: bool,
}

impl From<ArrayRef> for Value {
    fn from(array: ArrayRef) -> Self {
        Self { array, is_constant: false }
    }
}

impl Datum for Value {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_constant)
    }
}

impl Value {
    fn with(&self, array: ArrayRef) -> Self {
        Self { array, is_constant: self.is_constant }
    }

    fn cast(&self, kind: ColumnType) -> Result<Self, Invalid> {
        Ok(self.with(strict_cast(&self.array, &kind.arrow())?))
    }

    fn repeated(&self, rows: usize) -> Result<ArrayRef, ArrowError> {
        match self.is_constant {
            true => take(&self.array, &UInt32Array::from_value(0, rows), None),
            false => Ok(self.array.clone()),
        }
    }
}

impl Typed {
    /// One value for each row. A fault in any row fails the whole call.
    pub(crate) fn evaluate(&self, rows: &Rows) -> Result<ArrayRef, Invalid> {
        Ok(self.value(rows)?.repeated(rows.count())?)
    }

    fn value(&self, rows: &Rows) -> Result<Value, Invalid> {
        match &self.node {
            Node::Column(position) => Ok(rows.batch.column(*position).clone().into()),
            Node::Offset => match &rows.offsets {
                Some(offsets) => Ok(Value::from(Arc::new(offsets.clone()) as ArrayRef)),
                None => Err(invalid!("these rows have no offsets")),
            },
            Node::Constant(array) => Ok(Value { array: array.clone(), is_constant: true }),
            Node::Unary(operator, operand) => Ok(apply(*operator, &operand.value(rows)?)?),
            Node::Chain(first, links) => links.iter().try_fold(
                first.value(rows)?,
                |left, Link { operator, operands, right }| {
                    let (left, right) =
                        (left.cast(operands[0])?, right.value(rows)?.cast(operands[1])?);
                    Ok(combine(*operator, &left, &right)?)
                },
            ),
        }
    }
}

fn apply(operator: UnaryOperator, operand: &Value) -> Result<Value, ArrowError> {
    let array = &operand.array;
    Ok(operand.with(match operator {
        UnaryOperator::Not => Arc::new(not(array.as_boolean())?),
        UnaryOperator::Negate => numeric::neg(array)?,
        UnaryOperator::IsNull => Arc::new(is_null(array)?),
        UnaryOperator::IsNotNull => Arc::new(is_not_null(array)?),
    }))
}

pub(super) fn combine(
    operator: BinaryOperator,
    left: &Value,
    right: &Value,
) -> Result<Value, ArrowError> {
    use BinaryOperator::*;
    let rows = if left.is_constant { right.array.len() } else { left.array.len() };
    let logic = |kernel: fn(&_, &_) -> Result<_, ArrowError>| {
        let (left, right) = (left.repeated(rows)?, right.repeated(rows)?);
        kernel(left.as_boolean(), right.as_boolean()).map(|truth| Arc::new(truth) as ArrayRef)
    };
    let compare = |kernel: fn(&dyn Datum, &dyn Datum) -> Result<_, ArrowError>| {
        let [left, right] = [left, right].map(|side| side.with(unsigned_zero(&side.array)));
        kernel(&left, &right).map(|truth| Arc::new(truth) as ArrayRef)
    };
    // Arrow's kernels divide floats by zero without complaint.
    if matches!(operator, Divide | Remainder) && *right.array.data_type() == DataType::Float64 {
        let divisor = right.with(unsigned_zero(&right.array)).repeated(rows)?;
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
