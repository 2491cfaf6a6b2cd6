//! The functions that are rewritten into others before a statement is planned.

use std::{mem, ops::ControlFlow};

use sqlparser::ast::{
    DataType, DuplicateTreatment, Expr, Function, FunctionArgumentClause, FunctionArguments, Ident,
    NullTreatment, OrderByExpr, OrderByOptions, Statement, UnaryOperator, Value, visit_expressions,
    visit_expressions_mut,
};

use crate::{
    ast::{self, call},
    names::TIME,
};

pub(crate) fn rewrite(statement: &mut Statement) {
    let _ = visit_expressions_mut(statement, |expr| {
        if let Expr::Function(function) = expr
            && let Some(expanded) = expand(function)
        {
            *expr = expanded;
        }
        // A number with a point is read as a double, which would lose a long decimal's last digits.
        if let Expr::Cast {
            expr: number,
            data_type: DataType::Decimal(_) | DataType::Numeric(_),
            ..
        } = expr
            && let Some(digits) = digits_of(number)
        {
            **number = ast::literal(digits);
        }
        ControlFlow::<()>::Continue(())
    });
}

fn digits_of(number: &Expr) -> Option<String> {
    match number {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if matches!(**expr, Expr::Value(_)) => {
            Some(format!("-{}", digits_of(expr)?))
        }
        Expr::Value(value) if let Value::Number(digits, _) = &value.value => {
            Some(digits.clone()).filter(|digits| !digits.contains(['e', 'E']))
        }
        _ => None,
    }
}

fn expand(function: &Function) -> Option<Expr> {
    let like_this = |name: &str, arguments: Vec<Expr>| with_call(function, name, arguments);
    let name = ast::builtin_name(&function.name)?;
    Some(match (name, &ast::arguments(function)?[..]) {
        // DataFusion's sums wrap, so they are made in a type that cannot fill up.
        ("sum", &[value]) => call(
            "sum_result",
            [Expr::Function(like_this("sum", vec![call("summand", [value.clone()])]))],
        ),
        ("count_distinct", &[value]) => {
            let mut count = like_this("count", vec![value.clone()]);
            if let FunctionArguments::List(list) = &mut count.args {
                list.duplicate_treatment = Some(DuplicateTreatment::Distinct);
            }
            Expr::Function(count)
        }
        ("variance", &[value]) => Expr::Function(like_this("var_samp", vec![value.clone()])),
        ("first" | "last", &[value, ref time @ ..])
            if time.len() <= 1 && function.over.is_none() =>
        {
            let time =
                time.first().map_or_else(|| event_time_beside(value), |time| (*time).clone());
            let mut pick =
                like_this(&format!("{name}_value"), vec![call("nan_as_null", [value.clone()])]);
            pick.null_treatment = Some(NullTreatment::IgnoreNulls);
            if let FunctionArguments::List(list) = &mut pick.args {
                let key = |expr| OrderByExpr {
                    expr,
                    options: OrderByOptions::default(),
                    with_fill: None,
                };
                list.clauses
                    .push(FunctionArgumentClause::OrderBy(vec![key(time), key(value.clone())]));
            }
            Expr::Function(pick)
        }
        ("time_weighted_avg" | "increase", &[value]) => {
            Expr::Function(like_this(name, vec![value.clone(), event_time_beside(value)]))
        }
        ("date_trunc", &[unit, time, zone]) => {
            call("date_trunc", [unit.clone(), in_zone(time, zone)?])
        }
        _ => return None,
    })
}

/// Another call with the same `DISTINCT`, `FILTER` and `OVER`.
fn with_call(function: &Function, name: &str, arguments: Vec<Expr>) -> Function {
    let mut changed = Function { name: Ident::new(name).into(), ..function.clone() };
    if let (
        FunctionArguments::List(list),
        Expr::Function(Function { args: FunctionArguments::List(new), .. }),
    ) = (&mut changed.args, &mut call(name, arguments))
    {
        list.args = mem::take(&mut new.args);
    }
    changed
}

/// The event time of the table that `value` names, or of the only table if it names none.
fn event_time_beside(value: &Expr) -> Expr {
    let table = visit_expressions(value, |expr| match expr {
        Expr::CompoundIdentifier(parts) => ControlFlow::Break(parts[..parts.len() - 1].to_vec()),
        _ => ControlFlow::Continue(()),
    });
    match table {
        ControlFlow::Break(table) => {
            Expr::CompoundIdentifier([table, vec![Ident::new(TIME)]].concat())
        }
        ControlFlow::Continue(()) => Expr::Identifier(Ident::new(TIME)),
    }
}

/// The same instant, on the clocks of `zone`.
fn in_zone(time: &Expr, zone: &Expr) -> Option<Expr> {
    let kind = format!("Timestamp(ns, {:?})", ast::text_of(zone)?);
    Some(call("arrow_cast", [time.clone(), ast::literal(kind)]))
}
