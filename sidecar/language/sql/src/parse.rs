//! Parses one statement, and refuses it unless it only reads and is of bounded size.

use std::{collections::HashMap, ops::ControlFlow};

use runnel_model::{Invalid, OFFSET, invalid, limits};
use sqlparser::{
    ast::{Expr, Ident, ObjectName, Query, SetExpr, Statement, TableFactor, Visit, Visitor},
    dialect::PostgreSqlDialect,
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Token, TokenWithSpan, Tokenizer},
};

use crate::ast;

/// A `SELECT`, or the `EXPLAIN` of one.
#[derive(Debug)]
pub struct Select {
    pub(crate) statement: Statement,
    /// The highest `n` among its parameters `$n`.
    pub parameter_count: usize,
    /// Whether it has the name `offset`. If not, streams do not have that column.
    pub(crate) names_offset: bool,
}

impl Select {
    /// Each `?` is a parameter, as is each of `$1`, `$2` and so on.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let dialect = PostgreSqlDialect {};
        let mut tokens = Tokenizer::new(&dialect, text)
            .tokenize_with_location()
            .map_err(|cause| syntax_error(cause.into()))?;
        check_counts(&tokens)?;
        let marks = tokens.iter_mut().filter(|token| token.token == Token::Question);
        marks
            .zip(1..)
            .for_each(|(mark, number)| mark.token = Token::Placeholder(format!("${number}")));

        let mut parser = Parser::new(&dialect).with_tokens_with_locations(tokens);
        let statement = parser.parse_statement().map_err(syntax_error)?;
        parser.expect_token(&Token::EOF).map_err(syntax_error)?;
        let mut survey = Survey::default();
        if let ControlFlow::Break(refusal) = statement.visit(&mut survey) {
            return Err(refusal);
        }
        Ok(Self {
            statement,
            parameter_count: survey.parameter_count,
            names_offset: survey.names_offset,
        })
    }
}

fn syntax_error(cause: ParserError) -> Invalid {
    match cause {
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            invalid!("the SQL cannot be parsed: {message}")
        }
        ParserError::RecursionLimitExceeded => {
            invalid!("the SQL has too many levels of parentheses and subqueries")
        }
    }
}

/// The parser builds a chain of operators without recursion, but even dropping a deep tree recurses.
fn check_counts(tokens: &[TokenWithSpan]) -> Result<(), Invalid> {
    let tokens = tokens
        .iter()
        .map(|token| &token.token)
        .filter(|token| !matches!(token, Token::Whitespace(_)));
    let is_operand = |token: &&Token| match token {
        Token::Word(word) => {
            [Keyword::NoKeyword, Keyword::NULL, Keyword::TRUE, Keyword::FALSE, Keyword::AS]
                .contains(&word.keyword)
        }
        token => matches!(
            token,
            Token::Number(..)
                | Token::SingleQuotedString(_)
                | Token::Placeholder(_)
                | Token::Question
                | Token::Comma
                | Token::Period
                | Token::LParen
                | Token::RParen
        ),
    };
    within(tokens.clone().count(), limits::SQL_TOKENS, "words, values and symbols")?;
    within(
        tokens.filter(|token| !is_operand(token)).count(),
        limits::SQL_OPERATORS,
        "keywords and operators",
    )
}

fn within(count: usize, limit: usize, what: &str) -> Result<(), Invalid> {
    if count <= limit {
        Ok(())
    } else {
        Err(invalid!("the SQL is over the limit of {limit} {what}"))
    }
}

#[derive(Default)]
struct Survey {
    parameter_count: usize,
    names_offset: bool,
    depth: usize,
    relations: usize,
    cube_keys: usize,
    /// For each query that is being visited: the count of `relations` at its start.
    query_starts: Vec<usize>,
    /// The name that a `WITH` gives to the query at each address.
    with_names: HashMap<*const Query, String>,
    /// How many relations each of those names stands for.
    weights: HashMap<String, usize>,
}

impl Survey {
    fn add_relations(&mut self, count: usize) -> ControlFlow<Invalid> {
        self.relations += count;
        go_on_if(within(self.relations, limits::SQL_RELATIONS, "tables and subqueries"))
    }
}

fn go_on_if(check: Result<(), Invalid>) -> ControlFlow<Invalid> {
    check.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn read_only() -> ControlFlow<Invalid> {
    ControlFlow::Break(invalid!(
        "SQL can only read; write rows with `runnel write`, HTTP, Flight or Kafka"
    ))
}

impl Visitor for Survey {
    type Break = Invalid;

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<Invalid> {
        match statement {
            Statement::Query(_) | Statement::Explain { .. } => ControlFlow::Continue(()),
            _ => read_only(),
        }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Invalid> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.with_names
            .extend(named.map(|cte| (&raw const *cte.query, cte.alias.name.value.to_lowercase())));
        self.query_starts.push(self.relations);
        // A chain of `VALUES` has neither a table nor a `SELECT` to count.
        let mut body = &*query.body;
        while let SetExpr::SetOperation { left, .. } = body {
            self.add_relations(1)?;
            body = left;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<Invalid> {
        let weight = self.relations - self.query_starts.pop().unwrap_or(0);
        if let Some(name) = self.with_names.remove(&&raw const *query) {
            let known = self.weights.entry(name).or_default();
            *known = weight.max(*known);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &sqlparser::ast::Select) -> ControlFlow<Invalid> {
        match select.into {
            Some(_) => read_only(),
            None => self.add_relations(select.from.is_empty().into()),
        }
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<Invalid> {
        let weight = self.weights.get(&ast::parts(name).join(".").to_lowercase());
        self.add_relations(weight.map_or(1, |weight| *weight.max(&1)))
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Invalid> {
        match factor {
            // DataFusion would ignore it.
            TableFactor::Table { sample: Some(_), .. }
            | TableFactor::Derived { sample: Some(_), .. } => ControlFlow::Break(invalid!(
                "TABLESAMPLE is not supported; filter by random() < 0.01"
            )),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Invalid> {
        self.depth += 1;
        if let Expr::Cube(keys) = expr {
            // DataFusion lists all their combinations before it counts them.
            self.cube_keys += keys.len();
            go_on_if(within(self.cube_keys, limits::SQL_CUBE_KEYS, "keys in CUBE"))?;
        }
        self.parameter_count = self.parameter_count.max(ast::parameter_number(expr).unwrap_or(0));
        go_on_if(within(self.parameter_count, limits::SQL_PARAMETERS, "parameters"))?;
        go_on_if(within(self.depth, limits::SQL_DEPTH, "levels in an expression"))
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<Invalid> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_ident(&mut self, ident: &Ident) -> ControlFlow<Invalid> {
        self.names_offset |= ident.value.eq_ignore_ascii_case(OFFSET);
        ControlFlow::Continue(())
    }
}
