//! The result of parsing a date and a time, and its conversion to an instant.

use jiff::{civil, tz::Offset};

pub(super) const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// Two-digit years from this one up are in the 1900s, and lower ones in the 2000s, as in POSIX.
const CENTURY_PIVOT: u32 = 69;

/// Which part comes first in a date such as 01/02/03.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

/// A date with an optional time of day, holding only what its text says.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ParsedDateTime<'a> {
    pub date: ParsedDate,
    pub time_of_day: Option<TimeOfDay<'a>>,
}

/// The date part of a [`ParsedDateTime`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ParsedDate {
    /// A date that can be read only one way, because the year comes first or the month is named.
    Plain { year: u32, month: u32, day: u32 },
    /// A year and a month, with no day.
    Month { year: u32, month: u32 },
    /// Three numbers like `01/02/03`, which need a [`DateOrder`]. The last has four digits if
    /// `has_full_year` is set, and otherwise two.
    Ambiguous { parts: [u32; 3], has_full_year: bool, separator: u8 },
}

/// The time part of a [`ParsedDateTime`], with the zone that follows it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TimeOfDay<'a> {
    /// Nanoseconds since midnight. 24:00 gives a full day.
    pub nanos: i64,
    pub zone: ParsedZone<'a>,
}

/// What a text says about its time zone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ParsedZone<'a> {
    Unstated,
    Offset(Offset),
    /// An abbreviation that means different offsets in different places.
    Ambiguous(&'a str),
}

/// A date and time with no zone, in nanoseconds since 1970-01-01 00:00 local time. 128 bits hold
/// any year.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LocalTime(i128);

impl LocalTime {
    /// The nanoseconds since the epoch, if this local time is at `offset` from UTC. Returns `None`
    /// outside the [years](crate::limits::TIME_YEARS) that 64 bits hold.
    pub fn nanos_at(self, offset: Offset) -> Option<i64> {
        (self.0 - i128::from(offset.seconds()) * i128::from(NANOS_PER_SECOND)).try_into().ok()
    }

    /// The same time as jiff's type, or `None` outside jiff's range.
    pub fn civil(self) -> Option<civil::DateTime> {
        jiff::Timestamp::from_nanosecond(self.0).ok().map(|time| Offset::UTC.to_datetime(time))
    }

    pub fn from_nanos(nanos: i64) -> Self {
        Self(nanos.into())
    }

    pub fn new(date: civil::Date, nanos_of_day: i64) -> Self {
        Self(date.duration_since(civil::date(1970, 1, 1)).as_nanos() + i128::from(nanos_of_day))
    }
}

impl ParsedDate {
    /// The calendar date, or `None` if there is no such day. `order` is used only if the date is
    /// ambiguous.
    pub fn read(self, order: DateOrder) -> Option<civil::Date> {
        let (year, month, day) = match self {
            Self::Plain { year, month, day } => (year, month, day),
            Self::Month { year, month } => (year, month, 1),
            Self::Ambiguous { parts: [first, second, third], has_full_year, .. } => {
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

impl<'a> ParsedDateTime<'a> {
    /// The local time, or `None` if there is no such day. A date alone means midnight.
    pub fn local(&self, order: DateOrder) -> Option<LocalTime> {
        Some(LocalTime::new(
            self.date.read(order)?,
            self.time_of_day.map_or(0, |time_of_day| time_of_day.nanos),
        ))
    }

    pub fn zone(&self) -> ParsedZone<'a> {
        self.time_of_day.map_or(ParsedZone::Unstated, |time_of_day| time_of_day.zone)
    }
}

pub(super) fn full_year(two_digits: u32) -> u32 {
    two_digits + if two_digits >= CENTURY_PIVOT { 1900 } else { 2000 }
}
