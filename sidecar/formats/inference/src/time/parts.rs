//! Finds a time that is spread over several columns.

use itertools::Itertools;
use runnel_model::{Invalid, invalid};

use super::{
    candidate::Candidate,
    evidence::Shape,
    names::{self, NameMatch},
};

type Names = &'static [&'static str];

const YEAR: Names = &["year", "yyyy", "yy", "yr"];
const MONTH: Names = &["month", "mo", "mm", "mon"];
const DAY: Names = &["day", "dd", "dy"];
const DAY_OF_YEAR: Names = &["doy", "day_of_year", "dayofyear", "jday", "julian_day"];
const MINUTE: Names = &["minute", "minutes", "min", "mi", "mn"];
const SECOND: Names = &["second", "seconds", "sec", "ss"];
const HALF_OF_DAY: Names = &["am/pm", "ampm", "am_pm", "am pm", "meridiem"];

/// Whether `name`, in lower case, is that of a part of a time, like `year` or `minute`.
pub fn is_part_name(name: &str) -> bool {
    let parts = [YEAR, MONTH, DAY, DAY_OF_YEAR, MINUTE, SECOND, HALF_OF_DAY];
    parts.iter().any(|names| names.contains(&name)) || names::is_hour_name(name)
}

/// Whether `names` include a year, a month and a day.
pub fn name_a_date(names: &[String]) -> bool {
    [YEAR, MONTH, DAY].iter().all(|part| names.iter().any(|name| part.contains(&&**name)))
}

/// Finds separate columns for the year and the month, and for any finer parts.
pub(super) fn find<'a>(columns: &[Candidate<'a>]) -> Result<Option<Vec<Candidate<'a>>>, Invalid> {
    let Some(year) = called(columns, YEAR).filter(|year| year.shape() == Shape::SmallNumber) else {
        return Ok(None);
    };
    match (called(columns, MONTH), called(columns, DAY), called(columns, DAY_OF_YEAR)) {
        (Some(month), Some(day), _) => with_time_of_day(&[year, month, day], columns).map(Some),
        // A day of the year comes with a time of day that has no usual name or form, so the user
        // must give it.
        (_, _, Some(day)) => Err(invalid!(
            "{year:?} and {day:?} hold a date; give them and any clock, like --time-column \"{year},{day},hhmm\" --time-format \"%Y %j %H%M\", or give --time-column none",
            year = year.name(),
            day = day.name()
        )),
        // With no day column beside it, `mm` may well be millimetres.
        (Some(month), None, None) if month.name() != "mm" => Ok(Some(vec![year, month])),
        _ => Ok(None),
    }
}

/// Returns the columns of `date`, followed by those of its time of day if the input has one.
pub(super) fn with_time_of_day<'a>(
    date: &[Candidate<'a>],
    columns: &[Candidate<'a>],
) -> Result<Vec<Candidate<'a>>, Invalid> {
    let is_beside = |column: &Candidate<'_>| {
        column.distance() == date[0].distance()
            && date.iter().all(|part| part.name() != column.name())
    };
    let others = columns.iter().copied().filter(is_beside).collect_vec();
    let is_time_of_day = |column: &Candidate<'_>| {
        column.evidence.could_be_times_of_day() && has_time_of_day_name(column)
    };
    let time_of_day = match others.iter().copied().filter(is_time_of_day).collect_vec()[..] {
        [time_of_day] => vec![time_of_day],
        [] => hour_and_finer(&others),
        [first, ..] => return Err(unjoined(date, first)),
    };
    if time_of_day.is_empty() {
        return possible_time_of_day(date, &others)
            .map_or(Ok(date.to_vec()), |other| Err(unjoined(date, other)));
    }
    Ok(date.iter().copied().chain(time_of_day).chain(called(&others, HALF_OF_DAY)).collect())
}

fn called<'a>(columns: &[Candidate<'a>], names: Names) -> Option<Candidate<'a>> {
    columns
        .iter()
        .copied()
        .find(|column| names.contains(&column.name()) && column.shape() != Shape::Empty)
}

fn has_time_of_day_name(column: &Candidate<'_>) -> bool {
    names::is_hour_name(column.name())
        || column.name_match() >= NameMatch::Qualified && !names::needs_values(column.heading)
}

fn hour_and_finer<'a>(columns: &[Candidate<'a>]) -> Vec<Candidate<'a>> {
    let is_number = |column: &Candidate<'_>| column.shape() == Shape::SmallNumber;
    let hour = columns
        .iter()
        .copied()
        .find(|column| is_number(column) && names::is_hour_name(column.name()));
    // Beside a column `max`, `min` is a minimum and not a minute.
    let has_max = columns.iter().any(|column| column.name() == "max");
    let minute = called(columns, MINUTE).filter(|minute| !(has_max && minute.name() == "min"));
    [hour, minute, called(columns, SECOND)]
        .into_iter()
        .map_while(|part| part.filter(is_number))
        .collect()
}

/// Finds a column that may be the date's time of day, although its name or its values leave that
/// unclear.
fn possible_time_of_day<'a>(
    date: &[Candidate<'a>],
    columns: &[Candidate<'a>],
) -> Option<Candidate<'a>> {
    // With one row a day, a time of day more likely belongs to something else, like the sunrise.
    let is_daily = date.last().is_some_and(|day| day.evidence.is_daily());
    columns.iter().copied().find(|column| match column.shape() {
        Shape::SmallNumber | Shape::Other => {
            column.is_surely_named() && !names::needs_calendar(column.heading)
        }
        Shape::TimeOfDay => !is_daily,
        _ => false,
    })
}

fn unjoined(date: &[Candidate<'_>], other: Candidate<'_>) -> Invalid {
    let date = date.iter().map(|part| part.heading.name_in_flag()).join(",");
    let other = other.heading.name_in_flag();
    invalid!(
        "{date:?} holds dates, and {other:?} may hold their clock; give --time-column \"{date},{other}\" if it does, or --time-column {date:?} if not"
    )
}
