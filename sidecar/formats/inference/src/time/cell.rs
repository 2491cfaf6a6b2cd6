//! Judges whether a single cell looks like a time.

use runnel_model::{calendar, time::Unit};
use runnel_records::Rules;

use super::{epoch, format, interval::scan_start};

/// The trimmed text of a time, or `None` if it means null. pandas' words for null count too.
pub(crate) fn time_text<'a>(text: &'a str, rules: &Rules) -> Option<&'a str> {
    rules.value(text).filter(|text| !matches!(*text, "NaT" | "NaN" | "nan" | "None"))
}

/// Whether `text` is a date, a time of day, or both.
pub fn is_calendar_time(text: &str, rules: &Rules) -> bool {
    is_dated(text, rules) || calendar::scan_time_of_day(text).is_some()
}

/// Whether `text` is a date, with or without a time of day. Digits alone count only if they match
/// the user's pattern.
pub fn is_dated(text: &str, rules: &Rules) -> bool {
    format::read_given(text, rules).is_some()
        || epoch::magnitude(text).is_none() && scan_start(text).is_some()
}

/// Whether `text` is a number that could be a time since 1970, or the digits of a date.
pub fn is_large_number(text: &str) -> bool {
    epoch::magnitude(text)
        .is_some_and(|size| size >= epoch::LARGE || calendar::scan(text).is_some())
}

/// The unit in which the number in `text` is a time in the years 2000 to 2100, if there is one.
pub fn recent_unit(text: &str) -> Option<Unit> {
    epoch::magnitude(text).and_then(epoch::recent_unit)
}
