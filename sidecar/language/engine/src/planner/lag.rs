//! Plans the calls of `lag`. Expressions have no state, so an operator in front computes each call
//! into a column, which the expression then reads.

use runnel_model::{Category, Column, Name};
use runnel_stateless::Projection;
use runnel_syntax::{Diagnostic, Expr, Locate, Operator, Term};

use super::builder::PlanBuilder;
use crate::{keyed::lag::Lag, operator::StatefulOperator};

impl PlanBuilder {
    /// Returns `operator` with a column in place of each call of `lag`, and brings those into scope.
    pub(super) fn compute_lags(
        &mut self,
        operator: &Operator,
        at: usize,
    ) -> Result<Operator, Diagnostic> {
        let mut operator = operator.clone();
        let mut calls = Vec::new();
        for expr in expressions(&mut operator) {
            take_calls(expr, &mut calls)?;
        }
        if calls.is_empty() {
            return Ok(operator);
        }
        let key = self.series_key.clone().ok_or_else(|| {
            Diagnostic::new(at, "lag needs the key's columns, which a projection has dropped; keep them, or use partition by")
        })?;
        self.make_room_for_stateful(&key);

        let mut arguments = Vec::new();
        for (name, argument) in calls {
            let typed = self.scope.check(&argument)?;
            arguments.push((Column { name, kind: typed.kind, category: Category::Field }, typed));
        }
        self.describe_key("lag", &key);
        self.plan.describe_state(
            arguments.iter().map(|(column, _)| format!("{} {}", column.name, column.kind)),
        );
        let first_argument = self.scope.schema.columns().len();
        self.project(Projection::extending(&self.scope.schema, first_argument, arguments).at(at)?);
        let schema = self.scope.schema.clone();
        self.add_stateful(StatefulOperator::Lag(Lag { schema, key, first_argument }));
        Ok(operator)
    }
}

/// The expressions of `operator` in which `lag` may be called.
fn expressions(operator: &mut Operator) -> Vec<&mut Expr> {
    match operator {
        Operator::Filter(condition) => vec![condition],
        Operator::Project(items) => items.iter_mut().map(|item| &mut item.expr).collect(),
        Operator::Alert(alert) => alert.condition.iter_mut().collect(),
        Operator::Aggregate(grouping) => {
            let arguments = grouping.aggregates.iter_mut().flat_map(|call| &mut call.argument);
            grouping.keys.iter_mut().map(|key| &mut key.expr).chain(arguments).collect()
        }
        _ => Vec::new(),
    }
}

/// Replaces each call of `lag` with a column, and adds that column's name and its argument to `calls`.
fn take_calls(expr: &mut Expr, calls: &mut Vec<(Name, Expr)>) -> Result<(), Diagnostic> {
    let argument = match &expr.value {
        Term::Call(function, arguments) if **function == *"lag" => match &arguments[..] {
            [argument] => argument.clone(),
            _ => return Err(Diagnostic::new(expr.at, "lag takes 1 argument")),
        },
        _ => {
            return expr
                .value
                .operands_mut()
                .into_iter()
                .try_for_each(|inner| take_calls(inner, calls));
        }
    };
    let name = match &argument.value {
        Term::Column(column) => format!("lag({column})"),
        _ => format!("lag(#{})", calls.len() + 1),
    };
    let name: Name = name.parse().at(expr.at)?;
    if calls.iter().all(|(known, _)| *known != name) {
        calls.push((name.clone(), argument));
    }
    expr.value = Term::Column(name);
    Ok(())
}
