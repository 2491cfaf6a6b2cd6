use std::sync::Arc;

use arrow::{
    array::{Array, BooleanArray},
    error::ArrowError,
};
use runnel_model::ColumnType;

use super::{Call, Checked};
use crate::{
    expression::{Choice, Node, Typed},
    syntax::{Expr, Literal, Term},
};

pub(super) fn if_else(call: &Call<'_>) -> Checked {
    let condition = call.of(0, ColumnType::Boolean)?;
    choice(call, None, vec![condition], call.arguments)
}

/// `case(condition, result, …[, otherwise])` or `case(subject, value, result, …[, otherwise])`.
pub(super) fn case(call: &Call<'_>) -> Checked {
    let (first, arguments) = (call.any(0)?, call.arguments);
    // A boolean is a condition, unless what follows its result could not be another.
    let is_value = |it: &Expr| matches!(&it.value, Term::Literal(it) if !matches!(it, Literal::Boolean(_) | Literal::Null));
    if first.kind == ColumnType::Boolean && !tests(&arguments[2..]).any(is_value) {
        let others = tests(&arguments[2..]).map(|it| call.scope.check_as(it, ColumnType::Boolean));
        return choice(
            call,
            None,
            [Ok(first)].into_iter().chain(others).collect::<Result<_, _>>()?,
            arguments,
        );
    }
    if arguments.len() == 2 {
        return Err(call.fault(0, format_args!("this must be boolean, not {}", first.kind)));
    }
    let (subject, values) = call.scope.check_like(first, tests(&arguments[1..]))?;
    choice(call, Some(subject), values, &arguments[1..])
}

fn tests(arms: &[Expr]) -> impl Iterator<Item = &Expr> {
    arms.chunks_exact(2).map(|arm| &arm[0])
}

/// `arms` alternate between the `tests`, which have been checked, and their results.
fn choice(call: &Call<'_>, subject: Option<Typed>, tests: Vec<Typed>, arms: &[Expr]) -> Checked {
    let mut results = call.scope.check_alike(arms.chunks(2).filter_map(<[_]>::last))?;
    let kind = results[0].kind;
    let otherwise = results.drain(tests.len()..).next().unwrap_or_else(|| Typed::null(kind));
    let arms = tests.into_iter().zip(results).map(Into::into).collect();
    Ok(Typed { kind, node: Node::Choice(Box::new(Choice { subject, arms, otherwise })) })
}

pub(super) fn is_in(call: &Call<'_>) -> Checked {
    let mut candidates = call.scope.check_alike(call.arguments)?;
    let subject = Box::new(candidates.remove(0));
    Ok(Typed { kind: ColumnType::Boolean, node: Node::In(subject, candidates) })
}

pub(super) fn coalesce(call: &Call<'_>) -> Checked {
    let candidates = call.scope.check_alike(call.arguments)?;
    Ok(Typed { kind: candidates[0].kind, node: Node::Coalesce(candidates) })
}

pub(super) fn test(
    call: &Call<'_>,
    kernel: fn(&dyn Array) -> Result<BooleanArray, ArrowError>,
) -> Checked {
    Ok(call.any(0)?.map(ColumnType::Boolean, move |values| Ok(Arc::new(kernel(values)?))))
}
