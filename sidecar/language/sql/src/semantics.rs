//! Makes a plan agree with pipelines: NaN counts as null in comparisons, sorts and aggregates, and
//! arithmetic fails where it would wrap or divide by zero.

use std::{mem, sync::Arc};

use arrow::datatypes::DataType;
use datafusion::{
    common::{
        DFSchema, Result,
        config::ConfigOptions,
        plan_err,
        tree_node::{Transformed, TransformedResult, TreeNode},
    },
    functions::{datetime::to_local_time, math::round},
    logical_expr::{
        BinaryExpr, Cast, Distinct, Expr, ExprSchemable, LogicalPlan, Operator, Projection,
        ScalarUDF, Subquery, TryCast, WindowFunctionDefinition,
        expr::{InSubquery, SetComparison},
        expr_rewriter::NamePreserver,
        utils::merge_schema,
    },
    optimizer::AnalyzerRule,
};
use runnel_model::limits;
use runnel_syntax::BinaryOperator;

use crate::{
    functions::{checked, checked_negation, checked_shift, concatenation, nan_as_null},
    growth::bounded,
};

/// It runs once, after types have been coerced.
#[derive(Debug)]
pub(crate) struct Semantics;

impl AnalyzerRule for Semantics {
    fn name(&self) -> &str {
        "runnel_semantics"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(rewrite_node).data()
    }
}

fn rewrite_node(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Projection(projection) = &plan {
        check_literals(&projection.expr)?;
    }
    let schema = merge_schema(&plan.inputs());
    let names = NamePreserver::new(&plan);
    let keeping_name = |expr| {
        let name = names.save(&expr);
        Ok(Transformed::yes(name.restore(rewrite_all(expr, &schema)?)))
    };
    let mut plan = plan
        .map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(keeping_name),
            _ => keeping_name(expr),
        })?
        .data;
    match &mut plan {
        LogicalPlan::Sort(sort) => {
            sort.expr.iter_mut().try_for_each(|key| hide_nan(&mut key.expr, &schema))?
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            let mut tie_breakers =
                distinct.sort_expr.iter_mut().flatten().skip(distinct.on_expr.len());
            tie_breakers.try_for_each(|key| hide_nan(&mut key.expr, &schema))?
        }
        LogicalPlan::Join(join) => join
            .on
            .iter_mut()
            .flat_map(|(left, right)| [left, right])
            .try_for_each(|key| hide_nan(key, &schema))?,
        _ => {}
    }
    plan.recompute_schema().map(Transformed::yes)
}

/// Rewrites an expression, and all inside it.
pub(crate) fn rewrite_all(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|expr| rewrite(expr, schema).map(Transformed::yes)).data()
}

fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_number = |expr: &Expr| {
        Ok::<_, datafusion::common::DataFusionError>(expr.get_type(schema)?.is_numeric())
    };
    let compared: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if let Some((name, operator)) = arithmetic(*op)
                && is_number(left)?
                && is_number(right)? =>
        {
            return Ok(checked(name, operator).call(vec![mem::take(left), mem::take(right)]));
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if let Some(shift) = shift(*op) => {
            return Ok(shift.call(vec![mem::take(left), mem::take(right)]));
        }
        Expr::Negative(operand) if is_number(operand)? => {
            return Ok(checked_negation().call(vec![mem::take(operand)]));
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => {
            return Ok(concatenation().call(vec![mem::take(left), mem::take(right)]));
        }
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) => {
            if let Some(function) = before_cast(&value.get_type(schema)?, field.data_type()) {
                **value = function.call(vec![mem::take(value)]);
            }
            Vec::new()
        }
        Expr::ScalarFunction(call) if ["greatest", "least"].contains(&call.name()) => {
            call.args.iter_mut().collect()
        }
        Expr::ScalarFunction(call) if let Some(bounded) = bounded(&call.func) => {
            call.func = bounded;
            Vec::new()
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => vec![left, right],
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(among) => [&mut *among.expr].into_iter().chain(&mut among.list).collect(),
        Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
            hide_nan_in_result(subquery)?;
            vec![expr]
        }
        Expr::Case(case) => case.expr.as_deref_mut().into_iter().collect(),
        Expr::AggregateFunction(call) if skips_nan(call.func.name()) => {
            check_summable(call.func.name(), &call.params.args, schema)?;
            call.params
                .order_by
                .iter_mut()
                .map(|key| &mut key.expr)
                .chain(&mut call.params.args)
                .collect()
        }
        Expr::WindowFunction(call) => {
            if ["array_agg", "string_agg"].contains(&call.fun.name()) {
                return plan_err!(
                    "{} cannot be a window function, since each row could repeat all the others",
                    call.fun.name()
                );
            }
            check_summable(call.fun.name(), &call.params.args, schema)?;
            let skips_nan = matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(function) if skips_nan(function.name()));
            let keys = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            keys.chain(call.params.args.iter_mut().filter(|_| skips_nan)).collect()
        }
        _ => Vec::new(),
    };
    compared.into_iter().try_for_each(|operand| hide_nan(operand, schema))?;
    Ok(expr)
}

fn hide_nan(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let is_plain_number = matches!(expr, Expr::Literal(value, _) if value.to_string().parse().is_ok_and(f64::is_finite));
    if !is_plain_number && expr.get_type(schema)?.is_floating() {
        *expr = nan_as_null().call(vec![mem::take(expr)]);
    }
    Ok(())
}

fn hide_nan_in_result(Subquery { subquery, .. }: &mut Subquery) -> Result<()> {
    if let [column] = &subquery.schema().columns()[..]
        && subquery.schema().field(0).data_type().is_floating()
    {
        let hidden = nan_as_null().call(vec![column.clone().into()]).alias(&column.name);
        *subquery =
            LogicalPlan::Projection(Projection::try_new(vec![hidden], subquery.clone())?).into();
    }
    Ok(())
}

/// What PostgreSQL does in a cast, and Arrow does not.
fn before_cast(from: &DataType, to: &DataType) -> Option<Arc<ScalarUDF>> {
    match (from, to) {
        (DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, None)) => Some(to_local_time()),
        _ if from.is_numeric() && !from.is_integer() && to.is_integer() => Some(round()),
        _ => None,
    }
}

/// A total of nanoseconds would wrap at 292 years, which a million rows soon reach.
fn check_summable(aggregate: &str, arguments: &[Expr], schema: &DFSchema) -> Result<()> {
    match (aggregate, arguments) {
        ("sum" | "avg", [value]) if value.get_type(schema)?.is_temporal() => plan_err!(
            "{aggregate} takes numbers; turn an interval into seconds with extract(epoch FROM …)"
        ),
        _ => Ok(()),
    }
}

/// The other aggregates list their values, or take the keys of the groups.
fn skips_nan(aggregate: &str) -> bool {
    !["array_agg", "grouping"].contains(&aggregate)
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

fn arithmetic(operator: Operator) -> Option<(&'static str, BinaryOperator)> {
    Some(match operator {
        Operator::Plus => ("add", BinaryOperator::Add),
        Operator::Minus => ("subtract", BinaryOperator::Subtract),
        Operator::Multiply => ("multiply", BinaryOperator::Multiply),
        Operator::Divide => ("divide", BinaryOperator::Divide),
        Operator::Modulo => ("remainder", BinaryOperator::Remainder),
        _ => return None,
    })
}

fn shift(operator: Operator) -> Option<ScalarUDF> {
    let keeping_all_bits =
        |value: i64, bits| value.checked_shl(bits).filter(|shifted| shifted >> bits == value);
    match operator {
        Operator::BitwiseShiftLeft => Some(checked_shift("shift_left", keeping_all_bits)),
        Operator::BitwiseShiftRight => Some(checked_shift("shift_right", i64::checked_shr)),
        _ => None,
    }
}

/// A literal in a result is copied for every row.
fn check_literals(results: &[Expr]) -> Result<()> {
    let bytes = |result: &Expr| {
        result.clone().unalias().as_literal().and_then(|value| Some(value.try_as_str()??.len()))
    };
    match results.iter().filter_map(bytes).sum::<usize>() <= limits::ROW_GROWTH_BYTES {
        true => Ok(()),
        false => plan_err!(
            "the text in a projection may come to at most {}",
            limits::size(limits::ROW_GROWTH_BYTES)
        ),
    }
}
