//! Rewrites what PostgreSQL's clients ask of `pg_catalog` into SQL that DataFusion can plan.

mod functions;
pub(crate) mod types;

use std::{mem, ops::ControlFlow};

use datafusion::common::{DataFusionError, Result};
use sqlparser::ast::{
    AccessExpr, BinaryOperator, DataType, Expr, GroupByExpr, Ident, Query, Select, SelectItem,
    SetExpr, Statement, Subscript, TableFactor, Value, VisitMut, VisitorMut,
};

use self::functions::Facts;
use crate::{
    ast, context::AGGREGATE_FUNCTIONS, functions::quote_ident, session::Session, tables::Tables,
    views,
};

pub(crate) fn rewrite(
    statement: &mut Statement,
    tables: &dyn Tables,
    session: &Session,
    user: &str,
) -> Result<()> {
    statement
        .visit(&mut Rewriter(Facts { tables, session, user }))
        .break_value()
        .map_or(Ok(()), Err)
}

struct Rewriter<'a>(Facts<'a>);

impl VisitorMut for Rewriter<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        if matches!(&*query.body, SetExpr::Select(select) if finds_nothing(select)) {
            query.order_by = None;
        }
        ControlFlow::Continue(())
    }

    /// Clients ask for indexes, triggers and the like with all of PostgreSQL's arrays and functions.
    /// Runnel has none of those things, so the answer is empty whatever is computed from them.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        if finds_nothing(select) {
            let is_total = settle_aggregates(select);
            let having = select.having.take().filter(|_| is_total);
            let has_one_row = having.unwrap_or(Expr::value(Value::Boolean(is_total)));
            for (index, item) in select.projection.iter_mut().enumerate().filter(|_| !is_total) {
                let alias = match item {
                    SelectItem::ExprWithAlias { alias, .. }
                    | SelectItem::UnnamedExpr(Expr::Identifier(alias)) => alias.clone(),
                    SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts))
                        if let Some(last) = parts.last() =>
                    {
                        last.clone()
                    }
                    _ => Ident::new(format!("#{index}")),
                };
                *item = SelectItem::ExprWithAlias { expr: ast::null(), alias };
            }
            select.from.clear();
            select.selection = Some(has_one_row);
            select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match expr {
            Expr::InSubquery { expr: name, subquery, negated } if lists_search_path(subquery) => {
                let list = vec![ast::literal(quote_ident(self.0.session.database()))];
                *expr = Expr::InList { expr: name.clone(), list, negated: *negated };
            }
            Expr::Subquery(query) if matches!(&*query.body, SetExpr::Select(select) if finds_nothing(select) && !settle_aggregates(&mut select.clone())) => {
                *expr = ast::null()
            }
            _ if let Some(folded) = fold_parse_ident(expr) => *expr = folded,
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match expr {
            // Text is always compared by its bytes.
            Expr::Collate { expr: text, collation }
                if matches!(ast::builtin_name(collation), Some("default" | "c")) =>
            {
                *expr = mem::replace(text, ast::null())
            }
            Expr::BinaryOp { op, .. } if let Some(plain) = plain_operator(op) => *op = plain,
            Expr::Cast { expr: name, data_type, .. } if is_regclass(data_type) => {
                *expr =
                    ast::text_of(name).map_or_else(|| (**name).clone(), |name| self.0.oid_of(name));
            }
            Expr::Cast { expr: oid, data_type: DataType::Custom(kind, _), .. }
                if ast::builtin_name(kind) == Some("regtype") =>
            {
                *expr = functions::type_name(oid);
            }
            Expr::Function(function)
                if let Some(name) = ast::builtin_name(&function.name).map(str::to_owned) =>
            {
                match self.0.expand(&name, &ast::arguments(function).unwrap_or_default()) {
                    Ok(Some(expanded)) => *expr = expanded,
                    Ok(None) => function.name = Ident::new(name).into(),
                    Err(cause) => return ControlFlow::Break(cause),
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// Whether the `SELECT` gives a row for each row of a catalog that is always empty.
fn finds_nothing(select: &Select) -> bool {
    let is_empty = |factor: &TableFactor| matches!(factor, TableFactor::Table { name, .. } if ast::builtin_name(name).is_some_and(views::is_always_empty));
    select.from.iter().any(|joined| {
        use sqlparser::ast::JoinOperator::{FullOuter, Inner, Join, Right, RightOuter};
        let keeps_others = joined
            .joins
            .iter()
            .any(|join| matches!(join.join_operator, FullOuter(_) | Right(_) | RightOuter(_)));
        let inner =
            joined.joins.iter().filter(|join| matches!(join.join_operator, Join(_) | Inner(_)));
        !keeps_others && inner.map(|join| &join.relation).chain([&joined.relation]).any(is_empty)
    })
}

/// Replaces the aggregates of a `SELECT` with their results for no rows. Returns whether it has any, and no
/// `GROUP BY`, and so gives a row all the same.
fn settle_aggregates(select: &mut Select) -> bool {
    let mut settler = AggregateSettler::default();
    let _ = select.projection.visit(&mut settler);
    let _ = select.having.visit(&mut settler);
    settler.has_found
        && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
}

#[derive(Default)]
struct AggregateSettler {
    /// The aggregates of a subquery are its own.
    subquery_depth: usize,
    has_found: bool,
}

impl VisitorMut for AggregateSettler {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.subquery_depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.subquery_depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Function(call) = expr
            && self.subquery_depth == 0
            && call.over.is_none()
            && let Some(name) = ast::builtin_name(&call.name)
            && AGGREGATE_FUNCTIONS.iter().any(|known| known.name() == name)
        {
            *expr = if name == "count" { ast::number(0) } else { ast::null() };
            self.has_found = true;
        }
        ControlFlow::Continue(())
    }
}

/// Whether the query splits `search_path` into its schemas, as Grafana's do.
fn lists_search_path(query: &Query) -> bool {
    let SetExpr::Select(select) = &*query.body else { return false };
    select.from.iter().any(|joined| {
        joined.to_string().starts_with("string_to_array(current_setting('search_path')")
    })
}

/// Computes `array_length(parse_ident('a.b'), 1)` and `(parse_ident('a.b'))[1]`, since there are no arrays.
fn fold_parse_ident(expr: &Expr) -> Option<Expr> {
    fn parts(expr: &Expr) -> Option<Vec<String>> {
        match expr {
            Expr::Nested(inner) => parts(inner),
            Expr::Function(call) if ast::builtin_name(&call.name) == Some("parse_ident") => {
                functions::split_name(ast::text_of(ast::arguments(call)?.first()?)?)
            }
            _ => None,
        }
    }
    match expr {
        Expr::Function(call) if ast::builtin_name(&call.name) == Some("array_length") => {
            Some(ast::number(parts(ast::arguments(call)?.first()?)?.len()))
        }
        Expr::CompoundFieldAccess { root, access_chain }
            if let [AccessExpr::Subscript(Subscript::Index { index })] = &access_chain[..] =>
        {
            let index = index.to_string().parse::<usize>().ok()?.checked_sub(1)?;
            Some(parts(root)?.get(index).map_or_else(ast::null, ast::literal))
        }
        _ => None,
    }
}

/// `OPERATOR(pg_catalog.~)` and the like, without their schema.
fn plain_operator(operator: &BinaryOperator) -> Option<BinaryOperator> {
    let BinaryOperator::PGCustomBinaryOperator(parts) = operator else { return None };
    Some(match parts.last()?.as_str() {
        "~" => BinaryOperator::PGRegexMatch,
        "!~" => BinaryOperator::PGRegexNotMatch,
        "=" => BinaryOperator::Eq,
        _ => return None,
    })
}

fn is_regclass(kind: &DataType) -> bool {
    *kind == DataType::Regclass
        || matches!(kind, DataType::Custom(name, _) if ast::builtin_name(name) == Some("regclass"))
}
