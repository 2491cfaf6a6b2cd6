//! Reads the times of one column, all in the same way.

use jiff::tz::TimeZone;
use runnel_model::{
    Invalid, TimeFormat,
    calendar::{self, DateOrder, Spelt, SpeltDate, SpeltZone},
    invalid,
    time::Unit,
};

use super::{
    TimeEvidence, epoch,
    evidence::only_last_part_differs,
    format,
    names::spelt_order,
    zone::{Localiser, Reading},
};
use crate::read::{
    Refusal, Rules,
    chunk::{Heading, Place},
    excerpt,
};

#[derive(Clone)]
pub(in crate::read) struct TimeReader {
    pattern: Option<String>,
    /// Whether the pattern is only the stream's default, which a time with its own offset may ignore.
    is_pattern_optional: bool,
    numbers: Numbers,
    order: Option<DateOrder>,
    last_date: Option<SpeltDate>,
    /// Whether the user has given the zone, and so has said what an abbreviation like CST means.
    has_given_zone: bool,
    now_nanos: i64,
    pub(super) localiser: Localiser,
}

/// What a number stands for.
#[derive(Clone, Copy)]
enum Numbers {
    CompactDates,
    /// A few among dates. Each must show by itself what it is.
    Stray,
    Given(Unit),
    /// The unit puts them in 2000 to 2100.
    Shown(Unit),
    /// The cluster's precision, until a number shows another unit.
    Presumed(Unit),
}

impl TimeReader {
    pub(in crate::read) fn new(
        heading: &Heading,
        evidence: &TimeEvidence,
        format: Option<&TimeFormat>,
        zone: TimeZone,
        rules: &Rules,
    ) -> Result<Self, Refusal> {
        let column = &heading.name;
        let presumed = Numbers::Presumed(rules.target.precision.unit());
        let (numbers, pattern) = match format {
            Some(TimeFormat::Epoch(unit)) => (Numbers::Given(*unit), None),
            Some(TimeFormat::Strftime(pattern)) => (presumed, Some(pattern.clone())),
            None if evidence.has_calendar_times() => (Numbers::Stray, None),
            None if evidence.has_compact_dates() => (Numbers::CompactDates, None),
            None => (evidence.unit(column)?.map_or(presumed, Numbers::Shown), None),
        };
        let spelt_order = spelt_order(column).or_else(|| spelt_order(&heading.captions.unit));
        let order = match evidence.order(column) {
            _ if pattern.is_some() => None,
            Err(Refusal::Doubt(_)) if spelt_order.is_some() => spelt_order,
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
            localiser: Localiser::new(zone),
        })
    }

    /// What the values have been found to be, where a user might expect otherwise.
    pub(super) fn finding(&self, rules: &Rules) -> Option<String> {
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

    pub(in crate::read) fn is_utc(&self) -> bool {
        self.localiser.is_utc()
    }

    pub(in crate::read) fn is_in_doubt(&self) -> bool {
        self.localiser.is_in_doubt()
    }

    /// For the end of the rows, or of the wait for them.
    pub(in crate::read) fn finish(&mut self) -> Result<(), Invalid> {
        self.localiser.end_fold()
    }

    /// Forgets the rows, but not how they are read.
    pub(in crate::read) fn rewind(&mut self) {
        self.last_date = None;
        self.localiser.rewind();
    }

    pub(in crate::read) fn read(&mut self, text: &str, place: Place) -> Result<i64, Invalid> {
        let reading = match (&self.pattern, epoch::magnitude(text)) {
            (Some(pattern), _) => {
                let spelt = format::read(text, pattern)
                    .or_else(|cause| self.with_own_offset(text).ok_or(cause))?;
                self.calendar(Some(spelt), text)?
            }
            (None, Some(size)) => self.number(text, size)?,
            (None, None) => self.calendar(super::scan(text), text)?,
        };
        self.localiser.instant(reading, text, place)
    }

    fn with_own_offset<'a>(&self, text: &'a str) -> Option<Spelt<'a>> {
        let is_complete = |spelt: &Spelt<'_>| {
            matches!((spelt.date, spelt.zone()), (SpeltDate::Plain { .. }, SpeltZone::Offset(_)))
        };
        calendar::scan(text).filter(|spelt| self.is_pattern_optional && is_complete(spelt))
    }

    fn number(&self, text: &str, size: f64) -> Result<Reading, Invalid> {
        let nanos = match self.numbers {
            Numbers::Given(unit) => epoch::nanos(text, unit),
            Numbers::Shown(unit) => epoch::nanos_in_presumed(text, size, unit, true),
            Numbers::Presumed(unit) => epoch::nanos_in_presumed(text, size, unit, false),
            Numbers::Stray => {
                match (epoch::as_compact_date(text, self.now_nanos), epoch::recent_unit(size)) {
                    (Some(local), _) => return Ok(Reading::Local(local, None)),
                    (None, Some(unit)) => epoch::nanos(text, unit),
                    (None, None) => Err(invalid!(
                        "{} is not a time, as the dates around it are; mend the row, or remove it",
                        excerpt(text)
                    )),
                }
            }
            Numbers::CompactDates => {
                let local = epoch::as_compact_date(text, self.now_nanos);
                return local.map(|local| Reading::Local(local, None)).ok_or_else(|| {
                    invalid!("{text} is not a date, as the other numbers of the column are; give their unit or pattern with --time-format")
                });
            }
        };
        nanos.map(Reading::Instant)
    }

    fn calendar(&mut self, spelt: Option<Spelt<'_>>, text: &str) -> Result<Reading, Invalid> {
        let unreadable = |cause: &str| invalid!("{:?} is not a time: {cause}", excerpt(text));
        let spelt = spelt.ok_or_else(|| match calendar::scan_clock(text) {
            Some(_) => unreadable("it has no date; name a date and a clock with --time-column A,B, or give --time-column none"),
            None => unreadable("write it like 2013-07-01T14:30:00Z, or give --time-format or --time-column"),
        })?;
        let order = self.order_for(&spelt).map_err(unreadable)?;
        let local = spelt.local(order).ok_or_else(|| match spelt.date {
            SpeltDate::Open { .. } => unreadable(
                "the calendar has no such day, with its parts in the order of the other rows",
            ),
            _ => unreadable("the calendar has no such day"),
        })?;
        match spelt.zone() {
            SpeltZone::Offset(offset) => Ok(Reading::Local(local, Some(offset))),
            SpeltZone::Ambiguous(name) if !self.has_given_zone => {
                Err(unreadable(&format!("{name} is the name of several zones; give --time-zone")))
            }
            _ => Ok(Reading::Local(local, None)),
        }
    }

    fn order_for(&mut self, spelt: &Spelt<'_>) -> Result<DateOrder, &'static str> {
        if !matches!(spelt.date, SpeltDate::Open { .. }) {
            return Ok(DateOrder::YearFirst);
        }
        let last = self.last_date.replace(spelt.date);
        if self.order != Some(DateOrder::YearFirst)
            && last.is_some_and(|last| only_last_part_differs(last, spelt.date))
            && spelt.date.read(DateOrder::YearFirst).is_some()
        {
            return Err("it could have the year first; give --time-format");
        }
        if let Some(order) = self.order {
            return Ok(order);
        }
        match [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| spelt.date.read(order)) {
            [one, other] if one == other => Ok(DateOrder::DayFirst),
            [Some(_), None] => Ok(*self.order.insert(DateOrder::DayFirst)),
            [None, Some(_)] => Ok(*self.order.insert(DateOrder::MonthFirst)),
            _ => Err("it could have the day or the month first; give --time-format"),
        }
    }
}
