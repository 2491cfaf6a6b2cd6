//! Parses expressions by precedence climbing.

use runnel_model::limits;
use winnow::{
    Parser,
    ascii::digit1,
    combinator::{alt, not, opt, peek, terminated},
    stream::Location,
    token::one_of,
};

use crate::{
    token::{
        Input, Parsed, checked, close_paren, expect, fail, identifier, is_word, keyword, list,
        located, space, string, symbol,
    },
    tree::{
        BinaryOperator::{self, *},
        Expr, Literal, Located, Term,
    },
};

/// The binary operators by level, from the lowest precedence to the highest. Within a level, a
/// symbol must come before any that is a prefix of it, as `<=` does before `<`.
const PRECEDENCE: [&[(&str, BinaryOperator)]; 5] = [
    &[("||", Or), ("or", Or)],
    &[("&&", And), ("and", And)],
    &[
        ("==", Equal),
        ("=", Equal),
        ("!=", NotEqual),
        ("<>", NotEqual),
        ("<=", LessOrEqual),
        ("<", Less),
        (">=", GreaterOrEqual),
        (">", Greater),
    ],
    &[("+", Add), ("-", Subtract)],
    &[("*", Multiply), ("/", Divide), ("%", Remainder)],
];

/// As in SQL, `not` applies to a whole comparison.
const NOT_LEVEL: usize = 2;

pub(crate) fn expression(input: &mut Input<'_>) -> Parsed<Expr> {
    chain(input, 0, 0)
}

/// Parses operands joined by the operators of one precedence `level`. `depth` is the nesting so
/// far, which is limited so that no statement can overflow the stack.
fn chain(input: &mut Input<'_>, level: usize, depth: usize) -> Parsed<Expr> {
    let Some(operators) = PRECEDENCE.get(level) else { return operand(input, depth) };
    let at = input.current_token_start();
    if level == NOT_LEVEL && opt(not_operator).parse_next(input)?.is_some() {
        check_depth(at, depth)?;
        return Ok(Located { at, value: Term::Not(Box::new(chain(input, level, depth + 1)?)) });
    }
    let first = chain(input, level + 1, depth)?;
    let mut rest = Vec::new();
    while let Some(operator) = operator(input, operators)? {
        rest.push((operator, chain(input, level + 1, depth)?));
    }
    if rest.is_empty() {
        return Ok(first);
    }
    Ok(Located { at: first.at, value: Term::Chain(Box::new(first), rest) })
}

/// The word `not`, unless what follows shows that it is the name of a column.
fn not_operator(input: &mut Input<'_>) -> Parsed<()> {
    let after_column = alt(["and", "or", "as", "asc", "desc", "by", "for", "within"].map(keyword));
    let operand = alt((one_of((is_word, ['(', '`', '"', '\''])).void(), ('!', not('=')).void()));
    (keyword("not"), not(after_column), peek(operand)).void().parse_next(input)
}

fn check_depth(at: usize, depth: usize) -> Parsed<()> {
    match depth > limits::NESTING {
        true => fail(at, format_args!("this is nested past the limit of {}", limits::NESTING)),
        false => Ok(()),
    }
}

fn operator(
    input: &mut Input<'_>,
    operators: &[(&'static str, BinaryOperator)],
) -> Parsed<Option<Located<BinaryOperator>>> {
    let at = input.current_token_start();
    for &(text, value) in operators {
        let found = match text.starts_with(is_word) {
            true => opt(keyword(text)).parse_next(input)?,
            false => opt(symbol(text)).parse_next(input)?,
        };
        if found.is_some() {
            return Ok(Some(Located { at, value }));
        }
    }
    Ok(None)
}

fn operand(input: &mut Input<'_>, depth: usize) -> Parsed<Expr> {
    let at = input.current_token_start();
    check_depth(at, depth)?;
    let value = if let Some(literal) = literal(input)? {
        Term::Literal(literal)
    } else if accept(input, "!")? {
        Term::Not(Box::new(operand(input, depth + 1)?))
    } else if accept(input, "-")? {
        Term::Negate(Box::new(operand(input, depth + 1)?))
    } else if accept(input, "(")? {
        let inner = chain(input, 0, depth + 1)?;
        return close_paren(input).map(|()| inner);
    } else {
        column_or_call(input, depth)?
    };
    Ok(Located { at, value })
}

fn column_or_call(input: &mut Input<'_>, depth: usize) -> Parsed<Term> {
    let name = expect("an expression", checked(identifier)).parse_next(input)?;
    if !accept(input, "(")? {
        return Ok(Term::Column(name));
    }
    if accept(input, ")")? {
        return Ok(Term::Call(name, Vec::new()));
    }
    let arguments = list(|input: &mut Input<'_>| chain(input, 0, depth + 1)).parse_next(input)?;
    close_paren(input).map(|()| Term::Call(name, arguments))
}

/// Consumes the symbol if it is next, and returns whether it was.
fn accept(input: &mut Input<'_>, text: &'static str) -> Parsed<bool> {
    Ok(opt(symbol(text)).parse_next(input)?.is_some())
}

fn literal(input: &mut Input<'_>) -> Parsed<Option<Literal>> {
    opt(alt((
        number,
        string.map(Literal::String),
        keyword("true").value(Literal::Boolean(true)),
        keyword("false").value(Literal::Boolean(false)),
        keyword("null").value(Literal::Null),
    )))
    .parse_next(input)
}

/// Parses a number with its sign. The sign cannot be left to the `-` operator, because `i64::MIN`
/// has no positive counterpart.
fn number(input: &mut Input<'_>) -> Parsed<Literal> {
    let exponent = (one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1);
    let digits = (opt('-'), digit1, opt(('.', digit1)), opt(exponent)).take();
    let end = expect("a space after the number", (not(one_of(is_word)), space));
    let Located { at, value: (digits, suffix) } =
        terminated(located((digits, opt('f'))), end).parse_next(input)?;
    let literal = match suffix.is_some() || digits.contains(['.', 'e', 'E']) {
        true => digits.parse().ok().filter(|float: &f64| float.is_finite()).map(Literal::Float),
        false => digits.parse().ok().map(Literal::Integer),
    };
    literal.map_or_else(|| fail(at, "this number is too large"), Ok)
}
