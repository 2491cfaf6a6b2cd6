//! Parses dates and times of day, as people and devices write them.
//!
//! Parsing has two steps. [`scan`] reports only what the text itself says. The caller then supplies
//! what the text leaves open: the order of day and month to [`ParsedDateTime::local`], and the time
//! zone to [`LocalTime::nanos_at`].

mod grammar;
mod parsed;
#[cfg(test)]
mod tests;

pub use grammar::{parse_offset, scan, scan_after_date, scan_time_of_day};
pub use parsed::{DateOrder, LocalTime, ParsedDate, ParsedDateTime, ParsedZone, TimeOfDay};
