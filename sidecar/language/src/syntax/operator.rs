//! The operators that follow an arrow.

use runnel_model::{Name, limits};
use winnow::{
    Parser,
    combinator::{alt, delimited, opt, preceded},
};

use super::{
    Item, Located, Operator, SortKey,
    aggregate::aggregate,
    expression::{close, expression},
    option::{partitions, retention},
    token::{
        Input, Parsed, checked, choice, expect, fail, identifier, keyword, list, located, symbol,
        unsigned,
    },
};

pub(super) fn operators(input: &mut Input<'_>) -> Parsed<Vec<Located<Operator>>> {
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

pub(super) fn by(input: &mut Input<'_>) -> Parsed<()> {
    expect("\"by\"", keyword("by")).parse_next(input)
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

pub(super) fn item(input: &mut Input<'_>) -> Parsed<Item> {
    let (expr, text) = expression.with_taken().parse_next(input)?;
    Ok(Item { expr, alias: alias(input)?, text: compact(text) })
}

pub(super) fn alias(input: &mut Input<'_>) -> Parsed<Option<Name>> {
    opt(preceded(keyword("as"), expect("a name", checked(identifier)))).parse_next(input)
}

fn columns(input: &mut Input<'_>) -> Parsed<Vec<Located<Name>>> {
    list(column).parse_next(input)
}

pub(super) fn column(input: &mut Input<'_>) -> Parsed<Located<Name>> {
    expect("a column", located(checked(identifier))).parse_next(input)
}

/// Drops the spaces, comments and capitals that are outside quotes.
pub(super) fn compact(text: &str) -> String {
    let (mut closer, mut is_escaped) = (None, false);
    let significant = |c: char| match (closer, c) {
        (Some('"' | '\''), _) if is_escaped || c == '\\' => {
            is_escaped = !is_escaped;
            Some(c)
        }
        (Some(end), _) => {
            closer = closer.filter(|_| c != end);
            (end != '\n').then_some(c)
        }
        (None, '#') => {
            closer = Some('\n');
            None
        }
        (None, _) => {
            closer = Some(c).filter(|c| matches!(c, '"' | '\'' | '`'));
            (!c.is_whitespace()).then(|| c.to_ascii_lowercase())
        }
    };
    text.chars().filter_map(significant).collect()
}

#[cfg(test)]
mod tests {
    use super::compact;

    #[test]
    fn compacting_changes_nothing_inside_quotes() {
        for quoted in [r#""a\"B c""#, r"'a\'# B'", r#""A\\""#, r#""A"" B""#, r"`A \`"] {
            assert_eq!(compact(&format!("F( {quoted} , X) # 'Y")), format!("f({quoted},x)"));
        }
    }
}
