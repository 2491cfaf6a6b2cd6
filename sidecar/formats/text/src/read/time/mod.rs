//! Finding the rows' time, and reading it.
//!
//! ```text
//! names ────┐
//!           ├──► choose ──► TimeSource ──joins columns──► TimeReader ──► zone ──► instants
//! evidence ─┘
//! ```

mod candidate;
mod choose;
mod epoch;
mod evidence;
mod format;
mod header_zone;
mod join;
mod names;
mod parts;
mod reader;
mod source;
mod zone;

pub(super) use candidate::Candidate;
pub(super) use choose::choose;
pub(super) use evidence::{PATIENCE, TimeEvidence};
pub(super) use header_zone::zone_note;
pub(super) use names::{is_plain_time_name, is_time_name, is_time_unit, is_zone_name};
pub(super) use parts::{is_part_name, name_a_date};
pub(super) use reader::TimeReader;
use runnel_model::{
    calendar::{self, Spelt},
    time::Unit,
};
pub(super) use source::{TimeSource, check_zone_columns};

use super::{Rules, chunk::Heading};

/// The text of a time. None if it stands for null, also in pandas' words.
pub(super) fn value<'a>(text: &'a str, rules: &Rules) -> Option<&'a str> {
    rules.value(text).filter(|text| !matches!(*text, "NaT" | "NaN" | "nan" | "None"))
}

/// Whether the column could be the time, or a part of it, by more than its values.
pub(super) fn is_worth_watching(heading: &Heading, rules: &Rules) -> bool {
    names::Claim::of(heading) > names::Claim::None
        || is_zone_name(heading)
        || is_part_name(&heading.name)
        || rules.named_time_columns().iter().any(|name| heading.is_called(name))
}

/// A date, a clock, or both.
pub(super) fn is_calendar_time(text: &str, rules: &Rules) -> bool {
    is_dated(text, rules) || calendar::scan_clock(text).is_some()
}

/// A date, with or without a clock. Bare digits count only by the user's pattern.
pub(super) fn is_dated(text: &str, rules: &Rules) -> bool {
    format::read_given(text, rules).is_some()
        || epoch::magnitude(text).is_none() && scan(text).is_some()
}

/// A time, or the start of an interval like `2024-05-01T10:00/2024-05-01T11:00`.
fn scan(text: &str) -> Option<Spelt<'_>> {
    calendar::scan(text).or_else(|| {
        let (start, end) = text.split_once(" - ").or_else(|| text.split_once('/'))?;
        calendar::scan(end).and(calendar::scan(start))
    })
}

/// A number that could be a time since 1970, or the digits of a date.
pub(super) fn is_large_number(text: &str) -> bool {
    epoch::magnitude(text)
        .is_some_and(|size| size >= epoch::LARGE || calendar::scan(text).is_some())
}

/// The unit in which the number in `text` is a time in 2000 to 2100.
pub(super) fn recent_unit(text: &str) -> Option<Unit> {
    epoch::magnitude(text).and_then(epoch::recent_unit)
}
