//! From text to syntax trees. Nothing here knows which streams or columns exist.

mod aggregate;
mod expression;
mod head;
mod operator;
mod option;
mod sql;
mod stream;
mod token;
mod tree;

use runnel_model::limits;
pub use sql::create_topic_statement;
use token::{Input, OPEN_QUOTE, Parsed, expect, space, symbol};
pub use tree::*;
use winnow::{
    Parser,
    combinator::{alt, opt},
    error::ErrMode,
};

use crate::Diagnostic;

/// Reads statements, which may stand next to each other or be joined by `;`.
pub fn parse(text: &str) -> Result<Vec<Statement>, Diagnostic> {
    all(text, "a statement", alt((stream::statement, sql::statement)))
}

/// Whether `text` ends with a `;` that is not inside quotes, so that a prompt can stop reading.
pub fn is_terminated(text: &str) -> bool {
    text.trim_end().ends_with(';') && !parse(text).is_err_and(|fault| fault.message == OPEN_QUOTE)
}

/// Reads a pipeline, which holds definitions only.
pub fn parse_definitions(text: &str) -> Result<Vec<Definition>, Diagnostic> {
    all(text, "a definition, like name := parent -> (store stream)", stream::definition)
}

fn all<'a, T>(
    text: &'a str,
    what: &'static str,
    item: impl Parser<Input<'a>, T, ErrMode<Diagnostic>>,
) -> Result<Vec<T>, Diagnostic> {
    if text.len() > limits::STATEMENT_BYTES {
        return Err(Diagnostic::new(0, "the text is over the limit of 1 MiB"));
    }
    let mut item = expect(what, item);
    let mut items = |input: &mut Input<'a>| -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        (opt('\u{feff}'), space).parse_next(input)?;
        while !input.is_empty() {
            if opt(symbol(";")).parse_next(input)?.is_none() {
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
