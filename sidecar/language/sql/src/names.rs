//! Rewrites the names in a statement: they ignore case, `time` stands for `event_time`, and the result's
//! columns are named as they were written.

use std::{
    collections::{HashMap, HashSet},
    mem,
    ops::ControlFlow,
};

use itertools::Itertools;
use runnel_model::EVENT_TIME;
use sqlparser::{
    ast::{
        Expr, GroupByExpr, Ident, Join, ObjectName, OrderByKind, Query, Select, SelectItem,
        SelectItemQualifiedWildcardKind, SetExpr, Statement, TableAlias, TableFactor, VisitMut,
        VisitorMut,
    },
    tokenizer::Span,
};

use crate::ast;

pub(crate) const TIME: &str = "time";

/// The names to show for the result's columns, by the names that they have in the plan.
pub(crate) type ShownNames = HashMap<String, String>;

pub(crate) fn rewrite(statement: &mut Statement) -> ShownNames {
    let shown = match statement {
        Statement::Query(query) => {
            resolve_function_names(query);
            name_results(&mut query.body)
        }
        _ => ShownNames::new(),
    };
    let _ = statement.visit(&mut LowerCase);
    shown
}

/// Replaces `time` wherever it stands for `event_time`.
pub(crate) fn resolve_time(statement: &mut Statement) {
    let _ = statement.visit(&mut TimeColumn::default());
}

/// In PostgreSQL a call's result has its function's name, so `ORDER BY count` sorts by `count(*)`.
fn resolve_function_names(query: &mut Query) {
    let SetExpr::Select(select) = &*query.body else { return };
    let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind)
    else {
        return;
    };
    let name_of = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
        SelectItem::UnnamedExpr(Expr::Function(call)) => {
            ast::builtin_name(&call.name).map(Into::into)
        }
        SelectItem::UnnamedExpr(expr) => column_of(expr).map(|(_, column)| column.value.clone()),
        _ => None,
    };
    for key in keys {
        let Expr::Identifier(wanted) = &key.expr else { continue };
        let is_named = |item: &&SelectItem| {
            name_of(item).is_some_and(|name| name.eq_ignore_ascii_case(&wanted.value))
        };
        if let Ok(SelectItem::UnnamedExpr(call @ Expr::Function(_))) =
            select.projection.iter().filter(is_named).exactly_one()
        {
            key.expr = call.clone();
        }
    }
}

/// DataFusion would name an expression after its plan, and refuses two columns of one name.
fn name_results(body: &mut SetExpr) -> ShownNames {
    let select = match body {
        SetExpr::Select(select) => select,
        SetExpr::Query(query) => return name_results(&mut query.body),
        SetExpr::SetOperation { left, .. } => return name_results(left),
        _ => return ShownNames::new(),
    };
    let mut shown = ShownNames::new();
    let mut taken = HashSet::new();
    for (index, item) in select.projection.iter_mut().enumerate() {
        let (expr, name, is_named) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, spelling(alias), true),
            SelectItem::UnnamedExpr(expr) => {
                match column_of(expr).map(|(_, column)| spelling(column)) {
                    Some(name) => (expr, name, true),
                    None => {
                        let text = expr.to_string();
                        (expr, text, false)
                    }
                }
            }
            _ => continue,
        };
        if is_named && taken.insert(name.to_lowercase()) {
            shown.insert(name.to_lowercase(), name);
        } else {
            let alias = format!("#{index}");
            let expr = mem::replace(expr, ast::null());
            *item = SelectItem::ExprWithAlias { expr, alias: Ident::new(&alias) };
            shown.insert(alias, name);
        }
    }
    shown
}

/// As in PostgreSQL, a name is shown in lower case unless it was quoted.
fn spelling(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_lowercase() }
}

/// The table and the name, if the expression is only a column.
fn column_of(expr: &Expr) -> Option<(Option<&str>, &Ident)> {
    match expr {
        Expr::Identifier(column) => Some((None, column)),
        Expr::CompoundIdentifier(parts) if let [.., table, column] = &parts[..] => {
            Some((Some(&table.value), column))
        }
        _ => None,
    }
}

fn is_time(expr: &Expr) -> bool {
    column_of(expr).is_some_and(|(_, column)| column.value == TIME)
}

struct LowerCase;

impl VisitorMut for LowerCase {
    type Break = ();

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<()> {
        ident.value = ident.value.to_lowercase();
        ControlFlow::Continue(())
    }
}

/// The relations of one `FROM`, each with whether it has a column named `time`.
type Scope = Vec<(Option<String>, bool)>;

/// No stream has a column `time`, but a subquery may have one, and a result may be given that name.
#[derive(Default)]
struct TimeColumn {
    /// The scope of each query or `SELECT` that is being visited.
    scopes: Vec<Scope>,
    /// For each name that a `WITH` gives, whether its query has such a column.
    named_queries: HashMap<String, bool>,
    /// Where `time` is a whole key of `GROUP BY` or `ORDER BY`, and names a result.
    results: HashSet<Span>,
}

impl TimeColumn {
    fn scope_of(&self, select: &Select) -> Scope {
        let relation = |factor: &TableFactor| {
            let (name, alias, has_time) = match factor {
                TableFactor::Table { name, alias, .. } => {
                    let parts = ast::parts(name);
                    let has_time = self.named_queries.get(&parts.join(".")) == Some(&true);
                    (parts.last().map(ToString::to_string), alias, has_time)
                }
                TableFactor::Derived { subquery, alias, .. } => {
                    (None, alias, self.gives_time(&subquery.body))
                }
                _ => (None, &None, false),
            };
            let name = alias.as_ref().map(|alias| alias.name.value.clone()).or(name);
            (name, alias.as_ref().and_then(renames_to_time).unwrap_or(has_time))
        };
        ast::factors(select).into_iter().map(relation).collect()
    }

    fn gives_time(&self, body: &SetExpr) -> bool {
        let select = match body {
            SetExpr::Select(select) => select,
            SetExpr::Query(query) => return self.gives_time(&query.body),
            SetExpr::SetOperation { left, .. } => return self.gives_time(left),
            _ => return false,
        };
        let scope = self.scope_of(select);
        select.projection.iter().any(|item| match item {
            SelectItem::UnnamedExpr(expr) => is_time(expr),
            SelectItem::ExprWithAlias { alias, .. } => alias.value == TIME,
            SelectItem::Wildcard(_) => has_time(&scope, None) == Some(true),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(table),
                _,
            ) => has_time(&scope, ast::parts(table).pop()) == Some(true),
            _ => false,
        })
    }

    fn note_results<'a>(&mut self, keys: impl Iterator<Item = &'a Expr>) {
        self.results.extend(keys.filter_map(|key| match key {
            Expr::Identifier(name) if name.value == TIME => Some(name.span),
            _ => None,
        }));
    }
}

/// The columns in a join's `USING`.
fn shared_columns(join: &mut Join) -> &mut [ObjectName] {
    use sqlparser::ast::{JoinConstraint::Using, JoinOperator::*};
    match &mut join.join_operator {
        Join(Using(names))
        | Inner(Using(names))
        | Left(Using(names))
        | LeftOuter(Using(names))
        | Right(Using(names))
        | RightOuter(Using(names))
        | FullOuter(Using(names)) => names,
        _ => &mut [],
    }
}

/// `None` if the alias renames no columns.
fn renames_to_time(alias: &TableAlias) -> Option<bool> {
    (!alias.columns.is_empty())
        .then(|| alias.columns.iter().any(|column| column.name.value == TIME))
}

/// Whether `table`, or any relation if none is given, has a column `time`. `None` if the scope has no
/// such relation.
fn has_time(scope: &Scope, table: Option<&str>) -> Option<bool> {
    let relations = scope.iter().filter(|(name, _)| table.is_none() || name.as_deref() == table);
    relations.map(|(_, has_time)| *has_time).max()
}

impl VisitorMut for TimeColumn {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let has_time =
                renames_to_time(&cte.alias).unwrap_or_else(|| self.gives_time(&cte.query.body));
            self.named_queries.insert(cte.alias.name.value.clone(), has_time);
        }
        let gives_time = self.gives_time(&query.body);
        if let Some(OrderByKind::Expressions(keys)) =
            query.order_by.as_ref().map(|order| &order.kind)
            && gives_time
        {
            self.note_results(keys.iter().map(|key| &key.expr));
        }
        // This is for `ORDER BY`, which is visited after its `SELECT`.
        self.scopes.push(match &*query.body {
            SetExpr::Select(select) => self.scope_of(select),
            _ => vec![(None, gives_time)],
        });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let scope = self.scope_of(select);
        if has_time(&scope, None) == Some(false) {
            let keys = select
                .from
                .iter_mut()
                .flat_map(|joined| &mut joined.joins)
                .flat_map(shared_columns);
            keys.filter(|key| ast::parts(key) == [TIME])
                .for_each(|key| *key = Ident::new(EVENT_TIME).into());
        }
        self.scopes.push(scope);
        let names_time = |item: &SelectItem| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value == TIME);
        if let GroupByExpr::Expressions(keys, _) = &select.group_by
            && select.projection.iter().any(names_time)
        {
            self.note_results(keys.iter());
        }
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && is_time(expr)
            {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::new(TIME) };
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<()> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let is_event_time = column_of(expr).is_some_and(|(table, column)| {
            let is_own = self.scopes.iter().rev().find_map(|scope| has_time(scope, table));
            column.value == TIME && is_own != Some(true) && !self.results.contains(&column.span)
        });
        match expr {
            Expr::Identifier(column) if is_event_time => column.value = EVENT_TIME.into(),
            Expr::CompoundIdentifier(parts) if is_event_time => {
                if let Some(column) = parts.last_mut() {
                    column.value = EVENT_TIME.into();
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
