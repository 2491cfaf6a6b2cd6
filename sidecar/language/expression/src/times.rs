//! Finds the event times to which a condition confines its rows, so that a scan can skip the others.

use std::ops::RangeInclusive;

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::TimestampNanosecondType,
};
use runnel_model::time::{ALL, intersection};
use runnel_rows::{Rows, timestamps};
use runnel_syntax::BinaryOperator::*;

use crate::{
    frame::Frame,
    typed::{Link, Node, TypedExpr},
};

impl TypedExpr {
    /// The event times of the rows for which this condition can be true. The range may be too wide,
    /// never too narrow.
    pub fn possible_times(&self, now_nanos: i64) -> RangeInclusive<i64> {
        let Node::Chain(first, links) = &self.node else { return ALL };
        if let [link] = &links[..]
            && let Some(times) = compared_times(first, link, now_nanos)
        {
            return times;
        }
        links.iter().fold(first.possible_times(now_nanos), |left, link| {
            let right = link.right.possible_times(now_nanos);
            match link.operator {
                And => intersection(&left, &right),
                Or => *left.start().min(right.start())..=*left.end().max(right.end()),
                _ => ALL,
            }
        })
    }

    fn is_event_time(&self) -> bool {
        self.as_column() == Some(0)
    }

    /// The expression's value, if that is a time and is the same for every row.
    fn as_fixed_time(&self, now_nanos: i64) -> Option<i64> {
        if self.reads_row() {
            return None;
        }
        let any_row = Rows::from(RecordBatch::try_from_iter([("", timestamps([0]))]).ok()?);
        let value = self.evaluate(&Frame::new(&any_row, now_nanos)).ok()?;
        value.as_primitive_opt::<TimestampNanosecondType>()?.iter().next()?
    }

    fn reads_row(&self) -> bool {
        matches!(self.node, Node::Column(_) | Node::Offset)
            || self.children().into_iter().any(Self::reads_row)
    }
}

/// `None` unless this compares the event time with a fixed time.
fn compared_times(
    left: &TypedExpr,
    Link { operator, right, .. }: &Link,
    now_nanos: i64,
) -> Option<RangeInclusive<i64>> {
    let is_on_left = left.is_event_time();
    let fixed = if is_on_left { right } else { right.is_event_time().then_some(left)? };
    let nanos = fixed.as_fixed_time(now_nanos)?;
    match (operator, is_on_left) {
        (Equal, _) => Some(nanos..=nanos),
        (Less, true) | (Greater, false) => Some(i64::MIN..=nanos.saturating_sub(1)),
        (LessOrEqual, true) | (GreaterOrEqual, false) => Some(i64::MIN..=nanos),
        (Greater, true) | (Less, false) => Some(nanos.saturating_add(1)..=i64::MAX),
        (GreaterOrEqual, true) | (LessOrEqual, false) => Some(nanos..=i64::MAX),
        _ => None,
    }
}
