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
    tree::{Late, Located},
};

/// Parses an option's value into the options `T` of an operator.
pub(crate) type Setter<T> = fn(&mut Input<'_>, &mut T) -> Parsed<()>;

/// Parses any of the `known` options, in any order.
pub(crate) fn options<T: Default>(
    input: &mut Input<'_>,
    known: &'static [(&'static str, Setter<T>)],
) -> Parsed<T> {
    let mut options = T::default();
    while input.starts_with(is_word) {
        terminated(choice(known), opt(symbol("="))).parse_next(input)?(input, &mut options)?;
    }
    Ok(options)
}

/// Parses an option's value into `slot`, and fails if the option was already given.
pub(crate) fn once<'a, T>(
    input: &mut Input<'a>,
    slot: &mut Option<Located<T>>,
    value: impl Rule<'a, T>,
) -> Parsed<()> {
    let value = located(value).parse_next(input)?;
    let at = value.at;
    slot.replace(value).map_or(Ok(()), |_| fail(at, "this option is given twice"))
}

/// Where an option's value was written, if it was given.
pub(crate) fn position<T>(option: &Option<Located<T>>) -> Option<usize> {
    option.as_ref().map(|option| option.at)
}

/// The options `late` and `correct_for`, which aggregates and joins share.
#[derive(Default)]
pub(crate) struct LateOptions {
    pub(crate) drops: Option<Located<bool>>,
    pub(crate) correct_for: Option<Located<Duration>>,
}

impl LateOptions {
    pub(crate) fn parse_late(&mut self, input: &mut Input<'_>) -> Parsed<()> {
        once(input, &mut self.drops, choice(&[("correct", false), ("drop", true)]))
    }

    pub(crate) fn parse_correct_for(&mut self, input: &mut Input<'_>) -> Parsed<()> {
        once(input, &mut self.correct_for, positive_duration)
    }

    pub(crate) fn finish(self) -> Parsed<Late> {
        match (self.drops.is_some_and(|drops| drops.value), self.correct_for) {
            (false, duration) => Ok(Late::Correct(duration.map(|duration| duration.value))),
            (true, None) => Ok(Late::Drop),
            (true, Some(duration)) => fail(duration.at, "with late = drop nothing is corrected"),
        }
    }
}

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
