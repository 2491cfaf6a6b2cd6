//! Dates and clocks, as people and devices spell them.
//!
//! [`scan`] reads the text. What the text leaves open, which is the order of day and month and the
//! time zone, is then given to [`Spelt::local`] and [`LocalTime::nanos_at`].

mod grammar;
#[cfg(test)]
mod tests;

pub use grammar::{parse_offset, scan, scan_after_date, scan_clock};
use jiff::{civil, tz::Offset};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// Two-digit years from here on are in the 1900s, as in POSIX.
const CENTURY_PIVOT: u32 = 69;

/// Which part comes first in a date such as 01/02/03.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

/// A date with an optional clock, as far as its own text tells.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spelt<'a> {
    pub date: SpeltDate,
    pub clock: Option<Clock<'a>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SpeltDate {
    /// The year is first, or the month is named.
    Plain { year: u32, month: u32, day: u32 },
    /// A year and a month, with no day.
    Month { year: u32, month: u32 },
    /// Three numbers that need a [`DateOrder`]. The last has two digits or four.
    Open { parts: [u32; 3], has_full_year: bool, separator: u8 },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Clock<'a> {
    /// Since midnight. 24:00 is a whole day.
    pub nanos: i64,
    pub zone: SpeltZone<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SpeltZone<'a> {
    Unstated,
    Offset(Offset),
    /// An abbreviation that means different offsets in different places.
    Ambiguous(&'a str),
}

/// What a wall clock shows, in nanoseconds since it showed 1970. Wide enough for any year.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LocalTime(i128);

impl LocalTime {
    /// None outside the years 1678 to 2261, which is what 64 bits hold.
    pub fn nanos_at(self, offset: Offset) -> Option<i64> {
        (self.0 - i128::from(offset.seconds()) * i128::from(NANOS_PER_SECOND)).try_into().ok()
    }

    pub fn civil(self) -> Option<civil::DateTime> {
        jiff::Timestamp::from_nanosecond(self.0).ok().map(|time| Offset::UTC.to_datetime(time))
    }

    pub fn from_nanos(nanos: i64) -> Self {
        Self(nanos.into())
    }

    pub fn new(date: civil::Date, clock_nanos: i64) -> Self {
        Self(date.duration_since(civil::date(1970, 1, 1)).as_nanos() + i128::from(clock_nanos))
    }
}

impl SpeltDate {
    /// None if the calendar has no such day. `order` matters only to an open date.
    pub fn read(self, order: DateOrder) -> Option<civil::Date> {
        let (year, month, day) = match self {
            Self::Plain { year, month, day } => (year, month, day),
            Self::Month { year, month } => (year, month, 1),
            Self::Open { parts: [first, second, third], has_full_year, .. } => {
                let last_as_year = if has_full_year { third } else { full_year(third) };
                match order {
                    DateOrder::DayFirst => (last_as_year, second, first),
                    DateOrder::MonthFirst => (last_as_year, first, second),
                    DateOrder::YearFirst if has_full_year => return None,
                    DateOrder::YearFirst => (full_year(first), second, third),
                }
            }
        };
        civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()
    }
}

impl<'a> Spelt<'a> {
    pub fn local(&self, order: DateOrder) -> Option<LocalTime> {
        Some(LocalTime::new(self.date.read(order)?, self.clock.map_or(0, |clock| clock.nanos)))
    }

    pub fn zone(&self) -> SpeltZone<'a> {
        self.clock.map_or(SpeltZone::Unstated, |clock| clock.zone)
    }
}

fn full_year(two_digits: u32) -> u32 {
    two_digits + if two_digits >= CENTURY_PIVOT { 1900 } else { 2000 }
}
