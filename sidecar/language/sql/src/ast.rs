//! Short ways to read and build syntax trees.

use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::{
    ast::{
        Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments,
        Ident, ObjectName, Select, TableFactor, TableWithJoins, Value, visit_expressions_mut,
    },
    dialect::PostgreSqlDialect,
    parser::{Parser, ParserError},
};

pub(crate) fn literal(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub(crate) fn number(number: impl ToString) -> Expr {
    Expr::value(Value::Number(number.to_string(), false))
}

pub(crate) fn null() -> Expr {
    Expr::value(Value::Null)
}

pub(crate) fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments
        .into_iter()
        .map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)))
        .collect();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}

/// Parses `template`, with the `arguments` in place of `$1`, `$2` and so on.
pub(crate) fn fill(template: &str, arguments: &[Expr]) -> Result<Expr, ParserError> {
    let mut filled = Parser::new(&PostgreSqlDialect {}).try_with_sql(template)?.parse_expr()?;
    let _ = visit_expressions_mut(&mut filled, |expr| {
        if let Some(argument) = parameter_number(expr).and_then(|number| arguments.get(number - 1))
        {
            *expr = Expr::Nested(argument.clone().into());
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(filled)
}

/// The `n` of the parameter `$n`, which is at least 1.
pub(crate) fn parameter_number(expr: &Expr) -> Option<usize> {
    let Expr::Value(value) = expr else { return None };
    let Value::Placeholder(name) = &value.value else { return None };
    name.strip_prefix('$')?.parse().ok().filter(|number| *number > 0)
}

/// The text of a string literal.
pub(crate) fn text_of(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Nested(inner) => text_of(inner),
        Expr::Value(value) if let Value::SingleQuotedString(text) = &value.value => Some(text),
        _ => None,
    }
}

pub(crate) fn parts(name: &ObjectName) -> Vec<&str> {
    name.0.iter().filter_map(|part| Some(&*part.as_ident()?.value)).collect()
}

/// The name of a function or a type without its schema, which can only be `pg_catalog`.
pub(crate) fn builtin_name(name: &ObjectName) -> Option<&str> {
    match parts(name)[..] {
        [name] | ["pg_catalog", name] => Some(name),
        _ => None,
    }
}

/// The arguments of a call, unless any has a name or is `*`.
pub(crate) fn arguments(function: &Function) -> Option<Vec<&Expr>> {
    let list = match &function.args {
        FunctionArguments::None => return Some(Vec::new()),
        FunctionArguments::Subquery(_) => return None,
        FunctionArguments::List(list) => list,
    };
    let plain = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Some(argument),
        _ => None,
    });
    plain.collect()
}

/// The tables and subqueries that are joined in a `FROM`.
pub(crate) fn factors(select: &Select) -> Vec<&TableFactor> {
    fn of(joined: &TableWithJoins) -> Vec<&TableFactor> {
        let all =
            [&joined.relation].into_iter().chain(joined.joins.iter().map(|join| &join.relation));
        let flat = all.flat_map(|factor| match factor {
            TableFactor::NestedJoin { table_with_joins, .. } => of(table_with_joins),
            factor => vec![factor],
        });
        flat.collect()
    }
    select.from.iter().flat_map(of).collect_vec()
}
