//! Functions that choose between values or test them.

use std::sync::Arc;

use arrow::{
    array::{Array, BooleanArray},
    error::ArrowError,
};
use runnel_model::ColumnType;
use runnel_syntax::{Expr, Literal, Term};

use super::call::{Call, Checked};
use crate::typed::{Choice, Node, TypedExpr};

pub(super) fn if_else(call: &Call<'_>) -> Checked {
    let condition = call.argument_as(0, ColumnType::Boolean)?;
    choice(call, None, vec![condition], call.arguments)
}

/// `case(condition, result, …[, otherwise])` or `case(subject, value, result, …[, otherwise])`.
pub(super) fn case(call: &Call<'_>) -> Checked {
    let first = call.argument(0)?;
    let arguments = call.arguments;
    // A boolean first argument is taken for a condition, unless a later test is a literal that
    // cannot be one.
    let is_value = |test: &Expr| match &test.value {
        Term::Literal(literal) => !matches!(literal, Literal::Boolean(_) | Literal::Null),
        _ => false,
    };
    if first.kind == ColumnType::Boolean && !tests(&arguments[2..]).any(is_value) {
        let others =
            tests(&arguments[2..]).map(|test| call.scope.check_as(test, ColumnType::Boolean));
        return choice(
            call,
            None,
            [Ok(first)].into_iter().chain(others).collect::<Result<_, _>>()?,
            arguments,
        );
    }
    if arguments.len() == 2 {
        return Err(call.error(0, format_args!("this must be boolean, not {}", first.kind)));
    }
    let (subject, values) = call.scope.unify_with(first, tests(&arguments[1..]))?;
    choice(call, Some(subject), values, &arguments[1..])
}

fn tests(arms: &[Expr]) -> impl Iterator<Item = &Expr> {
    arms.chunks_exact(2).map(|arm| &arm[0])
}

/// Builds a conditional. `arms` alternates between tests and results, and may end with a default.
/// `tests` are the same tests, already checked.
fn choice(
    call: &Call<'_>,
    subject: Option<TypedExpr>,
    tests: Vec<TypedExpr>,
    arms: &[Expr],
) -> Checked {
    let mut results = call.scope.unify(arms.chunks(2).filter_map(<[_]>::last))?;
    let kind = results[0].kind;
    let otherwise = results.drain(tests.len()..).next().unwrap_or_else(|| TypedExpr::null(kind));
    let arms = tests.into_iter().zip(results).map(Into::into).collect();
    Ok(TypedExpr { kind, node: Node::Choice(Box::new(Choice { subject, arms, otherwise })) })
}

pub(super) fn is_in(call: &Call<'_>) -> Checked {
    let mut candidates = call.scope.unify(call.arguments)?;
    let subject = Box::new(candidates.remove(0));
    Ok(TypedExpr { kind: ColumnType::Boolean, node: Node::In(subject, candidates) })
}

pub(super) fn coalesce(call: &Call<'_>) -> Checked {
    let candidates = call.scope.unify(call.arguments)?;
    Ok(TypedExpr { kind: candidates[0].kind, node: Node::Coalesce(candidates) })
}

pub(super) fn test(
    call: &Call<'_>,
    kernel: fn(&dyn Array) -> Result<BooleanArray, ArrowError>,
) -> Checked {
    Ok(call.argument(0)?.map(ColumnType::Boolean, move |values| Ok(Arc::new(kernel(values)?))))
}
