//! Words and symbols. Each takes the space after it, so the input always stands at a token.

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

use super::{Located, StreamRef};
use crate::Diagnostic;

pub(super) const OPEN_QUOTE: &str = "this quote is never closed";

pub(super) type Input<'a> = LocatingSlice<&'a str>;
pub(super) type Parsed<T> = ModalResult<T, Diagnostic>;

pub(super) trait Rule<'a, T>: Parser<Input<'a>, T, ErrMode<Diagnostic>> {}
impl<'a, T, P: Parser<Input<'a>, T, ErrMode<Diagnostic>>> Rule<'a, T> for P {}

/// A mismatch has no message until an [`expect`] gives it one.
impl ParserError<Input<'_>> for Diagnostic {
    type Inner = Self;

    fn from_input(input: &Input<'_>) -> Self {
        Self { at: input.current_token_start(), message: String::new() }
    }

    fn into_inner(self) -> Result<Self, Self> {
        Ok(self)
    }
}

pub(super) fn fail<T>(at: usize, message: impl std::fmt::Display) -> Parsed<T> {
    Err(ErrMode::Cut(Diagnostic::new(at, message)))
}

/// Makes a mismatch final, and says `what` should have been there.
pub(super) fn expect<'a, T>(what: &'static str, mut rule: impl Rule<'a, T>) -> impl Rule<'a, T> {
    move |input: &mut Input<'a>| {
        let at = input.current_token_start();
        match rule.parse_next(input) {
            Err(ErrMode::Backtrack(_)) => fail(at, format_args!("expected {what}")),
            result => result,
        }
    }
}

pub(super) fn located<'a, T>(rule: impl Rule<'a, T>) -> impl Rule<'a, Located<T>> {
    rule.with_span().map(|(value, span)| Located { at: span.start, value })
}

pub(super) fn list<'a, T>(rule: impl Rule<'a, T>) -> impl Rule<'a, Vec<T>> {
    separated(1.., rule, symbol(","))
}

pub(super) fn space(input: &mut Input<'_>) -> Parsed<()> {
    let comment = ('#', take_till(0.., '\n')).void();
    repeat(0.., alt((take_while(1.., char::is_whitespace).void(), comment))).parse_next(input)
}

pub(super) fn symbol<'a>(text: &'static str) -> impl Rule<'a, ()> {
    (text, space).void()
}

pub(super) fn keyword<'a>(text: &'static str) -> impl Rule<'a, ()> {
    (Caseless(text), not(one_of(is_word)), space).void()
}

/// One of a fixed set of words. A mismatch is final, and names the nearest.
pub(super) fn choice<'a, T: Copy>(choices: &'static [(&'static str, T)]) -> impl Rule<'a, T> {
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

pub(super) fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub(super) fn unsigned(input: &mut Input<'_>) -> Parsed<u64> {
    terminated(digit1.parse_to(), space).parse_next(input)
}

/// Text between two of `quote`, in which a doubled `quote` stands for one.
pub(super) fn quoted<'a>(quote: char) -> impl Rule<'a, String> {
    enclosed(quote, alt(((quote, quote).value(quote), none_of(quote))))
}

/// A string in an expression, which may also hold `\n`, `\t`, `\\` and an escaped quote.
pub(super) fn string(input: &mut Input<'_>) -> Parsed<String> {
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

/// Validates what `rule` reads as a name of some kind.
pub(super) fn checked<'a, T: FromStr<Err = Invalid>>(
    rule: impl Rule<'a, String>,
) -> impl Rule<'a, T> {
    let mut rule = located(rule);
    move |input: &mut Input<'a>| {
        let Located { at, value } = rule.parse_next(input)?;
        value.parse().or_else(|cause| fail(at, cause))
    }
}

/// The name of a column or function.
pub(super) fn identifier(input: &mut Input<'_>) -> Parsed<String> {
    let word = (one_of(|c: char| is_word(c) && !c.is_ascii_digit()), take_while(0.., is_word));
    alt((quoted('`'), terminated(word.take(), space).map(str::to_owned))).parse_next(input)
}

/// A name that may hold `-`, as those of streams and topics do. An arrow after it is not taken.
pub(super) fn hyphenated(input: &mut Input<'_>) -> Parsed<String> {
    let words = separated(1.., take_while(1.., is_word), take_while(1.., '-')).map(|()| ());
    alt((quoted('`'), terminated(words.take(), space).map(str::to_owned))).parse_next(input)
}

pub(super) fn stream_ref(input: &mut Input<'_>) -> Parsed<StreamRef> {
    let table = opt(preceded('.', expect("a table's name", hyphenated)));
    let Located { at, value } = located((hyphenated, table)).parse_next(input)?;
    Ok(match value {
        (database, Some(table)) => StreamRef { at, database: Some(database), table },
        (table, None) => StreamRef { at, database: None, table },
    })
}
