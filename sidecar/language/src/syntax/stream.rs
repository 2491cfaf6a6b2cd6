//! Definitions and queries.

use runnel_model::{Name, limits};
use winnow::{
    Parser,
    combinator::{alt, delimited, opt, peek, preceded, terminated},
};

use super::{
    Aggregate, AggregateFunction, Definition, Item, Located, Operator, Query, StreamRef,
    expression::{close, expression},
    token::{
        Input, Parsed, checked, choice, expect, fail, identifier, keyword, list, located,
        stream_ref, symbol, unsigned,
    },
};

pub(super) fn definition(input: &mut Input<'_>) -> Parsed<Definition> {
    let parent = expect("the name of the stream to read", stream_ref);
    let ((name, (), parent, operators), text) =
        (stream_ref, symbol(":="), parent, operators).with_taken().parse_next(input)?;
    Ok(Definition { name, parent, operators, text: text.trim_end().to_owned() })
}

pub(super) fn delete(input: &mut Input<'_>) -> Parsed<StreamRef> {
    let open = (keyword("delete"), expect("\"(\"", symbol("(")));
    delimited(open, expect("a stream's name", stream_ref), close).parse_next(input)
}

pub(super) fn query(input: &mut Input<'_>) -> Parsed<Query> {
    let is_get =
        preceded(symbol("("), choice(&[("get", true), ("scan", false)])).parse_next(input)?;
    let key = match is_get {
        true => list(expression).parse_next(input)?,
        false => expect("\"all\"", keyword("all")).map(|()| Vec::new()).parse_next(input)?,
    };
    let from = expect("\"from\"", keyword("from"));
    let source = delimited(from, expect("a stream's name", stream_ref), close).parse_next(input)?;
    Ok(Query { source, key, operators: operators(input)? })
}

fn operators(input: &mut Input<'_>) -> Parsed<Vec<Located<Operator>>> {
    let mut operators = Vec::new();
    while opt(alt((symbol("->"), symbol("-->")))).parse_next(input)?.is_some() {
        let open = expect("an operator in parentheses", symbol("("));
        let operator = delimited(open, located(operator), close).parse_next(input)?;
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
        ("limit", |input| expect("a count", unsigned).map(Operator::Limit).parse_next(input)),
    ];
    choice(OPERATORS).parse_next(input)?(input)
}

fn by(input: &mut Input<'_>) -> Parsed<()> {
    expect("\"by\"", keyword("by")).parse_next(input)
}

/// A doubled `by` is accepted, because published examples of the language have one.
fn filter(input: &mut Input<'_>) -> Parsed<Operator> {
    preceded((by, opt(keyword("by"))), expression).map(Operator::Filter).parse_next(input)
}

fn partition(input: &mut Input<'_>) -> Parsed<Operator> {
    let key =
        preceded(by, alt((keyword("const").map(|()| Vec::new()), columns))).parse_next(input)?;
    (expect("\"partitions\"", keyword("partitions")), opt(symbol("="))).parse_next(input)?;
    let count = expect("a count", located(unsigned)).parse_next(input)?;
    Ok(Operator::Partition { key, count })
}

fn store(input: &mut Input<'_>) -> Parsed<Operator> {
    if choice(&[("stream", true), ("table", false)]).parse_next(input)? {
        return Ok(Operator::StoreStream);
    }
    let key = opt(preceded(keyword("by"), columns)).parse_next(input)?;
    Ok(Operator::StoreTable { key: key.unwrap_or_default() })
}

fn aggregate(input: &mut Input<'_>) -> Parsed<Operator> {
    let aggregates = list(aggregate_call).parse_next(input)?;
    let keys = opt(preceded(keyword("by"), list(item))).parse_next(input)?;
    Ok(Operator::Aggregate { aggregates, keys: keys.unwrap_or_default() })
}

fn aggregate_call(input: &mut Input<'_>) -> Parsed<Aggregate> {
    use AggregateFunction::*;
    let function =
        choice(&[("count", Count), ("sum", Sum), ("min", Min), ("max", Max), ("avg", Avg)]);
    let star = terminated(symbol("*"), peek(')')).map(|()| None);
    let argument =
        delimited(expect("\"(\"", symbol("(")), alt((star, expression.map(Some))), close);
    let ((Located { at, value: function }, argument), text) =
        (located(function), argument).with_taken().parse_next(input)?;
    Ok(Aggregate { at, function, argument, alias: alias(input)?, text: compact(text) })
}

fn item(input: &mut Input<'_>) -> Parsed<Item> {
    let (expr, text) = expression.with_taken().parse_next(input)?;
    Ok(Item { expr, alias: alias(input)?, text: compact(text) })
}

fn alias(input: &mut Input<'_>) -> Parsed<Option<Name>> {
    opt(preceded(keyword("as"), expect("a name", checked(identifier)))).parse_next(input)
}

fn columns(input: &mut Input<'_>) -> Parsed<Vec<Located<Name>>> {
    list(expect("a column", located(checked(identifier)))).parse_next(input)
}

/// Drops the spaces and comments that are outside quotes.
fn compact(text: &str) -> String {
    let mut closer = None;
    let is_significant = |&c: &char| match (closer, c) {
        (Some(end), _) => {
            closer = closer.filter(|_| c != end);
            end != '\n'
        }
        (None, '#') => {
            closer = Some('\n');
            false
        }
        (None, _) => {
            closer = Some(c).filter(|c| matches!(c, '"' | '\'' | '`'));
            !c.is_whitespace()
        }
    };
    text.chars().filter(is_significant).collect()
}
