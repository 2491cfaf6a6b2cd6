//! Parses the `aggregate` operator, with its keys and options.

use std::time::Duration;

use runnel_model::{limits, time};
use winnow::{
    Parser,
    combinator::{alt, delimited, opt, peek, preceded, terminated},
};

use crate::{
    column::{alias, item, normalize},
    expression::expression,
    option::{boolean, duration, positive_duration},
    token::{
        Input, Parsed, Rule, choice, close_paren, expect, fail, is_word, keyword, list, located,
        symbol,
    },
    tree::{Aggregate, AggregateFunction, Grouping, Located, Operator, Windows},
};

#[derive(Default)]
struct Options {
    size: Option<Located<Duration>>,
    hop: Option<Located<Duration>>,
    lateness: Option<Located<Duration>>,
    window_cols: Option<Located<bool>>,
    store: Option<Located<bool>>,
    retention: Option<Located<Duration>>,
}

pub(crate) fn aggregate(input: &mut Input<'_>) -> Parsed<Operator> {
    let aggregates = list(aggregate_call).parse_next(input)?;
    let keys = opt(preceded(keyword("by"), list(item))).parse_next(input)?.unwrap_or_default();
    let options = options(input)?;
    let windows = options.windows()?;
    let stores = options.store.is_none_or(|store| store.value);
    if let (Some(retention), false) = (&options.retention, stores) {
        return fail(retention.at, "with store = false there is no table for this to apply to");
    }
    let retention = options.retention.map(|retention| retention.value);
    Ok(Operator::Aggregate(Grouping { aggregates, keys, windows, stores, retention }))
}

fn aggregate_call(input: &mut Input<'_>) -> Parsed<Aggregate> {
    use AggregateFunction::*;
    let function =
        choice(&[("count", Count), ("sum", Sum), ("min", Min), ("max", Max), ("avg", Avg)]);
    let star = terminated(symbol("*"), peek(')')).map(|()| None);
    let argument =
        delimited(expect("\"(\"", symbol("(")), alt((star, expression.map(Some))), close_paren);
    let ((Located { at, value: function }, argument), text) =
        (located(function), argument).with_taken().parse_next(input)?;
    Ok(Aggregate { at, function, argument, alias: alias(input)?, text: normalize(text) })
}

fn options(input: &mut Input<'_>) -> Parsed<Options> {
    type Rest = fn(&mut Input<'_>, &mut Options) -> Parsed<()>;
    const OPTIONS: &[(&str, Rest)] = &[
        ("size", |input, options| once(input, &mut options.size, positive_duration)),
        ("hop", |input, options| once(input, &mut options.hop, positive_duration)),
        ("lateness", |input, options| once(input, &mut options.lateness, duration)),
        ("window_cols", |input, options| once(input, &mut options.window_cols, boolean)),
        ("store", |input, options| once(input, &mut options.store, boolean)),
        ("retention", |input, options| once(input, &mut options.retention, positive_duration)),
    ];
    let mut options = Options::default();
    while input.starts_with(is_word) {
        terminated(choice(OPTIONS), opt(symbol("="))).parse_next(input)?(input, &mut options)?;
    }
    Ok(options)
}

/// Parses an option's value into `slot`, and fails if the option was already given.
fn once<'a, T>(
    input: &mut Input<'a>,
    slot: &mut Option<Located<T>>,
    value: impl Rule<'a, T>,
) -> Parsed<()> {
    let value = located(value).parse_next(input)?;
    let at = value.at;
    slot.replace(value).map_or(Ok(()), |_| fail(at, "this option is given twice"))
}

impl Options {
    fn windows(&self) -> Parsed<Option<Windows>> {
        let Some(size) = &self.size else {
            let stray = self.hop.as_ref().or(self.lateness.as_ref()).map(|option| option.at);
            let stray = stray.or(self.window_cols.as_ref().map(|option| option.at));
            return stray
                .map_or(Ok(None), |at| fail(at, "this option is for windows, which need a size"));
        };
        let hop = self.hop.as_ref().unwrap_or(size);
        let windows = Windows {
            size: time::nanos(size.value),
            hop: time::nanos(hop.value),
            lateness: self.lateness.as_ref().map_or(0, |option| time::nanos(option.value)),
            has_columns: self.window_cols.as_ref().is_some_and(|option| option.value),
        };
        if windows.hop > windows.size {
            fail(hop.at, "a hop longer than the size would leave rows in no window")
        } else if windows.per_row() > limits::WINDOWS_PER_ROW {
            fail(
                hop.at,
                format_args!(
                    "a row would be in {} windows, over the limit of {}",
                    windows.per_row(),
                    limits::WINDOWS_PER_ROW
                ),
            )
        } else {
            Ok(Some(windows))
        }
    }
}
