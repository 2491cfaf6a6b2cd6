//! Chooses the columns that hold the rows' time.

use itertools::Itertools;
use runnel_model::{EVENT_TIME, Invalid, Name, TimeColumn, did_you_mean, invalid};
use runnel_records::Rules;

use super::{
    candidate::Candidate,
    evidence::Shape,
    names::{self, NameMatch, USUAL_NAMES},
    parts,
};

/// Returns the columns to join into the time. An empty list means that rows get their time of
/// arrival.
pub(crate) fn choose<'a>(
    columns: &[Candidate<'a>],
    rules: &Rules,
) -> Result<Vec<Candidate<'a>>, Invalid> {
    match &rules.settings.time_column {
        Some(TimeColumn::Arrival) => Ok(Vec::new()),
        Some(TimeColumn::Named(names)) => named(names, columns, rules),
        None => {
            let is_data = |column: &Candidate<'_>| {
                rules.stream_column(column.name()).is_some()
                    || rules.options.tags.iter().any(|tag| column.heading.is_called(tag))
            };
            search(&columns.iter().copied().filter(|column| !is_data(column)).collect_vec(), rules)
        }
    }
}

fn named<'a>(
    names: &[Name],
    columns: &[Candidate<'a>],
    rules: &Rules,
) -> Result<Vec<Candidate<'a>>, Invalid> {
    let called = |name| columns.iter().copied().find(|column| column.heading.is_called(name));
    let Some(missing) = names.iter().find(|name| called(name).is_none()) else {
        return Ok(names.iter().filter_map(called).collect());
    };
    let is_default = rules.options.settings.time_column.is_none();
    // Ignore the stream's default if the input has `event_time`, so that Runnel's own output loads
    // into any stream.
    if let Some(own) = columns.iter().find(|column| is_default && column.name() == EVENT_TIME) {
        return Ok(vec![*own]);
    }
    let option = if is_default { "the stream's input.timeColumn" } else { "--time-column" };
    let hint = did_you_mean(missing, columns.iter().map(|column| column.heading.name_in_flag()));
    Err(invalid!("{option}: the input has no column {missing:?}{hint}"))
}

fn search<'a>(columns: &[Candidate<'a>], rules: &Rules) -> Result<Vec<Candidate<'a>>, Invalid> {
    let called = |name: &&str| columns.iter().copied().find(|column| column.name() == *name);
    let usual =
        USUAL_NAMES.iter().filter_map(called).filter(|column| column.shape() != Shape::Empty);
    let timed =
        columns.iter().copied().filter(|column| column.holds_some_times(rules)).collect_vec();

    let found =
        match usual.clone().find(|column| column.holds_times(rules) && !column.is_in_wrapper()) {
            Some(column) => Some(column),
            None => best_named(&timed)?,
        };
    match found {
        Some(date) if date.is_date() => return parts::with_time_of_day(&[date], columns),
        Some(column) => return Ok(vec![column]),
        None => {}
    }
    if let Some(parts) = parts::find(columns)? {
        return Ok(parts);
    }
    refuse_unclear_names(&timed)?;
    // Fall back on the name alone. Numbers are then read in the cluster's precision, and any other
    // value is refused with its line when it is read.
    if let Some(column) = usual.chain(columns.iter().copied().filter(is_meant_as_time)).next() {
        return Ok(vec![column]);
    }
    refuse_unclear_names(&columns.iter().copied().filter(Candidate::may_hold_times).collect_vec())?;
    refuse_unset_clock(columns, rules).map(|()| Vec::new())
}

/// Among columns that hold times, picks the one whose name best says that they are the rows' own.
fn best_named<'a>(timed: &[Candidate<'a>]) -> Result<Option<Candidate<'a>>, Invalid> {
    let timed = timed.iter().copied().min_set_by_key(Candidate::is_in_wrapper);
    let outermost = timed.iter().copied().min_set_by_key(Candidate::distance);
    let is_qualified = |column: &Candidate<'_>| column.name_match() == NameMatch::Qualified;
    // A record's own `received_at` beats a nested `time`, which often belongs to something else,
    // like a gateway.
    if let [only] = outermost[..]
        && is_qualified(&only)
    {
        return Ok(Some(only));
    }
    let plain = timed.iter().copied().filter(|column| column.name_match() == NameMatch::Plain);
    let has_rival_above = |column: &Candidate<'_>| {
        outermost.iter().any(|outer| is_qualified(outer) && outer.distance() < column.distance())
    };
    match &plain.min_set_by_key(Candidate::distance)[..] {
        [] => Ok(None),
        [only] if has_rival_above(only) => Err(several(&timed)),
        [only] => Ok(Some(*only)),
        plain => Err(several(plain)),
    }
}

/// Whether the column is clearly meant as the time, although its values were not recognised as
/// times.
fn is_meant_as_time(column: &Candidate<'_>) -> bool {
    let first = column.evidence.first.as_ref();
    let has_digit =
        first.is_some_and(|first| first.text.contains(|char: char| char.is_ascii_digit()));
    column.is_surely_named()
        && match column.shape() {
            Shape::TimeOfDay => true,
            _ if names::needs_calendar(column.heading) => false,
            Shape::Other => has_digit,
            Shape::LargeNumber => true,
            Shape::SmallNumber => names::is_date_name(column.name()),
            _ => false,
        }
}

fn refuse_unclear_names(timed: &[Candidate<'_>]) -> Result<(), Invalid> {
    match timed {
        [] => Ok(()),
        [only] => Err(invalid!(
            "column {name:?} holds times, but its name does not say that they are the rows' own; give --time-column {name:?} if they are, or --time-column none for the time of arrival",
            name = only.heading.name_in_flag()
        )),
        _ => Err(several(timed)),
    }
}

/// Refuses small integers under a name like `ts`. A device may count from 0 until its clock is set.
/// If one such message made `ts` a data column of the stream, no later message could have its time
/// there.
fn refuse_unset_clock(columns: &[Candidate<'_>], rules: &Rules) -> Result<(), Invalid> {
    let could_be_time = |column: &&Candidate<'_>| {
        column.is_surely_named() && !names::needs_calendar(column.heading)
    };
    let firsts = columns
        .iter()
        .filter(could_be_time)
        .filter_map(|column| Some((column, column.evidence.first.as_ref()?)));
    match firsts.into_iter().find(|(_, first)| first.text.parse::<i64>().is_ok()) {
        Some((column, first)) if !rules.target.columns.is_empty() => Err(first.error(
            column.name(),
            "is too small for a time, but the stream has no such column of data; give --time-column with its name if it is the time, or --time-column none if it is data",
        )),
        _ => Ok(()),
    }
}

fn several(columns: &[Candidate<'_>]) -> Invalid {
    let names =
        columns.iter().take(10).map(|column| format!("{:?}", column.heading.name_in_flag()));
    invalid!(
        "the time could be in {}; choose with --time-column, which can join a date and a clock as A,B, or give --time-column none for the time of arrival",
        names.format(" or ")
    )
}
