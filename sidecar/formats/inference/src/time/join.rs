//! Joins a time that is spread over several columns into one string, ready to be parsed.

use std::{fmt::Write, sync::LazyLock};

use itertools::Itertools;
use regex::Regex;
use runnel_model::{TimeFormat, invalid};
use runnel_records::pattern;

use super::{candidate::Candidate, evidence::Shape, format, names};
use crate::error::InferenceError;

static MIDNIGHT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[T ](?:0?0:00(?::00(?:\.0+)?)?(?:Z|\+00:00)?|12:00(?::00)? AM)$"));

/// How to join the parts of each row's time.
#[derive(Clone, Copy)]
pub(super) struct Join {
    date: DateParts,
    /// The width to which a numeric time of day is padded, since it may have lost its leading
    /// zeros.
    time_of_day_digits: usize,
}

/// Which of the leading parts make up the date. The rest are the time of day, and then any AM, PM
/// or zone.
#[derive(Clone, Copy)]
enum DateParts {
    First,
    YearMonthDay,
    /// The parts are joined with spaces, and the user's pattern parses the result.
    ByPattern,
}

impl Join {
    /// Decides how to join `columns`, which must not be empty.
    pub(super) fn of(
        columns: &[Candidate<'_>],
        format: Option<&TimeFormat>,
    ) -> Result<Self, InferenceError> {
        let first = columns[0];
        let starts_with_year = first.shape() == Shape::SmallNumber && columns.len() > 1;
        let (date, date_columns) = match format {
            Some(TimeFormat::Strftime(pattern))
                if starts_with_year || format::has_time_of_day(pattern) =>
            {
                let time_of_day_digits = if pattern.ends_with(" %H%M") { 4 } else { 0 };
                return Ok(Self { date: DateParts::ByPattern, time_of_day_digits });
            }
            _ if starts_with_year => (DateParts::YearMonthDay, 3),
            _ => (DateParts::First, 1),
        };
        if let Some(year) = first
            .evidence
            .first
            .as_ref()
            .filter(|year| starts_with_year && whole(&year.text).len() != 4)
        {
            let pattern = ["%y", "%m", "%d", "%H", "%M", "%S"].iter().take(columns.len()).join(" ");
            let cause = format_args!(
                "is not a year of four digits; give --time-format, like {pattern:?}, or --time-column none"
            );
            return Err(year.error(first.name(), cause).into());
        }
        let time_of_day =
            columns.get(date_columns).filter(|time_of_day| time_of_day.evidence.has_numbers());
        Ok(Self { date, time_of_day_digits: time_of_day.map_or(Ok(0), time_of_day_digits)? })
    }

    /// Joins `parts` in the buffer `text`, and returns it. There must be at least two parts.
    pub(super) fn write<'a>(self, parts: &[&str], text: &'a mut String) -> &'a str {
        text.clear();
        let time_of_day = match (self.date, parts) {
            (DateParts::ByPattern, [before @ .., last]) => {
                let _ = write!(text, "{}", before.iter().format(" "));
                std::slice::from_ref(last)
            }
            (DateParts::YearMonthDay, [year, month, rest @ ..]) => {
                let day = rest.first().map_or("1", |day| whole(day));
                let _ = write!(text, "{}-{}-{day}", whole(year), whole(month));
                rest.get(1..).unwrap_or_default()
            }
            (_, [date, time_of_day @ ..]) => {
                // A spreadsheet may write a date with a time of 00:00, which must go before the
                // real one is added.
                text.push_str(&if date.contains(':') {
                    MIDNIGHT.replace(date, "")
                } else {
                    (*date).into()
                });
                time_of_day
            }
            (_, []) => &[],
        };
        if let [first, finer @ ..] = time_of_day {
            let _ = write!(text, " {:0>digits$}", whole(first), digits = self.time_of_day_digits);
            for part in finer {
                text.push(if part.starts_with(|char: char| char.is_ascii_digit()) {
                    ':'
                } else {
                    ' '
                });
                text.push_str(part);
            }
        }
        text
    }
}

/// Strips `.0` from an integer. pandas writes a column of integers as floats if it has a missing
/// value.
fn whole(number: &str) -> &str {
    number
        .strip_suffix(".0")
        .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
        .unwrap_or(number)
}

/// How many digits a numeric time of day has with its leading zeros: 930 has four.
fn time_of_day_digits(time_of_day: &Candidate<'_>) -> Result<usize, InferenceError> {
    let name = time_of_day.name();
    match time_of_day.evidence.max_digits {
        0..=2 if names::is_hour_name(name) && !name.contains("hhmm") => Ok(2),
        0..=2 => Err(InferenceError::Ambiguous(invalid!(
            "column {name:?} could hold hours or minutes; give the pattern of all the time's columns with --time-format, like \"%Y-%m-%d %H\""
        ))),
        3..=4 => Ok(4),
        _ => Ok(6),
    }
}
