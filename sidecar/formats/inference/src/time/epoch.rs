//! Times that are written as numbers.

use arrow::{compute::kernels::cast_utils::parse_decimal, datatypes::Decimal128Type};
use runnel_model::{
    Invalid,
    calendar::{self, DateOrder, LocalTime},
    invalid,
    limits::TIME_YEARS,
    time::Unit,
};

/// A number this large or larger may be a time since 1970. A smaller one is taken for a count.
pub(super) const LARGE: f64 = 1e8;
/// The years in which a number is recognised as a time, for messages.
const RECENT_YEARS: &str = "2000 to 2100";
/// The same years, in seconds since 1970.
const RECENT_SECONDS: std::ops::Range<f64> = 946_684_800.0..4_133_980_800.0;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
const SECONDS_IN_1970: i64 = 365 * 86_400;
const NANOS_IN_1970: u64 = (SECONDS_IN_1970 * NANOS_PER_SECOND) as u64;

/// The absolute value of the number in `text`, or `None` if it is not a finite number.
pub(super) fn magnitude(text: &str) -> Option<f64> {
    // A fast path: most times that are not numbers start like `2024-`.
    if text.as_bytes().get(4) == Some(&b'-') {
        return None;
    }
    let number: f64 = text.parse().ok().or_else(|| with_point(text)?.parse().ok())?;
    number.is_finite().then_some(number.abs())
}

fn with_point(text: &str) -> Option<String> {
    text.contains(',').then(|| text.replacen(',', ".", 1))
}

/// The unit in which `number` is a time in the years 2000 to 2100, if there is one.
pub(super) fn recent_unit(number: f64) -> Option<Unit> {
    let seconds = |unit: &Unit| number * unit.nanos() as f64 / NANOS_PER_SECOND as f64;
    Unit::ALL.into_iter().find(|unit| RECENT_SECONDS.contains(&seconds(unit)))
}

/// Whether `number` is, in some unit, a time between 2000 and a year from now.
pub(super) fn is_current(number: f64, now_nanos: i64) -> bool {
    let years_ahead =
        |unit: Unit| (number * unit.nanos() as f64 - now_nanos as f64) / NANOS_IN_1970 as f64;
    recent_unit(number).is_some_and(|unit| years_ahead(unit) < 1.0)
}

/// Parses a number of `unit`s since 1970. It uses a decimal, because a double would lose
/// nanoseconds.
pub(super) fn nanos(text: &str, unit: Unit) -> Result<i64, Invalid> {
    let with_fraction = || {
        let text = with_point(text).unwrap_or_else(|| text.to_owned()).to_lowercase();
        let is_in_reach =
            magnitude(&text).is_some_and(|size| size == 0.0 || (1e-9..1e19).contains(&size));
        let billionths =
            is_in_reach.then(|| parse_decimal::<Decimal128Type>(&text, 38, 9).ok())??;
        (billionths.checked_mul(unit.nanos().into())? / i128::from(NANOS_PER_SECOND))
            .try_into()
            .ok()
    };
    let nanos = match text.parse::<i64>() {
        Ok(ticks) => ticks.checked_mul(unit.nanos()),
        Err(_) => with_fraction(),
    };
    nanos.ok_or_else(|| {
        invalid!("{text} {} since 1970 is outside the years {TIME_YEARS}", unit.symbol())
    })
}

/// Like [`nanos`], for a unit that the user has not given. Fails if the number suggests that the
/// unit is wrong. `is_shown` says whether the unit was inferred from the values, rather than being
/// the cluster's default.
pub(super) fn nanos_in_presumed(
    text: &str,
    size: f64,
    unit: Unit,
    is_shown: bool,
) -> Result<i64, Invalid> {
    let refusal =
        |cause: &str| invalid!("{text} {cause}; give its unit or its pattern with --time-format");
    match recent_unit(size) {
        Some(recent) if recent == unit => nanos(text, unit),
        Some(recent) => Err(refusal(&format!(
            "looks like a time in {}, but those before it are in {}",
            recent.symbol(),
            unit.symbol()
        ))),
        None if !is_shown && size.fract() != 0.0 => {
            Err(refusal(&format!("is not a time in {RECENT_YEARS}, in any unit")))
        }
        None => match nanos(text, unit) {
            Ok(nanos) if size >= LARGE && nanos.unsigned_abs() < NANOS_IN_1970 => {
                Err(refusal(&format!("would be in 1970, if read in {}", unit.symbol())))
            }
            Ok(nanos) => Ok(nanos),
            Err(_) => Err(refusal(&format!(
                "would be outside the years {TIME_YEARS}, if read in {}",
                unit.symbol()
            ))),
        },
    }
}

/// Parses digits like 20240501 or 202405011000 as a date.
///
/// Ten digits could be a date with an hour, or seconds since 1970. They are read as a date only if
/// the seconds would be over a year in the future, which is more than a fast clock explains.
pub(super) fn as_compact_date(text: &str, now_nanos: i64) -> Option<LocalTime> {
    // pandas writes a column of integers as floats if it has a missing value.
    let digits = text.strip_suffix(".0").unwrap_or(text);
    let number: i64 = digits.parse().ok()?;
    match digits.len() {
        8 | 12 | 14 => calendar::scan(digits)?.local(DateOrder::YearFirst),
        10 if number > now_nanos / NANOS_PER_SECOND + SECONDS_IN_1970 => {
            calendar::scan(&format!("{digits}00"))?.local(DateOrder::YearFirst)
        }
        _ => None,
    }
}
