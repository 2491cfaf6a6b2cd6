//! Parses times with a strftime pattern that the user has given.

use itertools::Itertools;
use jiff::{civil, fmt::strtime::BrokenDownTime, tz::Offset};
use runnel_model::{
    Invalid, TimeFormat,
    calendar::{self, ParsedDate, ParsedDateTime, ParsedZone, TimeOfDay},
    invalid,
};
use runnel_records::{Rules, excerpt};

use super::interval::scan_start;

/// Parses `text` with the user's pattern. Returns `None` if there is no pattern, or `text` does not
/// match.
pub(super) fn read_given<'a>(text: &'a str, rules: &Rules) -> Option<ParsedDateTime<'a>> {
    match &rules.settings.time_format {
        Some(TimeFormat::Strftime(pattern)) => read(text, pattern).ok(),
        _ => None,
    }
}

pub(super) fn has_time_of_day(pattern: &str) -> bool {
    let mut directives =
        pattern.split('%').skip(1).filter_map(|rest| rest.chars().find(char::is_ascii_alphabetic));
    directives.any(|letter| "HIklRTXcrs".contains(letter))
}

/// Parses `text` with `pattern`. If the pattern covers only the date, a time of day may follow in
/// any usual form.
pub(super) fn read<'a>(text: &'a str, pattern: &str) -> Result<ParsedDateTime<'a>, Invalid> {
    let unreadable = |cause: &str| {
        invalid!("{:?} is not a time like {pattern:?}: {}", excerpt(text), excerpt(cause))
    };
    let (parts, length) = BrokenDownTime::parse_prefix(pattern, text)
        .map_err(|cause| unreadable(&cause.to_string()))?;
    let has_time_of_day =
        parts.hour().is_some() || parts.timestamp().is_some() || parts.offset().is_some();
    let (time, zone) = resolve(parts).map_err(|cause| unreadable(&cause.to_string()))?;
    let time_of_day = match text.get(length..).unwrap_or_default() {
        "" => has_time_of_day.then(|| TimeOfDay {
            nanos: time.time().duration_since(civil::Time::midnight()).as_nanos() as i64,
            zone,
        }),
        rest => Some(
            calendar::scan_after_date(rest)
                .filter(|_| !has_time_of_day)
                .ok_or_else(|| unreadable(&format!("{rest:?} is left over")))?,
        ),
    };
    let [year, month, day] = [time.year(), time.month().into(), time.day().into()]
        .map(|part| u32::try_from(part).unwrap_or(0));
    Ok(ParsedDateTime { date: ParsedDate::Plain { year, month, day }, time_of_day })
}

fn resolve(
    mut parts: BrokenDownTime,
) -> Result<(civil::DateTime, ParsedZone<'static>), jiff::Error> {
    if let Some(instant) = parts.timestamp() {
        return Ok((Offset::UTC.to_datetime(instant), ParsedZone::Offset(Offset::UTC)));
    }
    // A month or a year with no day means its first day.
    if parts.to_date().is_err() && parts.day().is_none() {
        parts.set_month(parts.month().or(Some(1)))?;
        parts.set_day(Some(1))?;
    }
    let offset = match (parts.offset(), parts.iana_time_zone()) {
        (None, Some(_)) => Some(parts.to_zoned()?.offset()),
        (offset, _) => offset,
    };
    Ok((parts.to_datetime()?, offset.map_or(ParsedZone::Unstated, ParsedZone::Offset)))
}

/// Builds a pattern to suggest in an error, like `%d/%m/%Y`, for the date in `example`. `order`
/// gives the order of its parts, like `dmy`.
pub(super) fn like(example: &str, order: &str) -> String {
    let (has_full_year, separator) = match scan_start(example).map(|parsed| parsed.date) {
        Some(ParsedDate::Ambiguous { has_full_year, separator, .. }) => (has_full_year, separator),
        _ => (true, b'/'),
    };
    let directive =
        |letter| format!("%{}", if letter == 'y' && has_full_year { 'Y' } else { letter });
    order.chars().map(directive).join(&char::from(separator).to_string())
}
