//! Parses the operators that follow an arrow, like `-> (filter by n > 0)`.

use std::time::Duration;

use runnel_model::{Name, limits};
use winnow::{
    Parser,
    combinator::{alt, delimited, opt, peek, preceded},
};

use crate::{
    aggregate::aggregate,
    column::{by, columns, item},
    expression::expression,
    option::{
        Setter, boolean, duration, once, option, options, partitions, positive_duration, retention,
    },
    token::{
        Input, Parsed, choice, close_paren, expect, fail, keyword, list, located, symbol, unsigned,
    },
    tree::{Alert, Expr, Located, Operator, SortKey, Table},
};

#[derive(Default)]
struct TableOptions {
    retention: Option<Located<Duration>>,
    keeps_newest: Option<Located<bool>>,
    merge: Option<Located<bool>>,
    delete_when: Option<Located<Expr>>,
}

const TABLE_OPTIONS: &[(&str, Setter<TableOptions>)] = &[
    ("retention", |input, options| once(input, &mut options.retention, positive_duration)),
    ("keep", |input, options| {
        once(input, &mut options.keeps_newest, choice(&[("last", false), ("newest", true)]))
    }),
    ("merge", |input, options| once(input, &mut options.merge, boolean)),
    ("delete_when", |input, options| once(input, &mut options.delete_when, expression)),
];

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
        ("dedupe", dedupe),
        ("alert", alert),
        ("store", store),
        ("kafka", |input| {
            expect("\"out\"", keyword("out")).parse_next(input)?;
            store_stream(input)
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
        return store_stream(input);
    }
    let key = optional_key(input)?;
    let TableOptions { retention, keeps_newest, merge, delete_when } =
        options(input, TABLE_OPTIONS)?;
    Ok(Operator::StoreTable(Table {
        key,
        retention: retention.map(|option| option.value),
        keeps_newest: keeps_newest.is_some_and(|option| option.value),
        merges: merge.is_some_and(|option| option.value),
        delete_when: delete_when.map(|option| option.value),
    }))
}

fn dedupe(input: &mut Input<'_>) -> Parsed<Operator> {
    let within = expect("a time, like within = 10m", option("within", positive_duration));
    let (key, within) = (preceded(by, columns), within).parse_next(input)?;
    Ok(Operator::Dedupe { key, within })
}

fn alert(input: &mut Input<'_>) -> Parsed<Operator> {
    // A column may be named `silent` too, so the word counts only if it is the whole condition.
    let silent = (keyword("silent"), peek(alt((keyword("by"), keyword("for"), symbol(")")))));
    let condition = alt((silent.value(None), expression.map(Some)));
    let condition = preceded(expect("\"when\"", keyword("when")), condition).parse_next(input)?;
    let key = optional_key(input)?;
    let duration = match condition {
        Some(_) => opt(option("for", duration)).parse_next(input)?.unwrap_or_default(),
        None => {
            expect("a time, like for = 5m", option("for", positive_duration)).parse_next(input)?
        }
    };
    Ok(Operator::Alert(Alert { condition, key, duration }))
}

fn optional_key(input: &mut Input<'_>) -> Parsed<Vec<Located<Name>>> {
    Ok(opt(preceded(keyword("by"), columns)).parse_next(input)?.unwrap_or_default())
}

fn store_stream(input: &mut Input<'_>) -> Parsed<Operator> {
    Ok(Operator::StoreStream { retention: retention(input)? })
}

fn sort_key(input: &mut Input<'_>) -> Parsed<SortKey> {
    let direction = alt((keyword("asc").value(false), keyword("desc").value(true)));
    let (expr, is_descending) = (expression, opt(direction)).parse_next(input)?;
    Ok(SortKey { expr, is_descending: is_descending.unwrap_or(false) })
}
