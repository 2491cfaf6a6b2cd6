//! The table of built-in functions. A name that is not in it is looked up in [`library`].
//!
//! To add one, write a function that checks a [`Call`] and returns the expression that computes it,
//! give it a line in [`FUNCTIONS`], and describe it in `docs/functions.md`.

mod calendar;
mod call;
mod conditional;
mod convert;
mod json;
mod json_path;
mod kafka;
mod library;
mod number;
mod text;

use std::ops::RangeInclusive;

use arrow::compute::DatePart;
use call::{Call, Checked};
use itertools::Itertools;
use runnel_model::{ColumnType, Name, Schema, did_you_mean, time::Precision};
use runnel_syntax::{Diagnostic, Expr};
pub use text::pattern;

use crate::scope::Scope;

/// A function's name, how many arguments it takes, and the function that checks a call of it.
type Function = (&'static str, RangeInclusive<usize>, fn(&Call<'_>) -> Checked);

const MANY: usize = usize::MAX;

const FUNCTIONS: &[Function] = &[
    ("if", 3..=3, conditional::if_else),
    ("case", 2..=MANY, conditional::case),
    ("in", 2..=MANY, conditional::is_in),
    ("coalesce", 1..=MANY, conditional::coalesce),
    ("is_null", 1..=1, |call| conditional::test(call, arrow::compute::is_null)),
    ("is_not_null", 1..=1, |call| conditional::test(call, arrow::compute::is_not_null)),
    ("is_nan", 1..=1, number::is_nan),
    ("len", 1..=1, text::len),
    ("concat", 1..=MANY, text::concat),
    ("starts_with", 2..=2, |call| library::of_strings("starts_with", call)),
    ("ends_with", 2..=2, |call| library::of_strings("ends_with", call)),
    ("matches", 2..=2, text::matches),
    ("trim", 1..=2, |call| text::trim(call, "btrim", str::trim)),
    ("ltrim", 1..=2, |call| text::trim(call, "ltrim", str::trim_start)),
    ("rtrim", 1..=2, |call| text::trim(call, "rtrim", str::trim_end)),
    ("to_lower", 1..=1, |call| library::of_strings("lower", call)),
    ("to_upper", 1..=1, |call| library::of_strings("upper", call)),
    ("replace", 3..=3, text::replace),
    ("sub_str", 2..=3, text::sub_str),
    ("abs", 1..=1, number::abs),
    ("round", 1..=2, number::round),
    ("floor", 1..=1, |call| number::whole(call, f64::floor, i128::div_euclid)),
    ("ceil", 1..=1, |call| {
        number::whole(call, f64::ceil, |digits, unit| -(-digits).div_euclid(unit))
    }),
    ("to_int", 1..=1, convert::to_int),
    ("to_float", 1..=1, convert::to_float),
    ("to_decimal", 3..=3, convert::to_decimal),
    ("to_string", 1..=1, |call| Ok(call.argument(0)?.cast(ColumnType::String))),
    ("to_bytes", 1..=1, convert::to_bytes),
    ("to_timestamp", 1..=1, convert::to_timestamp),
    ("format_date", 2..=2, calendar::format_date),
    ("parse_date", 2..=2, calendar::parse_date),
    ("year", 1..=1, |call| calendar::part(call, DatePart::Year)),
    ("month", 1..=1, |call| calendar::part(call, DatePart::Month)),
    ("day", 1..=1, |call| calendar::part(call, DatePart::Day)),
    ("hour", 1..=1, |call| calendar::part(call, DatePart::Hour)),
    ("minute", 1..=1, |call| calendar::part(call, DatePart::Minute)),
    ("second", 1..=1, |call| calendar::part(call, DatePart::Second)),
    ("millis", 1..=1, |call| calendar::part(call, DatePart::Millisecond)),
    ("date_trunc", 2..=3, library::date_trunc),
    ("now", 0..=0, calendar::now),
    ("json_int", 2..=2, json::int),
    ("json_float", 2..=2, json::float),
    ("json_bool", 2..=2, json::boolean),
    ("json_string", 2..=2, json::string),
    ("json_raw", 2..=2, json::raw),
    ("json_is_null", 2..=2, json::is_null),
    ("kafka_header", 2..=2, kafka::header),
];

impl Scope {
    /// Returns a scope with the columns of `schema` and the built-in functions.
    pub fn new(schema: Schema, has_offsets: bool, precision: Precision) -> Self {
        Self::with_functions(schema, has_offsets, precision, check_call)
    }
}

fn check_call(scope: &Scope, at: usize, name: &Name, arguments: &[Expr]) -> Checked {
    let Some((_, counts, check)) = FUNCTIONS.iter().find(|(known, ..)| **known == **name) else {
        // The planner has already replaced each call of `lag` that it can compute.
        if **name == *"lag" {
            let message = "lag can be used only in a definition's filter, project, aggregate or \
                alert, and not inside another lag";
            return Err(Diagnostic::new(at, message));
        }
        if library::names().any(|known| *known == **name) {
            return library::call(
                name,
                arguments.iter().map(|argument| scope.check(argument)).try_collect()?,
                at,
            );
        }
        let hint =
            did_you_mean(name, FUNCTIONS.iter().map(|(known, ..)| *known).chain(library::names()));
        return Err(Diagnostic::new(at, format_args!("there is no function {name:?}{hint}")));
    };
    if counts.contains(&arguments.len()) {
        return check(&Call { scope, arguments });
    }
    let takes = match (*counts.start(), *counts.end()) {
        (1, 1) => "1 argument".to_owned(),
        (least, MANY) => format!("{least} or more arguments"),
        (least, most) if least == most => format!("{least} arguments"),
        (least, most) => format!("{least} or {most} arguments"),
    };
    Err(Diagnostic::new(at, format_args!("{name} takes {takes}, not {}", arguments.len())))
}
