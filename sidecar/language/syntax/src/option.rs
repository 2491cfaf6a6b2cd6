//! Parses options like `partitions = 4`. The `=` may be left out.

use std::time::Duration;

use runnel_model::{limits, time};
use winnow::{
    Parser,
    combinator::{opt, preceded, terminated},
    token::take_while,
};

use crate::{
    token::{
        Input, Parsed, Rule, choice, expect, fail, is_word, keyword, located, space, symbol,
        unsigned,
    },
    tree::Located,
};

pub(crate) fn option<'a, T>(name: &'static str, value: impl Rule<'a, T>) -> impl Rule<'a, T> {
    preceded((keyword(name), opt(symbol("="))), value)
}

pub(crate) fn partitions(input: &mut Input<'_>) -> Parsed<u16> {
    let count = option("partitions", expect("a count", located(unsigned)));
    let Located { at, value } = expect("\"partitions\"", count).parse_next(input)?;
    match value.try_into() {
        Ok(count @ 1..=limits::PARTITIONS) => Ok(count),
        _ => fail(at, format_args!("partitions go from 1 to {}", limits::PARTITIONS)),
    }
}

pub(crate) fn retention(input: &mut Input<'_>) -> Parsed<Option<Duration>> {
    opt(option("retention", positive_duration)).parse_next(input)
}

pub(crate) fn duration(input: &mut Input<'_>) -> Parsed<Duration> {
    let text = located(take_while(0.., (is_word, '.')));
    let Located { at, value } = terminated(text, space).parse_next(input)?;
    time::parse_duration(value).or_else(|cause| fail(at, cause))
}

pub(crate) fn positive_duration(input: &mut Input<'_>) -> Parsed<Duration> {
    match located(duration).parse_next(input)? {
        Located { at, value: Duration::ZERO } => fail(at, "this cannot be zero"),
        Located { value, .. } => Ok(value),
    }
}

pub(crate) fn boolean(input: &mut Input<'_>) -> Parsed<bool> {
    choice(&[("true", true), ("false", false)]).parse_next(input)
}
