//! Makes one text of a time's parts.

use std::{fmt::Write, sync::LazyLock};

use itertools::Itertools;
use regex::Regex;
use runnel_model::{TimeFormat, invalid};

use super::{Candidate, evidence::Shape, format, names};
use crate::read::{Refusal, pattern};

static MIDNIGHT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[T ](?:0?0:00(?::00(?:\.0+)?)?(?:Z|\+00:00)?|12:00(?::00)? AM)$"));

#[derive(Clone, Copy)]
pub(super) struct Join {
    date: DateParts,
    /// A clock of bare digits has lost its leading zeros, and is padded to this width.
    clock_digits: usize,
}

/// Which of the first parts are the date. The rest are the clock, and then any PM or zone.
#[derive(Clone, Copy)]
enum DateParts {
    First,
    YearMonthDay,
    /// The user's pattern reads all the parts, with spaces between them.
    ByPattern,
}

impl Join {
    /// `columns` is not empty.
    pub(super) fn of(
        columns: &[Candidate<'_>],
        format: Option<&TimeFormat>,
    ) -> Result<Self, Refusal> {
        let first = columns[0];
        let starts_with_year = first.shape() == Shape::SmallNumber && columns.len() > 1;
        let (date, date_columns) = match format {
            Some(TimeFormat::Strftime(pattern))
                if starts_with_year || format::has_clock(pattern) =>
            {
                let clock_digits = if pattern.ends_with(" %H%M") { 4 } else { 0 };
                return Ok(Self { date: DateParts::ByPattern, clock_digits });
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
            return Err(year.fault(first.name(), cause).into());
        }
        let clock = columns.get(date_columns).filter(|clock| clock.evidence.has_numbers());
        Ok(Self { date, clock_digits: clock.map_or(Ok(0), clock_digits)? })
    }

    /// There are at least two `parts`.
    pub(super) fn write<'a>(self, parts: &[&str], text: &'a mut String) -> &'a str {
        text.clear();
        let clock = match (self.date, parts) {
            (DateParts::ByPattern, [before @ .., last]) => {
                let _ = write!(text, "{}", before.iter().format(" "));
                std::slice::from_ref(last)
            }
            (DateParts::YearMonthDay, [year, month, rest @ ..]) => {
                let day = rest.first().map_or("1", |day| whole(day));
                let _ = write!(text, "{}-{}-{day}", whole(year), whole(month));
                rest.get(1..).unwrap_or_default()
            }
            (_, [date, clock @ ..]) => {
                // A spreadsheet may write a date with a clock of zeros.
                text.push_str(&if date.contains(':') {
                    MIDNIGHT.replace(date, "")
                } else {
                    (*date).into()
                });
                clock
            }
            (_, []) => &[],
        };
        if let [first, finer @ ..] = clock {
            let _ = write!(text, " {:0>digits$}", whole(first), digits = self.clock_digits);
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

/// A column of integers with a gap becomes one of floats in pandas.
fn whole(number: &str) -> &str {
    number
        .strip_suffix(".0")
        .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
        .unwrap_or(number)
}

/// How many digits a clock like 930 has in full.
fn clock_digits(clock: &Candidate<'_>) -> Result<usize, Refusal> {
    let name = clock.name();
    match clock.evidence.max_digits {
        0..=2 if names::is_hour_name(name) && !name.contains("hhmm") => Ok(2),
        0..=2 => Err(Refusal::Doubt(invalid!(
            "column {name:?} could hold hours or minutes; give the pattern of all the time's columns with --time-format, like \"%Y-%m-%d %H\""
        ))),
        3..=4 => Ok(4),
        _ => Ok(6),
    }
}
