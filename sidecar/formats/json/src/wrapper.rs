//! Finds the records in a wrapper: an object like an API response, which holds them beside other
//! values.

use std::borrow::Cow;

use itertools::Itertools;
use runnel_inference::time;
use runnel_model::{Invalid, TimeColumn, invalid, limits, time::Unit};
use runnel_records::{Rules, excerpt};

use crate::{
    columnar::Columnar,
    object::{Object, first_element, first_elements, unquoted},
};

/// Keys that usually hold the records. An empty array under one is ambiguous: the object may be a
/// response with no records, or a row with an empty list.
const USUAL_KEYS: [&str; 7] =
    ["data", "results", "records", "items", "rows", "readings", "measurements"];

/// The records that were found: an array, or an object that holds them by column. They are a slice
/// of the wrapper's text.
pub(crate) struct Found<'a> {
    pub(crate) path: String,
    pub(crate) records: &'a str,
}

/// Follows the dotted `path` to an array or an object. It stops at the first array on the way, and
/// returns that with the rest of the path.
pub(crate) fn at_path<'a, 'p>(object: &Object<'a>, path: &'p str) -> Option<(&'a str, &'p str)> {
    object.members.iter().find_map(|(key, value)| {
        let rest = path.strip_prefix(&key.trim().to_lowercase())?;
        let rest = if rest.is_empty() { rest } else { rest.strip_prefix('.')? };
        match value.starts_with('[') {
            true => Some((*value, rest)),
            false if rest.is_empty() => value.starts_with('{').then_some((*value, rest)),
            false => at_path(&Object::nested(value)?, rest),
        }
    })
}

/// Returns the table that `object` holds by column, if its rows have times and the object has no
/// time of its own.
pub(crate) fn columnar<'a>(object: &Object<'a>, rules: &Rules) -> Option<Columnar<'a>> {
    let is_nested = |(key, value): &(Cow<'_, str>, &str)| {
        value.starts_with(['[', '{']) && !rules.has_string_column(&key.trim().to_lowercase())
    };
    if !object.members.iter().any(is_nested) || has_own_time(object, rules) {
        return None;
    }
    let is_time = |text: &str| time::is_dated(text, rules) || time::is_large_number(text);
    let table = Columnar::of(object, &is_time)
        .filter(|_| rules.settings.time_column != Some(TimeColumn::Arrival))?;
    let is_timed = table.rows().next().is_some_and(|row| holds_time(&row, rules, 0));
    is_timed.then_some(table)
}

/// Searches `object` for the records that it wraps. Returns `None` if the object is a record
/// itself.
pub(crate) fn find<'a>(object: &Object<'a>, rules: &Rules) -> Result<Option<Found<'a>>, Invalid> {
    let is_nested = |(_, value): &(_, &str)| value.starts_with(['[', '{']);
    if !object.members.iter().any(is_nested) || has_named_time(object, rules) {
        return Ok(None);
    }
    let mut search = Search { rules, found: Vec::new(), empty: None };
    search.within(object, "", 0)?;
    match (search.found.len(), search.empty) {
        (0, Some(path)) if !holds_time(object, rules, 0) => Err(invalid!(
            "{path:?} is empty, and so may hold the records or be a value; give --records {path} for the one, or --time-column none for the other"
        )),
        (0 | 1, _) => Ok(search.found.pop()),
        _ => Err(invalid!(
            "the records could be in {}; choose with --records",
            search.found.iter().take(5).map(|found| format!("{:?}", found.path)).join(" or ")
        )),
    }
}

struct Search<'a, 'r> {
    rules: &'r Rules,
    found: Vec<Found<'a>>,
    empty: Option<String>,
}

impl<'a> Search<'a, '_> {
    fn within(&mut self, object: &Object<'a>, prefix: &str, depth: usize) -> Result<(), Invalid> {
        if depth > limits::FLATTENED_DEPTH || has_own_time(object, self.rules) {
            return Ok(());
        }
        let takes_arrival = self.rules.settings.time_column == Some(TimeColumn::Arrival);
        for (key, value) in object.members.iter().filter(|(_, value)| value.starts_with(['[', '{']))
        {
            let key = excerpt(key.trim()).to_lowercase();
            let path = format!("{prefix}{key}");
            let is_dropped = self.rules.settings.drop.iter().any(|name| **name == *path);
            if is_dropped || self.rules.has_string_column(&path.replace('.', "_")) {
                continue;
            }
            if let Some(nested) =
                value.starts_with('{').then(|| Object::of_any_size(value)).flatten()
            {
                if columnar(&nested, self.rules).is_some() {
                    self.found.push(Found { path, records: value });
                    continue;
                }
                if !takes_arrival && is_keyed_by_time(&nested, self.rules) {
                    return Err(invalid!(
                        "the keys of {path:?} are times; write an object for each row, or keep the object as one row with --time-column none"
                    ));
                }
                self.within(&nested, &format!("{path}."), depth + 1)?;
                continue;
            }
            match first_element(value) {
                Some(_) if has_timed_records(value, self.rules, depth) => {
                    self.found.push(Found { path, records: value });
                }
                Some(first) if !takes_arrival && starts_with_time(first, self.rules) => {
                    return Err(invalid!(
                        "the times are in the list {path:?}; write an object for each row, or keep the object as one row with --time-column none"
                    ));
                }
                None if !takes_arrival && value.starts_with('[') && USUAL_KEYS.contains(&&*key) => {
                    self.empty = Some(path);
                }
                // These elements have no times. Search the first one anyway, to refuse times in a
                // list deeper inside it.
                Some(first) if let Some(nested) = Object::nested(first) => {
                    Search { rules: self.rules, found: Vec::new(), empty: None }.within(
                        &nested,
                        &format!("{path}."),
                        depth + 1,
                    )?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Whether the user has named a time column, and `object` has it outside any array.
fn has_named_time(object: &Object<'_>, rules: &Rules) -> bool {
    fn reaches(object: &Object<'_>, name: &str) -> bool {
        object.members.iter().any(|(key, value)| {
            match name.strip_prefix(&key.trim().to_lowercase()) {
                Some("") => true,
                Some(rest) => rest.strip_prefix(['.', '_']).is_some_and(|rest| {
                    Object::nested(value).is_some_and(|nested| reaches(&nested, rest))
                }),
                None => false,
            }
        })
    }
    rules.named_time_columns().first().is_some_and(|name| reaches(object, name))
}

fn has_own_time(object: &Object<'_>, rules: &Rules) -> bool {
    // If the user has named a time column, another time in the object does not make it a record.
    rules.named_time_columns().is_empty()
        && object.members.iter().any(|(key, value)| is_time_member(key, value, rules))
}

fn is_time_member(key: &str, value: &str, rules: &Rules) -> bool {
    let is_time = |text: &str| time::is_dated(text, rules) || time::is_large_number(text);
    scalar(value).is_some_and(|text| is_time(&text)) && time::is_time_name(key, rules)
}

/// Whether the array holds records with times. Several are sampled, because the first may be from
/// before the device's clock was set.
fn has_timed_records(array: &str, rules: &Rules, depth: usize) -> bool {
    const SAMPLED_RECORDS: usize = 16;
    let is_timed = |record: Object<'_>| {
        let wraps = |(_, value): &(_, &str)| {
            value.starts_with('[') && has_timed_records(value, rules, depth + 1)
        };
        holds_time(&record, rules, depth)
            || record.members.iter().any(wraps)
            || columnar(&record, rules).is_some()
    };
    depth < limits::FLATTENED_DEPTH
        && first_elements(array, SAMPLED_RECORDS)
            .into_iter()
            .filter_map(Object::nested)
            .any(is_timed)
}

/// Whether the object holds a date under any key, or a number under the name of a time. If the key
/// does not say that it is the row's time, inference later refuses it and names the column.
fn holds_time(object: &Object<'_>, rules: &Rules, depth: usize) -> bool {
    object.members.iter().any(|(key, value)| match scalar(value) {
        Some(text) => {
            time::is_dated(&text, rules)
                || is_time_member(key, value, rules)
                || is_named_time(key, rules)
        }
        None => {
            depth < limits::FLATTENED_DEPTH
                && Object::nested(value).is_some_and(|nested| holds_time(&nested, rules, depth + 1))
        }
    })
}

/// Whether `key` is the time whatever its value, because the user has given a time column or a time
/// format.
fn is_named_time(key: &str, rules: &Rules) -> bool {
    let has_said_so =
        !rules.named_time_columns().is_empty() || rules.settings.time_format.is_some();
    has_said_so && time::is_time_name(key, rules)
}

fn is_keyed_by_time(object: &Object<'_>, rules: &Rules) -> bool {
    let is_time = |key: &str| time::is_dated(key, rules) || time::recent_unit(key).is_some();
    !object.members.is_empty() && object.members.iter().all(|(key, _)| is_time(key))
}

/// Whether `first`, the first element of a list, is a time or is a list that starts with a time.
fn starts_with_time(first: &str, rules: &Rules) -> bool {
    let is_row = first.starts_with('[');
    let is_time = |text: &str| {
        time::is_dated(text, rules)
            || time::recent_unit(text).is_some_and(|unit| is_row || unit == Unit::Milliseconds)
    };
    if is_row { first_element(first) } else { Some(first) }
        .and_then(scalar)
        .is_some_and(|text| is_time(&text))
}

fn scalar(value: &str) -> Option<Cow<'_, str>> {
    match value.as_bytes() {
        [b'{' | b'[', ..] => None,
        [b'"', ..] => unquoted(value),
        _ => Some(value.into()),
    }
}
