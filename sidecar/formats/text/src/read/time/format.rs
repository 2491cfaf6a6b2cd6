//! Times in the pattern that the user has given.

use itertools::Itertools;
use jiff::{civil, fmt::strtime::BrokenDownTime, tz::Offset};
use runnel_model::{
    Invalid, TimeFormat,
    calendar::{self, Clock, Spelt, SpeltDate, SpeltZone},
    invalid,
};

use crate::read::{Rules, excerpt};

/// The time in `text`, if the user has given a pattern and `text` is in it.
pub(super) fn read_given<'a>(text: &'a str, rules: &Rules) -> Option<Spelt<'a>> {
    match &rules.settings.time_format {
        Some(TimeFormat::Strftime(pattern)) => read(text, pattern).ok(),
        _ => None,
    }
}

pub(super) fn has_clock(pattern: &str) -> bool {
    let mut directives =
        pattern.split('%').skip(1).filter_map(|rest| rest.chars().find(char::is_ascii_alphabetic));
    directives.any(|letter| "HIklRTXcrs".contains(letter))
}

/// A pattern with no clock only says how the date is written. Any clock may follow, in the usual spellings.
pub(super) fn read<'a>(text: &'a str, pattern: &str) -> Result<Spelt<'a>, Invalid> {
    let unreadable = |cause: &str| {
        invalid!("{:?} is not a time like {pattern:?}: {}", excerpt(text), excerpt(cause))
    };
    let (parts, length) = BrokenDownTime::parse_prefix(pattern, text)
        .map_err(|cause| unreadable(&cause.to_string()))?;
    let has_clock =
        parts.hour().is_some() || parts.timestamp().is_some() || parts.offset().is_some();
    let (time, zone) = resolve(parts).map_err(|cause| unreadable(&cause.to_string()))?;
    let clock = match text.get(length..).unwrap_or_default() {
        "" => has_clock.then(|| Clock {
            nanos: time.time().duration_since(civil::Time::midnight()).as_nanos() as i64,
            zone,
        }),
        rest => Some(
            calendar::scan_after_date(rest)
                .filter(|_| !has_clock)
                .ok_or_else(|| unreadable(&format!("{rest:?} is left over")))?,
        ),
    };
    let [year, month, day] = [time.year(), time.month().into(), time.day().into()]
        .map(|part| u32::try_from(part).unwrap_or(0));
    Ok(Spelt { date: SpeltDate::Plain { year, month, day }, clock })
}

fn resolve(
    mut parts: BrokenDownTime,
) -> Result<(civil::DateTime, SpeltZone<'static>), jiff::Error> {
    if let Some(instant) = parts.timestamp() {
        return Ok((Offset::UTC.to_datetime(instant), SpeltZone::Offset(Offset::UTC)));
    }
    // A month or a year stands for its first day.
    if parts.to_date().is_err() && parts.day().is_none() {
        parts.set_month(parts.month().or(Some(1)))?;
        parts.set_day(Some(1))?;
    }
    let offset = match (parts.offset(), parts.iana_time_zone()) {
        (None, Some(_)) => Some(parts.to_zoned()?.offset()),
        (offset, _) => offset,
    };
    Ok((parts.to_datetime()?, offset.map_or(SpeltZone::Unstated, SpeltZone::Offset)))
}

/// A pattern to suggest for the date in `example`, whose three numbers are in this `order` of `d`, `m` and `y`.
pub(super) fn like(example: &str, order: &str) -> String {
    let (has_full_year, separator) = match super::scan(example).map(|spelt| spelt.date) {
        Some(SpeltDate::Open { has_full_year, separator, .. }) => (has_full_year, separator),
        _ => (true, b'/'),
    };
    let directive =
        |letter| format!("%{}", if letter == 'y' && has_full_year { 'Y' } else { letter });
    order.chars().map(directive).join(&char::from(separator).to_string())
}
