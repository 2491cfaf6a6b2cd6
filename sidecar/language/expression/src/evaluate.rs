//! Evaluates a typed expression, a whole column at a time.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, UInt32Array},
    compute::{filter, is_not_null, take},
};
use runnel_model::{ColumnType, Invalid, invalid, ipc};
use runnel_rows::timestamps;
use runnel_syntax::BinaryOperator;

use crate::{
    binary::combine,
    branches::Branches,
    frame::Frame,
    typed::{Choice, Link, Node, TypedExpr},
    value::Value,
};

impl TypedExpr {
    /// Computes one value for each row of `frame`. An error in any row fails the whole call.
    pub fn evaluate(&self, frame: &Frame<'_>) -> Result<ArrayRef, Invalid> {
        let value = self.value(frame)?;
        if value.is_constant {
            frame.check_size(ipc::column_bytes(&value.array) * frame.count())?;
        }
        Ok(value.repeated(frame.count())?)
    }

    fn value(&self, frame: &Frame<'_>) -> Result<Value, Invalid> {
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
            Node::Coalesce(candidates) => coalesce(candidates, frame),
            Node::In(subject, candidates) => is_among(subject, candidates, frame),
        };
        column.map(Value::from)
    }
}

/// Evaluates each expression, and fails as soon as the columns together exceed the frame's size
/// limit.
pub fn evaluate_all(
    expressions: &[TypedExpr],
    frame: &Frame<'_>,
) -> Result<Vec<ArrayRef>, Invalid> {
    let mut bytes = 0;
    let evaluate = |typed: &TypedExpr| {
        let column = typed.evaluate(frame)?;
        bytes += ipc::column_bytes(&column);
        frame.check_size(bytes).map(|()| column)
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

    /// Evaluates the right side of `&&` or `||` only for the rows that `left` does not decide
    /// alone. The other rows get a null.
    fn right_where_needed(&self, left: &Value, frame: &Frame<'_>) -> Result<ArrayRef, Invalid> {
        let left = left.repeated(frame.count())?;
        let decisive = self.operator == BinaryOperator::Or;
        let is_needed: BooleanArray =
            left.as_boolean().iter().map(|truth| truth != Some(decisive)).collect();
        let mut branches = Branches::new(frame, ColumnType::Boolean);
        branches.add(&is_needed, |rows| self.right.evaluate(rows))?;
        branches.finish()
    }
}

impl Choice {
    fn evaluate(&self, frame: &Frame<'_>) -> Result<ArrayRef, Invalid> {
        let subject = self.subject.as_ref().map(|subject| subject.evaluate(frame)).transpose()?;
        let mut branches = Branches::new(frame, self.otherwise.kind);
        for [test, result] in &self.arms {
            let Some(undecided) = branches.undecided_frame()? else { break };
            let mut passes = test.evaluate(&undecided)?;
            if let Some(subject) = &subject {
                let subject =
                    take(subject, &UInt32Array::from(branches.undecided().to_vec()), None)?;
                passes = combine(BinaryOperator::Equal, &subject.into(), &passes.into())?.array;
            }
            branches.add(passes.as_boolean(), |rows| result.evaluate(rows))?;
        }
        let all_the_rest = vec![true; branches.undecided().len()].into();
        branches.add(&all_the_rest, |rows| self.otherwise.evaluate(rows))?;
        branches.finish()
    }
}

fn coalesce(candidates: &[TypedExpr], frame: &Frame<'_>) -> Result<ArrayRef, Invalid> {
    let mut branches = Branches::new(frame, candidates[0].kind);
    for candidate in candidates {
        let Some(undecided) = branches.undecided_frame()? else { break };
        let values = candidate.evaluate(&undecided)?;
        let is_present = is_not_null(&values)?;
        branches.add_values(&is_present, filter(&values, &is_present)?)?;
    }
    branches.finish()
}

fn is_among(
    subject: &TypedExpr,
    candidates: &[TypedExpr],
    frame: &Frame<'_>,
) -> Result<ArrayRef, Invalid> {
    let subject = subject.value(frame)?;
    let mut found = Value::constant(Arc::new(BooleanArray::from(vec![false])));
    for candidate in candidates {
        let is_equal = combine(BinaryOperator::Equal, &subject, &candidate.value(frame)?)?;
        found = combine(BinaryOperator::Or, &found, &is_equal)?;
    }
    Ok(found.repeated(frame.count())?)
}
