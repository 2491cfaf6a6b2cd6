//! Accepts an interval of time where a time is expected.

use runnel_model::calendar::{self, ParsedDateTime};

/// Parses a date and time. For an interval like `2024-05-01T10:00/2024-05-01T11:00`, it returns the
/// start.
pub(super) fn scan_start(text: &str) -> Option<ParsedDateTime<'_>> {
    calendar::scan(text).or_else(|| {
        let (start, end) = text.split_once(" - ").or_else(|| text.split_once('/'))?;
        calendar::scan(end).and(calendar::scan(start))
    })
}
