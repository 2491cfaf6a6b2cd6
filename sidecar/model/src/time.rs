//! Parses and formats times and durations. A time is an `i64` of nanoseconds since the Unix epoch.

use std::{fmt, ops::RangeInclusive, str::FromStr, time::Duration};

use jiff::{Span, SpanRelativeTo, Timestamp, civil, tz::Offset};
use serde::{Deserialize, Serialize};

use crate::{
    calendar::{self, DateOrder, LocalTime, ParsedDate, ParsedDateTime, ParsedZone},
    invalid,
    invalid::{Invalid, choose},
    limits::{self, TIME_YEARS},
};

/// The unit of a time that is written as a number since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl Unit {
    pub const ALL: [Self; 4] =
        [Self::Seconds, Self::Milliseconds, Self::Microseconds, Self::Nanoseconds];

    pub fn nanos(self) -> i64 {
        match self {
            Self::Seconds => 1_000_000_000,
            Self::Milliseconds => 1_000_000,
            Self::Microseconds => 1_000,
            Self::Nanoseconds => 1,
        }
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Seconds => "s",
            Self::Milliseconds => "ms",
            Self::Microseconds => "us",
            Self::Nanoseconds => "ns",
        }
    }
}

/// A cluster's timestamp precision: the unit of a time that is given as a plain integer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Precision {
    #[default]
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl Precision {
    pub fn unit(self) -> Unit {
        match self {
            Self::Milliseconds => Unit::Milliseconds,
            Self::Microseconds => Unit::Microseconds,
            Self::Nanoseconds => Unit::Nanoseconds,
        }
    }

    pub fn nanos_per_tick(self) -> i64 {
        self.unit().nanos()
    }
}

impl FromStr for Precision {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let choices =
            [("ms", Self::Milliseconds), ("us", Self::Microseconds), ("ns", Self::Nanoseconds)];
        choose("the timestamp precision", text, &choices)
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.unit().symbol())
    }
}

/// Parses an integer in `precision`, or anything that [`parse_calendar`] accepts.
pub fn parse(text: &str, precision: Precision) -> Result<i64, Invalid> {
    match text.trim().parse::<i64>() {
        Ok(ticks) => ticks.checked_mul(precision.nanos_per_tick()).ok_or_else(|| {
            invalid!("{ticks} {precision} since 1970 is outside the years {TIME_YEARS}")
        }),
        Err(_) => parse_calendar(text),
    }
}

/// Parses a date with an optional time of day. Without an offset, the time is in UTC. A date like
/// `01/07/2013` is refused, because its day and month could be swapped.
pub fn parse_calendar(text: &str) -> Result<i64, Invalid> {
    let unreadable = |cause: &dyn fmt::Display| invalid!("{text:?} is not a time: {cause}");
    let parsed =
        calendar::scan(text).ok_or_else(|| unreadable(&"write it like 2013-07-01T14:30:00Z"))?;
    let date = unambiguous_date(parsed.date).map_err(|cause| unreadable(&cause))?;
    let offset = match parsed.zone() {
        ParsedZone::Unstated => Offset::UTC,
        ParsedZone::Offset(offset) => offset,
        ParsedZone::Ambiguous(name) => {
            return Err(unreadable(&format_args!("{name} is the name of several zones")));
        }
    };
    let local = LocalTime::new(date, parsed.time_of_day.map_or(0, |time_of_day| time_of_day.nanos));
    local.nanos_at(offset).ok_or_else(|| unreadable(&format_args!("it is outside {TIME_YEARS}")))
}

/// Like [`parse`], for the bound of a time range. A date too early or too late to represent, like
/// 9999-12-31, becomes the smallest or the largest time.
pub(crate) fn parse_bound(text: &str, precision: Precision) -> Result<i64, Invalid> {
    parse(text, precision).or_else(|cause| {
        let date = calendar::scan(text).and_then(|parsed| unambiguous_date(parsed.date).ok());
        match date.map(civil::Date::year) {
            Some(..1677) => Ok(i64::MIN),
            Some(2263..) => Ok(i64::MAX),
            _ => Err(cause),
        }
    })
}

/// Parses a date with no time of day. It is refused if its day and month could be swapped.
pub fn parse_date(text: &str) -> Result<civil::Date, Invalid> {
    match calendar::scan(text) {
        Some(
            ParsedDateTime { date: ParsedDate::Month { .. }, .. }
            | ParsedDateTime { time_of_day: Some(_), .. },
        )
        | None => Err(invalid!("write the date like 2013-07-01")),
        Some(ParsedDateTime { date, .. }) => unambiguous_date(date),
    }
}

/// Refuses every date that needs a [`DateOrder`], even `13/07/2013`. Values are parsed one at a
/// time here, so nothing would keep the next one from being read in another order.
fn unambiguous_date(parsed: ParsedDate) -> Result<civil::Date, Invalid> {
    match parsed {
        ParsedDate::Ambiguous { .. } => Err(invalid!(
            "it could have the day or the month first; put the year first, like 2013-07-01"
        )),
        _ => parsed
            .read(DateOrder::YearFirst)
            .ok_or_else(|| invalid!("the calendar has no such day")),
    }
}

/// Parses a duration like `500ms`, `1h30m` or `7d`. It must be a whole number of milliseconds.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    let exact = |span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours());
    let duration =
        text.parse().and_then(exact).ok().and_then(|signed| Duration::try_from(signed).ok());
    duration
        .filter(|duration| {
            *duration <= limits::DURATION && duration.subsec_nanos() % 1_000_000 == 0
        })
        .ok_or_else(|| {
            let max_days = limits::DURATION.as_secs() / Duration::from_hours(24).as_secs();
            invalid!("a duration is a number with ms, s, m, h or d, like 10s, up to {max_days}d")
        })
}

/// A duration in nanoseconds, saturating at `i64::MAX`.
pub fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Every time that there is.
pub const ALL: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// Whether two ranges of time share an instant.
pub fn overlap(one: &RangeInclusive<i64>, other: &RangeInclusive<i64>) -> bool {
    one.start() <= other.end() && other.start() <= one.end()
}

/// The times that are in both ranges.
pub fn intersection(one: &RangeInclusive<i64>, other: &RangeInclusive<i64>) -> RangeInclusive<i64> {
    *one.start().max(other.start())..=*one.end().min(other.end())
}

/// Formats a time as RFC 3339 in UTC, with only as many fractional digits as it needs.
pub fn format(nanos: i64) -> impl fmt::Display {
    // This cannot fail: jiff's range is far wider than that of 64-bit nanoseconds.
    Timestamp::from_nanosecond(nanos.into()).unwrap_or_default()
}

/// Reads the system clock. This is for programs, such as the command line and the operator. Library
/// code and state machines are given the time instead, so that they are deterministic.
pub fn now() -> i64 {
    Timestamp::now().as_nanosecond().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_gives_the_same_instant() {
        for text in [
            "2013-07-01",
            "2013/7/1",
            "2013.07.01 0:00",
            "2013-07-01T00:00:00Z",
            "2013-07-01 00:00:00.000 UTC",
            "2013-07-01T02:00:00+02:00",
            "2013-06-30 19:00:00 -0500",
            " 1372636800000 ",
        ] {
            assert_eq!(
                parse(text, Precision::Milliseconds),
                Ok(1_372_636_800_000_000_000),
                "{text}"
            );
        }
    }

    #[test]
    fn ambiguous_or_impossible_times_are_refused_with_the_cause() {
        for (text, cause) in [
            ("01/07/2013", "day or the month first"),
            ("2013-02-30", "no such day"),
            ("2013-07-01 2:30 CST", "several zones"),
            ("9999-12-31", "outside"),
            ("1372636800000000000", "outside"),
        ] {
            let message = parse(text, Precision::Milliseconds).unwrap_err().0;
            assert!(message.contains(cause), "{message}");
        }
    }

    proptest! {
        #[test]
        fn formatted_times_parse_back(nanos: i64) {
            prop_assert_eq!(parse_calendar(&format(nanos).to_string()), Ok(nanos));
        }
    }
}
