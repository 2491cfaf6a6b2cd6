//! Parses the operators that follow an arrow, like `-> (filter by n > 0)`.

use runnel_model::limits;
use winnow::{
    Parser,
    combinator::{alt, delimited, opt, preceded},
};

use crate::{
    aggregate::aggregate,
    column::{by, columns, item},
    expression::expression,
    option::{partitions, retention},
    token::{
        Input, Parsed, choice, close_paren, expect, fail, keyword, list, located, symbol, unsigned,
    },
    tree::{Located, Operator, SortKey},
};

pub(crate) fn operators(input: &mut Input<'_>) -> Parsed<Vec<Located<Operator>>> {
    let mut operators = Vec::new();
    while opt(alt((symbol("->"), symbol("-->")))).parse_next(input)?.is_some() {
        let open = expect("an operator in parentheses", symbol("("));
        let operator = delimited(open, located(operator), close_paren).parse_next(input)?;
        if operators.len() == limits::NESTING {
            return fail(operator.at, format_args!("over {} operators in a row", limits::NESTING));
        }
        operators.push(operator);
    }
    Ok(operators)
}

fn operator(input: &mut Input<'_>) -> Parsed<Operator> {
    type Rest = fn(&mut Input<'_>) -> Parsed<Operator>;
    const OPERATORS: &[(&str, Rest)] = &[
        ("filter", filter),
        ("project", |input| list(item).map(Operator::Project).parse_next(input)),
        ("partition", partition),
        ("aggregate", aggregate),
        ("store", store),
        ("kafka", |input| {
            expect("\"out\"", keyword("out")).parse_next(input)?;
            store_stream(input, true)
        }),
        ("backfill", |_| Ok(Operator::Backfill)),
        ("sort", |input| preceded(by, list(sort_key)).map(Operator::Sort).parse_next(input)),
        ("limit", |input| expect("a count", unsigned).map(Operator::Limit).parse_next(input)),
    ];
    choice(OPERATORS).parse_next(input)?(input)
}

/// A doubled `by` is accepted, because published examples of the language have one.
fn filter(input: &mut Input<'_>) -> Parsed<Operator> {
    preceded((by, opt(keyword("by"))), expression).map(Operator::Filter).parse_next(input)
}

fn partition(input: &mut Input<'_>) -> Parsed<Operator> {
    let key =
        preceded(by, alt((keyword("const").map(|()| Vec::new()), columns))).parse_next(input)?;
    Ok(Operator::Partition { key, count: partitions(input)? })
}

fn store(input: &mut Input<'_>) -> Parsed<Operator> {
    if choice(&[("stream", true), ("table", false)]).parse_next(input)? {
        return store_stream(input, false);
    }
    let key = opt(preceded(keyword("by"), columns)).parse_next(input)?.unwrap_or_default();
    Ok(Operator::StoreTable { key, retention: retention(input)? })
}

fn store_stream(input: &mut Input<'_>, serves_kafka: bool) -> Parsed<Operator> {
    Ok(Operator::StoreStream { serves_kafka, retention: retention(input)? })
}

fn sort_key(input: &mut Input<'_>) -> Parsed<SortKey> {
    let direction = alt((keyword("asc").value(false), keyword("desc").value(true)));
    let (expr, is_descending) = (expression, opt(direction)).parse_next(input)?;
    Ok(SortKey { expr, is_descending: is_descending.unwrap_or(false) })
}
