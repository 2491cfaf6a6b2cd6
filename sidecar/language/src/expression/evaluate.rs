use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, Datum, UInt32Array},
    compute::take,
    error::ArrowError,
};
use runnel_model::{ColumnType, Invalid, invalid, ipc, strict_cast};

use super::{Frame, Link, Node, Typed, binary::combine, choice};
use crate::{rows::timestamps, syntax::BinaryOperator};

/// A column, or one value that stands for every row.
#[derive(Clone)]
pub(super) struct Value {
    pub(super) array: ArrayRef,
    pub(super) is_constant: bool,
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
    fn constant(array: ArrayRef) -> Self {
        Self { array, is_constant: true }
    }

    pub(super) fn with(&self, array: ArrayRef) -> Self {
        Self { array, is_constant: self.is_constant }
    }

    fn cast(&self, kind: ColumnType) -> Result<Self, Invalid> {
        Ok(self.with(strict_cast(&self.array, &kind.arrow())?))
    }

    pub(super) fn repeated(&self, rows: usize) -> Result<ArrayRef, ArrowError> {
        match self.is_constant {
            true => take(&self.array, &UInt32Array::from_value(0, rows), None),
            false => Ok(self.array.clone()),
        }
    }
}

impl Typed {
    /// One value for each row. A fault in any row fails the whole call.
    pub(crate) fn evaluate(&self, frame: &Frame<'_>) -> Result<ArrayRef, Invalid> {
        let value = self.value(frame)?;
        if value.is_constant {
            frame.check_room(ipc::column_bytes(&value.array) * frame.count())?;
        }
        Ok(value.repeated(frame.count())?)
    }

    pub(super) fn value(&self, frame: &Frame<'_>) -> Result<Value, Invalid> {
        let column = match &self.node {
            Node::Constant(array) => return Ok(Value::constant(array.clone())),
            Node::Now => return Ok(Value::constant(timestamps([frame.now_nanos]))),
            Node::Chain(first, links) => {
                return links
                    .iter()
                    .try_fold(first.value(frame)?, |left, link| link.apply(&left, frame));
            }
            Node::Column(position) => frame.select(frame.rows.batch.column(*position)),
            Node::Offset => match &frame.rows.offsets {
                Some(offsets) => frame.select(&(Arc::new(offsets.clone()) as _)),
                None => Err(invalid!("these rows have no offsets")),
            },
            Node::Call(kernel, arguments) => kernel.0(&evaluate_all(arguments, frame)?, frame),
            Node::Choice(choice) => choice.evaluate(frame),
            Node::Coalesce(candidates) => choice::coalesce(candidates, frame),
            Node::In(subject, candidates) => is_among(subject, candidates, frame),
        };
        column.map(Value::from)
    }
}

/// Stops as soon as the columns take too much room together.
pub(crate) fn evaluate_all(
    expressions: &[Typed],
    frame: &Frame<'_>,
) -> Result<Vec<ArrayRef>, Invalid> {
    let mut bytes = 0;
    let evaluate = |typed: &Typed| {
        let column = typed.evaluate(frame)?;
        bytes += ipc::column_bytes(&column);
        frame.check_room(bytes).map(|()| column)
    };
    expressions.iter().map(evaluate).collect()
}

impl Link {
    fn apply(&self, left: &Value, frame: &Frame<'_>) -> Result<Value, Invalid> {
        let right = match self.is_guarded {
            true => self.right_where_needed(left, frame)?.into(),
            false => self.right.value(frame)?,
        };
        Ok(combine(self.operator, &left.cast(self.operands[0])?, &right.cast(self.operands[1])?)?)
    }

    /// Null for the rows that `left` decides alone.
    fn right_where_needed(&self, left: &Value, frame: &Frame<'_>) -> Result<ArrayRef, Invalid> {
        let (left, decisive) = (left.repeated(frame.count())?, self.operator == BinaryOperator::Or);
        let mut picks = choice::Picks::new(frame, ColumnType::Boolean);
        let is_open: BooleanArray =
            left.as_boolean().iter().map(|it| it != Some(decisive)).collect();
        picks.fill(&is_open, &self.right)?;
        picks.finish()
    }
}

fn is_among(subject: &Typed, candidates: &[Typed], frame: &Frame<'_>) -> Result<ArrayRef, Invalid> {
    let subject = subject.value(frame)?;
    let mut found = Value::constant(Arc::new(BooleanArray::from(vec![false])));
    for candidate in candidates {
        let is_equal = combine(BinaryOperator::Equal, &subject, &candidate.value(frame)?)?;
        found = combine(BinaryOperator::Or, &found, &is_equal)?;
    }
    Ok(found.repeated(frame.count())?)
}
