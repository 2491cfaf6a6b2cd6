//! What a column's values show about time.

use itertools::Itertools;
use runnel_model::{
    calendar::{self, DateOrder, Spelt, SpeltDate, SpeltZone},
    invalid,
    time::Unit,
};

use xxhash_rust::xxh3::xxh3_64;

use super::{epoch, format};
use crate::read::{
    Refusal, Rules,
    chunk::{Example, Place},
};

/// A column that has shown no time in this many values is not looked at further, unless its name asks for it.
pub(in crate::read) const PATIENCE: usize = 32;
const UTC_NAMES: [&str; 6] = ["utc", "gmt", "etc/utc", "z", "0", "+00:00"];
const ORDERS: [DateOrder; 3] = [DateOrder::DayFirst, DateOrder::MonthFirst, DateOrder::YearFirst];

/// What most of a column's values are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Empty,
    DateAndClock,
    Date,
    Clock,
    /// Numbers that could be times since 1970.
    LargeNumber,
    SmallNumber,
    Other,
}

#[derive(Default)]
pub(in crate::read) struct TimeEvidence {
    pub(super) first: Option<Example>,
    /// For a column of zones.
    pub(super) first_not_utc: Option<Example>,
    values: u64,
    dates_and_clocks: u64,
    /// Those among them that are at midnight, as a spreadsheet may write a date.
    midnights: u64,
    dates: u64,
    clocks: u64,
    /// Those among the dates that could as well be versions or codes, like 1.2.24.
    weak_dates: u64,
    /// Those among the dates that could as well be clocks, like 18.00.00.
    dotted_clocks: u64,
    /// Whether any value has a clock and no zone.
    pub(super) has_local_clocks: bool,
    last_digest: Option<u64>,
    /// Whether neighbouring rows have had the same value.
    has_repeats: bool,
    numbers: u64,
    large_numbers: u64,
    /// Those that would be times from 2000 to a year ahead.
    current_numbers: u64,
    /// Numbers that spell a date, like 20240501.
    compact_dates: u64,
    pub(super) max_digits: usize,
    /// For each of [`Unit::ALL`], the first number that it puts in 2000 to 2100.
    pub(super) units: [Option<Example>; 4],
    orders: Orders,
    /// Whether the column has a type of times.
    pub(super) is_typed: bool,
}

impl TimeEvidence {
    pub(in crate::read) fn is_hopeless(&self) -> bool {
        self.values >= PATIENCE as u64
            && self.dates + self.dates_and_clocks + self.clocks == 0
            && !self.has_compact_dates()
            && !self.is_all_current()
    }

    pub(in crate::read) fn observe(&mut self, text: &str, place: Place, rules: &Rules) {
        Example::keep_first(&mut self.first, place, text);
        if self.first_not_utc.is_none()
            && !UTC_NAMES.iter().any(|name| name.eq_ignore_ascii_case(text))
        {
            Example::keep_first(&mut self.first_not_utc, place, text);
        }
        self.values += 1;
        let digest = xxh3_64(text.as_bytes());
        self.has_repeats |= self.last_digest.replace(digest) == Some(digest);
        if let Some(spelt) = format::read_given(text, rules) {
            self.observe_calendar(spelt, text, place);
        } else if let Some(number) = epoch::magnitude(text) {
            self.numbers += 1;
            self.large_numbers += u64::from(number >= epoch::LARGE);
            self.current_numbers += u64::from(epoch::is_current(number, rules.now_nanos));
            self.max_digits = self.max_digits.max(text.trim_end_matches(".0").len());
            self.compact_dates +=
                u64::from(epoch::as_compact_date(text, rules.now_nanos).is_some());
            if let Some(unit) = epoch::recent_unit(number) {
                Example::keep_first(&mut self.units[unit as usize], place, text);
            }
        } else if let Some(spelt) = super::scan(text) {
            self.observe_calendar(spelt, text, place);
        } else if calendar::scan_clock(text).is_some() {
            self.clocks += 1;
        }
    }

    fn observe_calendar(&mut self, Spelt { date, clock }: Spelt<'_>, text: &str, place: Place) {
        self.dates += u64::from(clock.is_none());
        self.dates_and_clocks += u64::from(clock.is_some());
        self.midnights += u64::from(clock.is_some_and(|clock| clock.nanos == 0));
        let is_weak = matches!(
            date,
            SpeltDate::Month { .. }
                | SpeltDate::Open { has_full_year: false, separator: b'.' | b'-', .. }
        );
        let exists = ORDERS.iter().any(|order| date.read(*order).is_some());
        self.weak_dates += u64::from(clock.is_none() && (is_weak || !exists));
        let is_dotted_clock = matches!(
            date,
            SpeltDate::Open {
                parts: [0..=24, 0..60, 0..60],
                has_full_year: false,
                separator: b'.'
            }
        );
        self.dotted_clocks += u64::from(clock.is_none() && is_dotted_clock);
        self.has_local_clocks |= clock.is_some_and(|clock| clock.zone == SpeltZone::Unstated);
        self.orders.observe(date, text, place);
    }

    /// For a column whose type is a timestamp.
    pub(in crate::read) fn observe_timestamps(
        &mut self,
        count: usize,
        midnights: usize,
        is_local: bool,
        first: Example,
    ) {
        self.first.get_or_insert(first);
        self.values += count as u64;
        self.dates_and_clocks += count as u64;
        self.midnights += midnights as u64;
        self.has_local_clocks |= is_local;
        self.is_typed = true;
    }

    pub(super) fn shape(&self) -> Shape {
        let is_most = |count: u64| 2 * count >= self.values;
        match () {
            () if self.values == 0 => Shape::Empty,
            () if is_most(self.dates_and_clocks + self.dates) && self.dates_and_clocks > 0 => {
                Shape::DateAndClock
            }
            () if is_most(self.dates) || self.has_compact_dates() && self.max_digits == 8 => {
                Shape::Date
            }
            () if self.has_compact_dates() => Shape::DateAndClock,
            () if is_most(self.clocks) => Shape::Clock,
            // A device may count from 0 until its clock is set.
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
        self.dates + self.dates_and_clocks > 0
    }

    pub(super) fn has_numbers(&self) -> bool {
        2 * self.numbers >= self.values && self.values > 0
    }

    pub(super) fn has_recent_numbers(&self) -> bool {
        self.units.iter().any(Option::is_some) && 2 * self.large_numbers >= self.values
    }

    /// Whether the values alone show times, whatever the column is called.
    pub(super) fn is_telling(&self) -> bool {
        2 * (self.dates_and_clocks + self.dates - self.weak_dates) > self.values
            || self.values > 1 && self.compact_dates == self.values
    }

    pub(super) fn could_be_clocks(&self) -> bool {
        self.shape() == Shape::Clock || self.values > 0 && self.dotted_clocks == self.values
    }

    /// Whether it is sure that rows differ by their dates alone.
    pub(super) fn is_daily(&self) -> bool {
        self.values > 1 && !self.has_repeats
    }

    pub(super) fn is_all_midnight(&self) -> bool {
        self.midnights > 0 && self.midnights == self.dates_and_clocks
    }

    /// The one unit that puts the numbers in 2000 to 2100, if any does.
    pub(super) fn unit(&self, column: &str) -> Result<Option<Unit>, Refusal> {
        let mut found = Unit::ALL
            .into_iter()
            .zip(&self.units)
            .filter_map(|(unit, first)| Some((unit, first.as_ref()?)));
        match (found.next(), found.next()) {
            (Some((unit, one)), Some((other_unit, other))) => Err(Refusal::Fault(other.fault(
                column,
                format_args!(
                    "looks like a time in {}, but {:?} on {} like one in {}; if the column has one unit, give it with --time-format",
                    other_unit.symbol(),
                    one.text,
                    one.place,
                    unit.symbol()
                ),
            ))),
            (found, _) => Ok(found.map(|(unit, _)| unit)),
        }
    }

    /// None if no date has needed one so far.
    pub(super) fn order(&self, column: &str) -> Result<Option<DateOrder>, Refusal> {
        self.orders.settle(column)
    }
}

/// The evidence on dates like 01/02/03.
#[derive(Default)]
struct Orders {
    /// For each of [`ORDERS`], the first date that it cannot read.
    ruled_out: [Option<Example>; 3],
    /// The first date that the orders read differently.
    telling: Option<Example>,
    last: Option<SpeltDate>,
    /// The year is rarely first in two digits, so that counts only with a sign of it.
    may_be_year_first: bool,
}

impl Orders {
    fn observe(&mut self, date: SpeltDate, text: &str, place: Place) {
        let SpeltDate::Open { has_full_year, separator, .. } = date else { return };
        let readings = ORDERS.map(|order| date.read(order));
        // It is refused later, for what it is.
        if readings.iter().all(Option::is_none) {
            return;
        }
        for (reading, ruled_out) in readings.iter().zip(&mut self.ruled_out) {
            if reading.is_none() {
                Example::keep_first(ruled_out, place, text);
            }
        }
        let steps_in_last_part =
            self.last.replace(date).is_some_and(|last| only_last_part_differs(last, date));
        self.may_be_year_first |= !has_full_year && (separator == b'-' || steps_in_last_part);
        let rivals = if self.may_be_year_first { &readings[..] } else { &readings[..2] };
        if !rivals.iter().all_equal() || readings[0].is_none() {
            Example::keep_first(&mut self.telling, place, text);
        }
    }

    fn settle(&self, column: &str) -> Result<Option<DateOrder>, Refusal> {
        let Some(telling) = &self.telling else { return Ok(None) };
        let [not_day_first, not_month_first, not_year_first] = &self.ruled_out;
        let could_be_year_first = not_year_first.is_none() && self.may_be_year_first;
        let doubt = |choices: &str, orders: [&str; 2]| {
            let [one, other] = orders.map(|order| format::like(&telling.text, order));
            let cause = format_args!(
                "is not a time: it could have {choices} first, and no other row settles that; give --time-format, like \"{one}\" or \"{other}\""
            );
            Err(Refusal::Doubt(telling.fault(column, cause)))
        };
        match (not_day_first, not_month_first) {
            (Some(_), Some(_)) if not_year_first.is_none() => Ok(Some(DateOrder::YearFirst)),
            (Some(month_first), Some(day_first)) => Err(Refusal::Fault(invalid!(
                "column {column:?} has the day first in {:?} on {}, but the month first in {:?} on {}; write all dates one way",
                day_first.text,
                day_first.place,
                month_first.text,
                month_first.place
            ))),
            (None, None) => doubt("the day or the month", ["dmy", "mdy"]),
            (None, _) if could_be_year_first => doubt("the year or the day", ["ymd", "dmy"]),
            (_, None) if could_be_year_first => doubt("the year or the month", ["ymd", "mdy"]),
            (None, Some(_)) => Ok(Some(DateOrder::DayFirst)),
            (Some(_), None) => Ok(Some(DateOrder::MonthFirst)),
        }
    }
}

/// Like 24/05/21 and 24/05/22, which are likelier a day apart than a year.
pub(super) fn only_last_part_differs(one: SpeltDate, other: SpeltDate) -> bool {
    match (one, other) {
        (
            SpeltDate::Open { parts: one, has_full_year: false, .. },
            SpeltDate::Open { parts: other, .. },
        ) => one[..2] == other[..2] && one[2] != other[2],
        _ => false,
    }
}
