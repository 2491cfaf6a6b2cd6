//! Times in the pattern that the user has given.

use jiff::{civil, fmt::strtime};
use runnel_model::{
    Invalid, TimeFormat,
    calendar::{self, LocalTime},
    invalid,
};

use super::zone::Reading;
use crate::read::{Rules, excerpt};

/// Whether the user has given a pattern, and `text` is in it.
pub(super) fn reads(text: &str, rules: &Rules) -> bool {
    matches!(&rules.settings.time_format, Some(TimeFormat::Strftime(pattern)) if read(text, pattern).is_ok())
}

pub(super) fn read(text: &str, pattern: &str) -> Result<Reading, Invalid> {
    let read = || {
        let mut parts = strtime::parse(pattern, text)?;
        if let Some(instant) = parts.timestamp() {
            return Ok((
                LocalTime::new(civil::date(1970, 1, 1), 0).plus(instant.as_nanosecond()),
                Some(jiff::tz::Offset::UTC),
            ));
        }
        // A month or a year stands for its first day.
        if parts.to_date().is_err() && parts.day().is_none() {
            parts.set_month(parts.month().or(Some(1)))?;
            parts.set_day(Some(1))?;
        }
        let time = parts.to_datetime()?;
        let offset = match (parts.offset(), parts.iana_time_zone()) {
            (None, Some(_)) => Some(parts.to_zoned()?.offset()),
            (offset, _) => offset,
        };
        let local = LocalTime::new(time.date(), 0)
            .plus(time.time().duration_since(civil::Time::midnight()).as_nanos());
        Ok::<_, jiff::Error>((local, offset))
    };
    let (local, offset) = read().map_err(|cause| {
        invalid!(
            "{:?} is not a time like {pattern:?}: {}",
            excerpt(text),
            excerpt(&cause.to_string())
        )
    })?;
    Ok(Reading::Local(local, offset))
}

/// A pattern to suggest for `example`, a date of three numbers in this `order` of `d`, `m` and `y`.
pub(super) fn like(example: &str, order: &str) -> String {
    let Some(calendar::Spelt {
        date: calendar::SpeltDate::Open { has_full_year, separator, .. },
        clock,
    }) = calendar::scan(example)
    else {
        return "%d/%m/%Y".into();
    };
    let part = |letter| match letter {
        'y' if has_full_year => "%Y".to_owned(),
        other => format!("%{other}"),
    };
    let date = order.chars().map(part).collect::<Vec<_>>().join(&char::from(separator).to_string());
    let has_half_of_day = example.ends_with(['m', 'M']);
    let hour = if has_half_of_day { "%I" } else { "%H" };
    let seconds = if example.matches(':').count() > 1 { ":%S" } else { "" };
    match clock {
        None => date,
        Some(_) => format!("{date} {hour}:%M{seconds}{}", if has_half_of_day { " %p" } else { "" }),
    }
}
