//! Times that are written as numbers.

use arrow::{compute::kernels::cast_utils::parse_decimal, datatypes::Decimal128Type};
use runnel_model::{
    Invalid,
    calendar::{self, DateOrder, LocalTime},
    invalid,
    time::Unit,
};

/// From here on, a number is taken for a time since 1970 rather than for a count.
pub(super) const LARGE: f64 = 1e8;
/// The years 2000 to 2100.
const RECENT_SECONDS: std::ops::Range<f64> = 946_684_800.0..4_133_980_800.0;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
const SECONDS_IN_1970: i64 = 365 * 86_400;
const NANOS_IN_1970: u64 = (SECONDS_IN_1970 * NANOS_PER_SECOND) as u64;

/// The size of the number in `text`, if that is one.
pub(super) fn magnitude(text: &str) -> Option<f64> {
    // Most times that are not numbers fail here.
    if text.as_bytes().get(4) == Some(&b'-') {
        return None;
    }
    let number: f64 = text.parse().ok().or_else(|| with_point(text)?.parse().ok())?;
    number.is_finite().then_some(number.abs())
}

fn with_point(text: &str) -> Option<String> {
    text.contains(',').then(|| text.replacen(',', ".", 1))
}

/// The unit that puts this number in 2000 to 2100.
pub(super) fn recent_unit(number: f64) -> Option<Unit> {
    let seconds = |unit: &Unit| number * unit.nanos() as f64 / NANOS_PER_SECOND as f64;
    Unit::ALL.into_iter().find(|unit| RECENT_SECONDS.contains(&seconds(unit)))
}

/// Whether the number would be a time from 2000 to a year ahead.
pub(super) fn is_current(number: f64, now_nanos: i64) -> bool {
    let years_ahead =
        |unit: Unit| (number * unit.nanos() as f64 - now_nanos as f64) / NANOS_IN_1970 as f64;
    recent_unit(number).is_some_and(|unit| years_ahead(unit) < 1.0)
}

/// Exact to the nanosecond, as a double would not be.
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
        invalid!("{text} {} since 1970 is outside the years 1678 to 2261", unit.symbol())
    })
}

/// Reads a number in a column whose unit is only presumed, and refuses one that speaks against that unit.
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
            Err(refusal("is not a time in 2000 to 2100, in any unit"))
        }
        None => match nanos(text, unit) {
            Ok(nanos) if size >= LARGE && nanos.unsigned_abs() < NANOS_IN_1970 => {
                Err(refusal(&format!("would be in 1970, if read in {}", unit.symbol())))
            }
            Ok(nanos) => Ok(nanos),
            Err(_) => Err(refusal(&format!(
                "would be outside the years 1678 to 2261, if read in {}",
                unit.symbol()
            ))),
        },
    }
}

/// Reads digits like 20240501 or 202405011000. Ten digits, with the hour alone, are also seconds
/// since 1970, and count only while that would be over a year ahead, further than a clock runs fast.
pub(super) fn as_compact_date(text: &str, now_nanos: i64) -> Option<LocalTime> {
    // A column of integers with a gap becomes one of floats in pandas.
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
