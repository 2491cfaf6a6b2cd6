//! Gathers evidence on whether a column holds times, and on how they are written.

use itertools::Itertools;
use runnel_model::{
    calendar::{self, DateOrder, ParsedDate, ParsedDateTime, ParsedZone},
    invalid,
    time::Unit,
};
use runnel_records::{Example, Location, Rules};
use xxhash_rust::xxh3::xxh3_64;

use super::{epoch, format, interval::scan_start};
use crate::error::InferenceError;

/// If a column shows no time in this many values, the rest are not examined, unless its name
/// suggests a time.
pub(crate) const MAX_VALUES_WITHOUT_TIME: usize = 32;
const UTC_NAMES: [&str; 6] = ["utc", "gmt", "etc/utc", "z", "0", "+00:00"];
const ORDERS: [DateOrder; 3] = [DateOrder::DayFirst, DateOrder::MonthFirst, DateOrder::YearFirst];

/// What most of a column's values are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Empty,
    DateTime,
    Date,
    TimeOfDay,
    /// Numbers that could be times since 1970.
    LargeNumber,
    SmallNumber,
    Other,
}

/// Counts of the kinds of value that a column has had, with examples for error messages.
#[derive(Default)]
pub(crate) struct TimeEvidence {
    pub(super) first: Option<Example>,
    /// The first value that is not a name for UTC. It matters if the column holds time zones.
    pub(super) first_not_utc: Option<Example>,
    values: u64,
    date_times: u64,
    /// How many of `date_times` are at midnight, which is how a spreadsheet may write a date.
    midnights: u64,
    dates: u64,
    times_of_day: u64,
    /// How many of `dates` could also be versions or codes, like 1.2.24.
    weak_dates: u64,
    /// How many of `dates` could also be times of day, like 18.00.00.
    dotted_times: u64,
    /// Whether any value has a time of day but no zone.
    pub(super) has_local_times: bool,
    last_digest: Option<u64>,
    /// Whether two consecutive rows have had the same value.
    has_repeats: bool,
    numbers: u64,
    large_numbers: u64,
    /// How many of `numbers` could be times between 2000 and a year from now.
    current_numbers: u64,
    /// How many of `numbers` are the digits of a date, like 20240501.
    compact_dates: u64,
    pub(super) max_digits: usize,
    /// For each of [`Unit::ALL`], the first number that is a time in 2000 to 2100 in that unit.
    pub(super) units: [Option<Example>; 4],
    /// For each unit, how many numbers are such times.
    unit_counts: [u64; 4],
    orders: Orders,
    /// Whether the column has an Arrow timestamp type.
    pub(super) is_typed: bool,
}

impl TimeEvidence {
    /// Whether enough values have been seen to say that the column holds no times.
    pub(crate) fn is_ruled_out(&self) -> bool {
        self.values >= MAX_VALUES_WITHOUT_TIME as u64
            && self.dates + self.date_times + self.times_of_day == 0
            && !self.has_compact_dates()
            && !self.is_all_current()
    }

    pub(crate) fn observe(&mut self, text: &str, location: Location, rules: &Rules) {
        Example::keep_first(&mut self.first, location, text);
        if self.first_not_utc.is_none()
            && !UTC_NAMES.iter().any(|name| name.eq_ignore_ascii_case(text))
        {
            Example::keep_first(&mut self.first_not_utc, location, text);
        }
        self.values += 1;
        let digest = xxh3_64(text.as_bytes());
        self.has_repeats |= self.last_digest.replace(digest) == Some(digest);
        if let Some(parsed) = format::read_given(text, rules) {
            self.observe_calendar(parsed, text, location);
        } else if let Some(number) = epoch::magnitude(text) {
            self.numbers += 1;
            self.large_numbers += u64::from(number >= epoch::LARGE);
            self.current_numbers += u64::from(epoch::is_current(number, rules.now_nanos));
            self.max_digits = self.max_digits.max(text.trim_end_matches(".0").len());
            self.compact_dates +=
                u64::from(epoch::as_compact_date(text, rules.now_nanos).is_some());
            if let Some(unit) = epoch::recent_unit(number) {
                self.unit_counts[unit as usize] += 1;
                Example::keep_first(&mut self.units[unit as usize], location, text);
            }
        } else if let Some(parsed) = scan_start(text) {
            self.observe_calendar(parsed, text, location);
        } else if calendar::scan_time_of_day(text).is_some() {
            self.times_of_day += 1;
        }
    }

    fn observe_calendar(
        &mut self,
        ParsedDateTime { date, time_of_day }: ParsedDateTime<'_>,
        text: &str,
        location: Location,
    ) {
        self.dates += u64::from(time_of_day.is_none());
        self.date_times += u64::from(time_of_day.is_some());
        self.midnights += u64::from(time_of_day.is_some_and(|time_of_day| time_of_day.nanos == 0));
        let is_weak = matches!(
            date,
            ParsedDate::Month { .. }
                | ParsedDate::Ambiguous { has_full_year: false, separator: b'.' | b'-', .. }
        );
        let exists = ORDERS.iter().any(|order| date.read(*order).is_some());
        self.weak_dates += u64::from(time_of_day.is_none() && (is_weak || !exists));
        let is_dotted_time = matches!(
            date,
            ParsedDate::Ambiguous {
                parts: [0..=24, 0..60, 0..60],
                has_full_year: false,
                separator: b'.'
            }
        );
        self.dotted_times += u64::from(time_of_day.is_none() && is_dotted_time);
        self.has_local_times |=
            time_of_day.is_some_and(|time_of_day| time_of_day.zone == ParsedZone::Unstated);
        self.orders.observe(date, text, location);
    }

    /// Records `count` values of a column that has an Arrow timestamp type.
    pub(crate) fn observe_timestamps(
        &mut self,
        count: usize,
        midnights: usize,
        is_local: bool,
        first: Example,
    ) {
        self.first.get_or_insert(first);
        self.values += count as u64;
        self.date_times += count as u64;
        self.midnights += midnights as u64;
        self.has_local_times |= is_local;
        self.is_typed = true;
    }

    pub(super) fn shape(&self) -> Shape {
        let is_most = |count: u64| 2 * count >= self.values;
        match () {
            () if self.values == 0 => Shape::Empty,
            () if is_most(self.date_times + self.dates) && self.date_times > 0 => Shape::DateTime,
            () if is_most(self.dates) || self.has_compact_dates() && self.max_digits == 8 => {
                Shape::Date
            }
            () if self.has_compact_dates() => Shape::DateTime,
            () if is_most(self.times_of_day) => Shape::TimeOfDay,
            // One large number is enough, because a device may count from 0 until its clock is set.
            () if is_most(self.numbers) && self.large_numbers > 0 => Shape::LargeNumber,
            () if is_most(self.numbers) => Shape::SmallNumber,
            () => Shape::Other,
        }
    }

    pub(super) fn has_compact_dates(&self) -> bool {
        self.compact_dates > 0 && 2 * self.compact_dates >= self.values
    }

    pub(super) fn is_all_current(&self) -> bool {
        self.values > 0 && self.current_numbers == self.values
    }

    pub(super) fn has_calendar_times(&self) -> bool {
        self.dates + self.date_times > 0
    }

    pub(super) fn has_numbers(&self) -> bool {
        2 * self.numbers >= self.values && self.values > 0
    }

    pub(super) fn has_recent_numbers(&self) -> bool {
        self.units.iter().any(Option::is_some) && 2 * self.large_numbers >= self.values
    }

    /// Whether the values alone show that these are times, whatever the column is called.
    pub(super) fn clearly_holds_times(&self) -> bool {
        2 * (self.date_times + self.dates - self.weak_dates) > self.values
            || self.values > 1 && self.compact_dates == self.values
    }

    pub(super) fn could_be_times_of_day(&self) -> bool {
        self.shape() == Shape::TimeOfDay || self.values > 0 && self.dotted_times == self.values
    }

    /// Whether no date repeats in consecutive rows, which suggests one row a day.
    pub(super) fn is_daily(&self) -> bool {
        self.values > 1 && !self.has_repeats
    }

    pub(super) fn is_all_midnight(&self) -> bool {
        self.midnights > 0 && self.midnights == self.date_times
    }

    /// The unit in which the numbers are times in 2000 to 2100, if any. Fails if they suggest two
    /// units, unless most have one of them and the others can be set aside.
    pub(super) fn unit(&self, column: &str, rules: &Rules) -> Result<Option<Unit>, InferenceError> {
        let total: u64 = self.unit_counts.iter().sum();
        let usual = Unit::ALL.into_iter().find(|unit| 2 * self.unit_counts[*unit as usize] > total);
        if usual.is_some() && rules.sets_aside() {
            return Ok(usual);
        }
        let mut found = Unit::ALL
            .into_iter()
            .zip(&self.units)
            .filter_map(|(unit, first)| Some((unit, first.as_ref()?)));
        match (found.next(), found.next()) {
            (Some((unit, one)), Some((other_unit, other))) => Err(InferenceError::Invalid(other.error(
                column,
                format_args!(
                    "looks like a time in {}, but {:?} on {} like one in {}; if the column has one unit, give it with --time-format",
                    other_unit.symbol(),
                    one.text,
                    one.location,
                    unit.symbol()
                ),
            ))),
            (found, _) => Ok(found.map(|(unit, _)| unit)),
        }
    }

    /// The order of day, month and year. Returns `None` if no date so far depends on it.
    pub(super) fn order(&self, column: &str) -> Result<Option<DateOrder>, InferenceError> {
        self.orders.settle(column)
    }
}

/// The evidence on the order of the parts in dates like 01/02/03.
#[derive(Default)]
struct Orders {
    /// For each of [`ORDERS`], the first date that is invalid in that order.
    ruled_out: [Option<Example>; 3],
    /// The first date whose meaning depends on the order.
    order_dependent: Option<Example>,
    last: Option<ParsedDate>,
    /// Whether something suggests that a two-digit year comes first. That is rare, so it is not
    /// considered otherwise.
    may_be_year_first: bool,
}

impl Orders {
    fn observe(&mut self, date: ParsedDate, text: &str, location: Location) {
        let ParsedDate::Ambiguous { has_full_year, separator, .. } = date else { return };
        let dates = ORDERS.map(|order| date.read(order));
        // A date that is invalid in every order is no evidence. It is refused when it is converted.
        if dates.iter().all(Option::is_none) {
            return;
        }
        for (date, ruled_out) in dates.iter().zip(&mut self.ruled_out) {
            if date.is_none() {
                Example::keep_first(ruled_out, location, text);
            }
        }
        let steps_in_last_part =
            self.last.replace(date).is_some_and(|last| only_last_part_differs(last, date));
        self.may_be_year_first |= !has_full_year && (separator == b'-' || steps_in_last_part);
        let rivals = if self.may_be_year_first { &dates[..] } else { &dates[..2] };
        if !rivals.iter().all_equal() || dates[0].is_none() {
            Example::keep_first(&mut self.order_dependent, location, text);
        }
    }

    fn settle(&self, column: &str) -> Result<Option<DateOrder>, InferenceError> {
        let Some(order_dependent) = &self.order_dependent else { return Ok(None) };
        let [not_day_first, not_month_first, not_year_first] = &self.ruled_out;
        let could_be_year_first = not_year_first.is_none() && self.may_be_year_first;
        let ambiguous = |choices: &str, orders: [&str; 2]| {
            let [one, other] = orders.map(|order| format::like(&order_dependent.text, order));
            let cause = format_args!(
                "is not a time: it could have {choices} first, and no other row settles that; give --time-format, like \"{one}\" or \"{other}\""
            );
            Err(InferenceError::Ambiguous(order_dependent.error(column, cause)))
        };
        match (not_day_first, not_month_first) {
            (Some(_), Some(_)) if not_year_first.is_none() => Ok(Some(DateOrder::YearFirst)),
            (Some(month_first), Some(day_first)) => Err(InferenceError::Invalid(invalid!(
                "column {column:?} has the day first in {:?} on {}, but the month first in {:?} on {}; write all dates one way",
                day_first.text,
                day_first.location,
                month_first.text,
                month_first.location
            ))),
            (None, None) => ambiguous("the day or the month", ["dmy", "mdy"]),
            (None, _) if could_be_year_first => ambiguous("the year or the day", ["ymd", "dmy"]),
            (_, None) if could_be_year_first => ambiguous("the year or the month", ["ymd", "mdy"]),
            (None, Some(_)) => Ok(Some(DateOrder::DayFirst)),
            (Some(_), None) => Ok(Some(DateOrder::MonthFirst)),
        }
    }
}

/// Whether two dates differ like 24/05/21 and 24/05/22. They are more likely a day apart than a
/// year, which suggests that the year comes first.
pub(super) fn only_last_part_differs(one: ParsedDate, other: ParsedDate) -> bool {
    match (one, other) {
        (
            ParsedDate::Ambiguous { parts: one, has_full_year: false, .. },
            ParsedDate::Ambiguous { parts: other, .. },
        ) => one[..2] == other[..2] && one[2] != other[2],
        _ => false,
    }
}
