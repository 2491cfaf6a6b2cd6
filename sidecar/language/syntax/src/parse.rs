//! The entry points, which parse a whole text.

use runnel_model::limits;
use winnow::{
    Parser,
    combinator::{alt, eof, opt, separated, terminated},
    error::ErrMode,
};

use crate::{
    diagnostic::Diagnostic,
    expression::expression,
    select::{comment, select, until_semicolon},
    sql, stream,
    token::{Input, OPEN_QUOTE, Parsed, expect, space, symbol},
    tree::{Definition, Expr, Statement},
};

/// Parses a sequence of statements. A `;` between them is optional.
pub fn parse(text: &str) -> Result<Vec<Statement>, Diagnostic> {
    parse_all(
        text,
        "a statement",
        alt((
            stream::definition.map(Statement::Define),
            select.map(Statement::Select),
            stream::statement,
            sql::statement,
        )),
    )
}

/// Splits a text at each `;` by the rules of SQL. `None` if a quote is never closed.
pub fn split(text: &str) -> Option<Vec<&str>> {
    separated(1.., until_semicolon, ';').parse(Input::new(text)).ok()
}

/// Whether `text` ends with a `;` that is not inside quotes, so that a prompt can stop reading.
pub fn is_terminated(text: &str) -> bool {
    text.trim_end().ends_with(';') && !parse(text).is_err_and(|error| error.message == OPEN_QUOTE)
}

/// Parses the text of a pipeline, which may hold only definitions.
pub fn parse_definitions(text: &str) -> Result<Vec<Definition>, Diagnostic> {
    parse_all(text, "a definition, like name := parent -> (store stream)", stream::definition)
}

/// Parses a text that is one expression, such as a topic's filter.
pub fn parse_expression(text: &str) -> Result<Expr, Diagnostic> {
    let whole = terminated(expression, expect("an operator, or the end of the expression", eof));
    let parsed = parse_all(text, "an expression", whole)?.pop();
    parsed.ok_or_else(|| Diagnostic::new(text.len(), "expected an expression"))
}

fn parse_all<'a, T>(
    text: &'a str,
    what: &'static str,
    item: impl Parser<Input<'a>, T, ErrMode<Diagnostic>>,
) -> Result<Vec<T>, Diagnostic> {
    if text.len() > limits::STATEMENT_BYTES {
        return Err(Diagnostic::new(
            0,
            format_args!("the text is over the limit of {}", limits::size(limits::STATEMENT_BYTES)),
        ));
    }
    let mut item = expect(what, item);
    let mut items = |input: &mut Input<'a>| -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        (opt('\u{feff}'), space).parse_next(input)?;
        while !input.is_empty() {
            if opt(alt((symbol(";"), (comment, space).void()))).parse_next(input)?.is_none() {
                items.push(item.parse_next(input)?);
            }
        }
        Ok(items)
    };
    items(&mut Input::new(text)).map_err(|error| match error {
        ErrMode::Backtrack(diagnostic) | ErrMode::Cut(diagnostic) => diagnostic,
        ErrMode::Incomplete(_) => Diagnostic::new(text.len(), "the text ends too soon"),
    })
}
