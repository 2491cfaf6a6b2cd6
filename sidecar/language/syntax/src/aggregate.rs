//! Parses the `aggregate` operator, with its keys and options.

use std::time::Duration;

use runnel_model::{Zone, limits, time};
use winnow::{
    Parser,
    combinator::{alt, opt, peek, preceded, terminated},
};

use crate::{
    column::{alias, item, normalize},
    expression::expression,
    option::{self, LateOptions, Setter, boolean, duration, once, position, positive_duration},
    token::{
        Input, Parsed, checked, choice, close_paren, expect, fail, keyword, list, located, string,
        symbol,
    },
    tree::{Aggregate, AggregateFunction, Grouping, Literal, Located, Operator, Term, Windows},
};

const FUNCTIONS: &[(&str, AggregateFunction)] = {
    use AggregateFunction::*;
    &[
        ("count", Count),
        ("sum", Sum),
        ("min", Min),
        ("max", Max),
        ("avg", Avg),
        ("first", First),
        ("last", Last),
        ("stddev", Stddev),
        ("variance", Variance),
        ("count_distinct", CountDistinct),
        ("percentile", Percentile(0.0)),
        ("time_weighted_avg", TimeWeightedAvg),
        ("increase", Increase),
    ]
};

#[derive(Default)]
struct Options {
    size: Option<Located<Duration>>,
    hop: Option<Located<Duration>>,
    lateness: Option<Located<Duration>>,
    window_cols: Option<Located<bool>>,
    zone: Option<Located<Zone>>,
    store: Option<Located<bool>>,
    retention: Option<Located<Duration>>,
    late: LateOptions,
}

const OPTIONS: &[(&str, Setter<Options>)] = &[
    ("size", |input, options| once(input, &mut options.size, positive_duration)),
    ("hop", |input, options| once(input, &mut options.hop, positive_duration)),
    ("lateness", |input, options| once(input, &mut options.lateness, duration)),
    ("window_cols", |input, options| once(input, &mut options.window_cols, boolean)),
    ("zone", |input, options| {
        once(input, &mut options.zone, expect("a time zone in quotes", checked(string)))
    }),
    ("store", |input, options| once(input, &mut options.store, boolean)),
    ("retention", |input, options| once(input, &mut options.retention, positive_duration)),
    ("late", |input, options| options.late.parse_late(input)),
    ("correct_for", |input, options| options.late.parse_correct_for(input)),
];

pub(crate) fn aggregate(input: &mut Input<'_>) -> Parsed<Operator> {
    let aggregates = list(aggregate_call).parse_next(input)?;
    let keys = opt(preceded(keyword("by"), list(item))).parse_next(input)?.unwrap_or_default();
    let options = option::options(input, OPTIONS)?;
    let windows = options.windows(&aggregates)?;
    let stores = options.store.is_none_or(|store| store.value);
    if let (Some(retention), false) = (&options.retention, stores) {
        return fail(retention.at, "with store = false there is no table for this to apply to");
    }
    let retention = options.retention.map(|retention| retention.value);
    let late = options.late.finish()?;
    Ok(Operator::Aggregate(Grouping { aggregates, keys, windows, stores, retention, late }))
}

fn aggregate_call(input: &mut Input<'_>) -> Parsed<Aggregate> {
    let call = |input: &mut Input<'_>| {
        let Located { at, value: mut function } = located(choice(FUNCTIONS)).parse_next(input)?;
        let star = terminated(symbol("*"), peek(')')).map(|()| None);
        let argument = preceded(expect("\"(\"", symbol("(")), alt((star, expression.map(Some))))
            .parse_next(input)?;
        if let AggregateFunction::Percentile(value) = &mut function {
            *value = fraction(input)?;
        }
        close_paren(input).map(|()| (at, function, argument))
    };
    let ((at, function, argument), text) = call.with_taken().parse_next(input)?;
    Ok(Aggregate { at, function, argument, alias: alias(input)?, text: normalize(text) })
}

/// Parses the second argument of `percentile`.
fn fraction(input: &mut Input<'_>) -> Parsed<f64> {
    let comma = expect("a fraction as well, as in percentile(x, 0.95)", symbol(","));
    let Located { at, value } = preceded(comma, expression).parse_next(input)?;
    match value {
        Term::Literal(Literal::Float(fraction @ 0.0..=1.0)) => Ok(fraction),
        Term::Literal(Literal::Integer(whole @ 0..=1)) => Ok(whole as f64),
        _ => fail(at, "this must be a number from 0 to 1, like 0.95"),
    }
}

impl Options {
    fn windows(&self, aggregates: &[Aggregate]) -> Parsed<Option<Windows>> {
        let Some(size) = &self.size else {
            // These two keep their readings for `correct_for`, with or without windows.
            let keeps_readings = aggregates.iter().any(|aggregate| {
                use AggregateFunction::*;
                matches!(aggregate.function, TimeWeightedAvg | Increase)
            });
            let strays = [
                position(&self.hop),
                position(&self.lateness),
                position(&self.window_cols),
                position(&self.zone),
                position(&self.late.drops),
                position(&self.late.correct_for).filter(|_| !keeps_readings),
            ];
            return match strays.into_iter().flatten().min() {
                Some(at) => fail(at, "this option is for windows, which need a size"),
                None => Ok(None),
            };
        };
        let hop = self.hop.as_ref().unwrap_or(size);
        let windows = Windows {
            size: time::nanos(size.value),
            hop: time::nanos(hop.value),
            lateness: self.lateness.as_ref().map_or(0, |option| time::nanos(option.value)),
            has_columns: self.window_cols.as_ref().is_some_and(|option| option.value),
            zone: self.zone.as_ref().map(|option| option.value.clone()),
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
