//! Parses words and symbols. Each parser also consumes the white space after its token, so the
//! input is always at the start of a token, and an error's offset points at one.

use std::str::FromStr;

use runnel_model::{Invalid, did_you_mean};
use winnow::{
    LocatingSlice, ModalResult, Parser,
    ascii::{Caseless, digit1},
    combinator::{alt, cut_err, not, opt, preceded, repeat, separated, terminated},
    error::{ErrMode, ParserError},
    stream::Location,
    token::{any, none_of, one_of, take_till, take_while},
};

use crate::{
    diagnostic::Diagnostic,
    tree::{Located, StreamRef},
};

pub(crate) const OPEN_QUOTE: &str = "this quote is never closed";

pub(crate) type Input<'a> = LocatingSlice<&'a str>;
pub(crate) type Parsed<T> = ModalResult<T, Diagnostic>;

/// Shorthand for a parser of `T` with this crate's input and error types.
pub(crate) trait Rule<'a, T>: Parser<Input<'a>, T, ErrMode<Diagnostic>> {}
impl<'a, T, P: Parser<Input<'a>, T, ErrMode<Diagnostic>>> Rule<'a, T> for P {}

/// A mismatch has no message until an `expect` gives it one.
impl ParserError<Input<'_>> for Diagnostic {
    type Inner = Self;

    fn from_input(input: &Input<'_>) -> Self {
        Self { at: input.current_token_start(), message: String::new() }
    }

    fn into_inner(self) -> Result<Self, Self> {
        Ok(self)
    }
}

/// Fails without backtracking, so that no other alternative is tried.
pub(crate) fn fail<T>(at: usize, message: impl std::fmt::Display) -> Parsed<T> {
    Err(ErrMode::Cut(Diagnostic::new(at, message)))
}

/// Turns a mismatch of `rule` into the error "expected `what`", without backtracking.
pub(crate) fn expect<'a, T>(what: &'static str, mut rule: impl Rule<'a, T>) -> impl Rule<'a, T> {
    move |input: &mut Input<'a>| {
        let at = input.current_token_start();
        match rule.parse_next(input) {
            Err(ErrMode::Backtrack(_)) => fail(at, format_args!("expected {what}")),
            result => result,
        }
    }
}

pub(crate) fn located<'a, T>(rule: impl Rule<'a, T>) -> impl Rule<'a, Located<T>> {
    rule.with_span().map(|(value, span)| Located { at: span.start, value })
}

pub(crate) fn list<'a, T>(rule: impl Rule<'a, T>) -> impl Rule<'a, Vec<T>> {
    separated(1.., rule, symbol(","))
}

pub(crate) fn space(input: &mut Input<'_>) -> Parsed<()> {
    let comment = ('#', take_till(0.., '\n')).void();
    repeat(0.., alt((take_while(1.., char::is_whitespace).void(), comment))).parse_next(input)
}

pub(crate) fn symbol<'a>(text: &'static str) -> impl Rule<'a, ()> {
    (text, space).void()
}

pub(crate) fn keyword<'a>(text: &'static str) -> impl Rule<'a, ()> {
    (Caseless(text), not(one_of(is_word)), space).void()
}

/// Parses one of a fixed set of words. Any other word fails without backtracking, and the error
/// suggests the closest choice.
pub(crate) fn choice<'a, T: Copy>(choices: &'static [(&'static str, T)]) -> impl Rule<'a, T> {
    move |input: &mut Input<'a>| {
        let Located { at, value: word } = located(take_while(0.., is_word)).parse_next(input)?;
        space(input)?;
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
            Some((_, value)) => Ok(*value),
            None => {
                let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
                let hint = did_you_mean(word, &names);
                fail(at, format_args!("expected one of {}{hint}", names.join(", ")))
            }
        }
    }
}

pub(crate) fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub(crate) fn unsigned(input: &mut Input<'_>) -> Parsed<u64> {
    terminated(digit1.parse_to(), space).parse_next(input)
}

/// Parses text between two `quote`s. A doubled `quote` inside it stands for one.
pub(crate) fn quoted<'a>(quote: char) -> impl Rule<'a, String> {
    enclosed(quote, alt(((quote, quote).value(quote), none_of(quote))))
}

/// Parses a string literal of an expression, which may also hold `\n`, `\t`, `\\` and an escaped
/// quote.
pub(crate) fn string(input: &mut Input<'_>) -> Parsed<String> {
    let with = |quote: char| {
        let escaped = any.verify_map(|c| match c {
            'n' => Some('\n'),
            't' => Some('\t'),
            '\\' | '"' | '\'' => Some(c),
            _ => None,
        });
        enclosed(quote, alt((preceded('\\', escaped), (quote, quote).value(quote), none_of(quote))))
    };
    alt((with('"'), with('\''))).parse_next(input)
}

fn enclosed<'a>(mut quote: char, character: impl Rule<'a, char>) -> impl Rule<'a, String> {
    let mut rest = cut_err(terminated(repeat(0.., character), (quote, space)));
    move |input: &mut Input<'a>| {
        let at = input.current_token_start();
        quote.parse_next(input)?;
        rest.parse_next(input).or_else(|_| fail(at, OPEN_QUOTE))
    }
}

/// Converts the text that `rule` parses into a validated type, such as a column's name.
pub(crate) fn checked<'a, T: FromStr<Err = Invalid>>(
    rule: impl Rule<'a, String>,
) -> impl Rule<'a, T> {
    let mut rule = located(rule);
    move |input: &mut Input<'a>| {
        let Located { at, value } = rule.parse_next(input)?;
        value.parse().or_else(|cause| fail(at, cause))
    }
}

/// Parses the name of a column or function.
pub(crate) fn identifier(input: &mut Input<'_>) -> Parsed<String> {
    let word = (one_of(|c: char| is_word(c) && !c.is_ascii_digit()), take_while(0.., is_word));
    alt((quoted('`'), terminated(word.take(), space).map(str::to_owned))).parse_next(input)
}

/// Parses a name that may hold `-`, as those of streams and topics do. The `-` of an arrow that
/// follows directly is not part of the name.
pub(crate) fn hyphenated(input: &mut Input<'_>) -> Parsed<String> {
    let words = separated(1.., take_while(1.., is_word), take_while(1.., '-')).map(|()| ());
    alt((quoted('`'), terminated(words.take(), space).map(str::to_owned))).parse_next(input)
}

pub(crate) fn stream_ref(input: &mut Input<'_>) -> Parsed<StreamRef> {
    let table = opt(preceded('.', expect("a table's name", hyphenated)));
    let Located { at, value } = located((hyphenated, table)).parse_next(input)?;
    Ok(match value {
        (database, Some(table)) => StreamRef { at, database: Some(database), table },
        (table, None) => StreamRef { at, database: None, table },
    })
}

pub(crate) fn close_paren(input: &mut Input<'_>) -> Parsed<()> {
    expect("\")\"", symbol(")")).parse_next(input)
}
