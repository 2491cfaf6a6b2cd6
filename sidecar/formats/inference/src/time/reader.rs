//! Parses the times in one column.

use jiff::tz::TimeZone;
use runnel_model::{
    Invalid, TimeFormat,
    calendar::{self, DateOrder, ParsedDate, ParsedDateTime, ParsedZone},
    invalid,
    time::Unit,
};
use runnel_records::{Heading, Location, Rules, excerpt};

use super::{
    epoch,
    evidence::{TimeEvidence, only_last_part_differs},
    format,
    interval::scan_start,
    names::order_in_name,
    zone::{ParsedTime, ZoneResolver},
};
use crate::{error::InferenceError, faults::Faults};

/// Parses every value of a column with the same pattern, unit and order of day and month.
#[derive(Clone)]
pub(crate) struct TimeReader {
    pattern: Option<String>,
    /// Whether the pattern is only the stream's default. A complete time with its own offset is
    /// then accepted even if it does not match.
    is_pattern_optional: bool,
    numbers: Numbers,
    order: Option<DateOrder>,
    last_date: Option<ParsedDate>,
    /// Whether the user has given the zone. An ambiguous abbreviation like CST is then taken to
    /// mean it.
    has_given_zone: bool,
    now_nanos: i64,
    /// Whether a date has shown that the order of its parts is not known.
    is_order_in_doubt: bool,
    pub(super) zone_resolver: ZoneResolver,
}

/// How the numbers in the column are interpreted.
#[derive(Clone, Copy)]
enum Numbers {
    /// They are the digits of dates, like 20240501.
    CompactDates,
    /// They are a few numbers among dates, so each is interpreted on its own.
    Stray,
    /// The user has given the unit.
    Given(Unit),
    /// The values have shown the unit: it puts them in the years 2000 to 2100.
    Shown(Unit),
    /// The unit is assumed to be the cluster's precision. A number that suggests another is
    /// refused.
    Presumed(Unit),
}

impl TimeReader {
    pub(crate) fn new(
        heading: &Heading,
        evidence: &TimeEvidence,
        format: Option<&TimeFormat>,
        zone: TimeZone,
        rules: &Rules,
    ) -> Result<Self, InferenceError> {
        let column = &heading.name;
        let presumed = Numbers::Presumed(rules.target.precision.unit());
        let (numbers, pattern) = match format {
            Some(TimeFormat::Epoch(unit)) => (Numbers::Given(*unit), None),
            Some(TimeFormat::Strftime(pattern)) => (presumed, Some(pattern.clone())),
            None if evidence.has_calendar_times() => (Numbers::Stray, None),
            None if evidence.has_compact_dates() => (Numbers::CompactDates, None),
            None => (evidence.unit(column, rules)?.map_or(presumed, Numbers::Shown), None),
        };
        let order_in_name =
            order_in_name(column).or_else(|| order_in_name(&heading.time_hints.unit));
        let order = match evidence.order(column) {
            _ if pattern.is_some() => None,
            Err(InferenceError::Ambiguous(_)) if order_in_name.is_some() => order_in_name,
            shown => shown?,
        };
        Ok(Self {
            order,
            pattern,
            is_pattern_optional: rules.options.settings.time_format.is_none(),
            numbers,
            last_date: None,
            has_given_zone: rules.zone.is_some(),
            now_nanos: rules.now_nanos,
            is_order_in_doubt: false,
            zone_resolver: ZoneResolver::new(zone),
        })
    }

    /// A phrase that tells the user how the values are read, if that might surprise them.
    pub(super) fn explanation(&self, rules: &Rules) -> Option<String> {
        match (self.numbers, self.order) {
            (Numbers::Shown(unit), _) if unit != rules.target.precision.unit() => {
                Some(format!("in {} since 1970", unit.symbol()))
            }
            (Numbers::CompactDates, _) => Some("as the digits of a date".into()),
            (_, Some(DateOrder::DayFirst)) => Some("with the day first".into()),
            (_, Some(DateOrder::MonthFirst)) => Some("with the month first".into()),
            (_, Some(DateOrder::YearFirst)) => Some("with the year first".into()),
            _ => None,
        }
    }

    pub(crate) fn is_utc(&self) -> bool {
        self.zone_resolver.is_utc()
    }

    pub(crate) fn needs_confirmation(&self) -> bool {
        self.zone_resolver.needs_confirmation()
    }

    /// Ends the input, or the wait for more. Fails if the last rows are still ambiguous.
    pub(crate) fn finish(&mut self) -> Result<(), Invalid> {
        self.zone_resolver.end_fold()
    }

    /// Forgets the rows seen so far, but keeps the way of parsing them.
    pub(crate) fn rewind(&mut self) {
        self.last_date = None;
        self.zone_resolver.rewind();
    }

    pub(crate) fn read(&mut self, text: &str, location: Location) -> Result<i64, Invalid> {
        let time = match (&self.pattern, epoch::magnitude(text)) {
            (Some(pattern), _) => {
                let parsed = format::read(text, pattern)
                    .or_else(|cause| self.with_own_offset(text).ok_or(cause))?;
                self.calendar(Some(parsed), text)?
            }
            (None, Some(size)) => self.number(text, size)?,
            (None, None) => self.calendar(scan_start(text), text)?,
        };
        self.zone_resolver.instant(time, text, location)
    }

    /// Returns the time that was read for `row`, or `None` if that row is set aside. An error that
    /// puts other rows in doubt too always fails the input.
    pub(crate) fn or_fault(
        &self,
        time: Result<i64, Invalid>,
        row: usize,
        faults: &mut Faults,
    ) -> Result<Option<i64>, Invalid> {
        match time {
            Ok(nanos) => Ok(Some(nanos)),
            Err(cause) if self.is_order_in_doubt || self.zone_resolver.is_in_doubt => Err(cause),
            Err(cause) => faults.add(row, cause).map(|()| None),
        }
    }

    fn with_own_offset<'a>(&self, text: &'a str) -> Option<ParsedDateTime<'a>> {
        let is_complete = |parsed: &ParsedDateTime<'_>| {
            matches!(
                (parsed.date, parsed.zone()),
                (ParsedDate::Plain { .. }, ParsedZone::Offset(_))
            )
        };
        calendar::scan(text).filter(|parsed| self.is_pattern_optional && is_complete(parsed))
    }

    fn number(&self, text: &str, size: f64) -> Result<ParsedTime, Invalid> {
        let nanos = match self.numbers {
            Numbers::Given(unit) => epoch::nanos(text, unit),
            Numbers::Shown(unit) => epoch::nanos_in_presumed(text, size, unit, true),
            Numbers::Presumed(unit) => epoch::nanos_in_presumed(text, size, unit, false),
            Numbers::Stray => {
                match (epoch::as_compact_date(text, self.now_nanos), epoch::recent_unit(size)) {
                    (Some(local), _) => return Ok(ParsedTime::Local(local, None)),
                    (None, Some(unit)) => epoch::nanos(text, unit),
                    (None, None) => Err(invalid!(
                        "{} is not a time, as the dates around it are; mend the row, or remove it",
                        excerpt(text)
                    )),
                }
            }
            Numbers::CompactDates => {
                let local = epoch::as_compact_date(text, self.now_nanos);
                return local.map(|local| ParsedTime::Local(local, None)).ok_or_else(|| {
                    invalid!("{text} is not a date, as the other numbers of the column are; give their unit or pattern with --time-format")
                });
            }
        };
        nanos.map(ParsedTime::Instant)
    }

    fn calendar(
        &mut self,
        parsed: Option<ParsedDateTime<'_>>,
        text: &str,
    ) -> Result<ParsedTime, Invalid> {
        let unreadable = |cause: &str| invalid!("{:?} is not a time: {cause}", excerpt(text));
        let parsed = parsed.ok_or_else(|| match calendar::scan_time_of_day(text) {
            Some(_) => unreadable("it has no date; name a date and a clock with --time-column A,B, or give --time-column none"),
            None => unreadable("write it like 2013-07-01T14:30:00Z, or give --time-format or --time-column"),
        })?;
        let order = self.order_for(&parsed);
        self.is_order_in_doubt |= order.is_err();
        let order = order.map_err(unreadable)?;
        let local = parsed.local(order).ok_or_else(|| match parsed.date {
            ParsedDate::Ambiguous { .. } => unreadable(
                "the calendar has no such day, with its parts in the order of the other rows",
            ),
            _ => unreadable("the calendar has no such day"),
        })?;
        match parsed.zone() {
            ParsedZone::Offset(offset) => Ok(ParsedTime::Local(local, Some(offset))),
            ParsedZone::Ambiguous(name) if !self.has_given_zone => {
                Err(unreadable(&format!("{name} is the name of several zones; give --time-zone")))
            }
            _ => Ok(ParsedTime::Local(local, None)),
        }
    }

    fn order_for(&mut self, parsed: &ParsedDateTime<'_>) -> Result<DateOrder, &'static str> {
        if !matches!(parsed.date, ParsedDate::Ambiguous { .. }) {
            return Ok(DateOrder::YearFirst);
        }
        let last = self.last_date.replace(parsed.date);
        if self.order != Some(DateOrder::YearFirst)
            && last.is_some_and(|last| only_last_part_differs(last, parsed.date))
            && parsed.date.read(DateOrder::YearFirst).is_some()
        {
            return Err("it could have the year first; give --time-format");
        }
        if let Some(order) = self.order {
            return Ok(order);
        }
        match [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| parsed.date.read(order)) {
            [one, other] if one == other => Ok(DateOrder::DayFirst),
            [Some(_), None] => Ok(*self.order.insert(DateOrder::DayFirst)),
            [None, Some(_)] => Ok(*self.order.insert(DateOrder::MonthFirst)),
            _ => Err("it could have the day or the month first; give --time-format"),
        }
    }
}
