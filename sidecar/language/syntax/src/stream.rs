//! Parses the statements of the stream language: definitions, queries, `delete`, `list` and `show`.

use std::ops::Bound;

use winnow::{
    Parser,
    combinator::{alt, delimited, opt, preceded},
};

use crate::{
    expression::expression,
    head::head,
    operator::operators,
    token::{
        Input, Parsed, choice, close_paren, expect, keyword, list, located, stream_ref, string,
        symbol,
    },
    tree::{Definition, Expr, Keys, Listing, Query, Statement},
};

/// Any statement but a definition.
pub(crate) fn statement(input: &mut Input<'_>) -> Parsed<Statement> {
    let open = || expect("\"(\"", symbol("("));
    let name = || expect("a stream's name", stream_ref);
    alt((
        query.map(Statement::Query),
        delimited((keyword("delete"), open()), name(), close_paren).map(Statement::Delete),
        delimited((keyword("list"), open()), opt(located(string)), close_paren)
            .map(Listing::Names)
            .map(Statement::Show),
        delimited((keyword("show"), symbol("(")), name(), close_paren)
            .map(Listing::Details)
            .map(Statement::Show),
    ))
    .parse_next(input)
}

pub(crate) fn definition(input: &mut Input<'_>) -> Parsed<Definition> {
    let ((name, (), head, operators), text) =
        (stream_ref, symbol(":="), located(head), operators).with_taken().parse_next(input)?;
    Ok(Definition { name, head, operators, text: text.trim_end().to_owned() })
}

fn query(input: &mut Input<'_>) -> Parsed<Query> {
    let is_get =
        preceded(symbol("("), choice(&[("get", true), ("scan", false)])).parse_next(input)?;
    let keys = match is_get {
        true => list(expression).map(Keys::Prefix).parse_next(input)?,
        false => alt((keyword("all").value(Keys::All), range)).parse_next(input)?,
    };
    let from = expect("\"from\"", keyword("from"));
    let source =
        delimited(from, expect("a stream's name", stream_ref), close_paren).parse_next(input)?;
    Ok(Query { source, keys, operators: operators(input)? })
}

fn range(input: &mut Input<'_>) -> Parsed<Keys> {
    let start = bound(input, "start", true)?;
    expect("\"to\"; a scan is of \"all\" or of a range", keyword("to")).parse_next(input)?;
    Ok(Keys::Range(start, bound(input, "end", false)?))
}

/// Parses one end of a range. The keyword `unbounded` leaves that end open.
fn bound(
    input: &mut Input<'_>,
    unbounded: &'static str,
    includes_by_default: bool,
) -> Parsed<Bound<Vec<Expr>>> {
    let values =
        alt((keyword(unbounded).value(None), list(expression).map(Some))).parse_next(input)?;
    let stated =
        opt(alt((keyword("incl").value(true), keyword("excl").value(false)))).parse_next(input)?;
    Ok(match (values, stated.unwrap_or(includes_by_default)) {
        (None, _) => Bound::Unbounded,
        (Some(values), true) => Bound::Included(values),
        (Some(values), false) => Bound::Excluded(values),
    })
}
