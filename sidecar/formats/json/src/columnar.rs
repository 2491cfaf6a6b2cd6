//! Reads tables that are written by column, or as lists of values, instead of an object for each
//! row.

use std::borrow::Cow;

use runnel_model::limits;
use serde_json::value::RawValue;

use crate::object::{Object, first_element, unquoted};

/// The name given to the column of times that comes from an object's keys or from `index`.
const INDEX_NAME: &str = "timestamp";

/// An object that holds a table in one of these forms, each of which pandas or some API writes:
///
/// ```text
/// {"time": [t1, t2], "temp": [4.5, 5]}
/// {"temp": {t1: 4.5, t2: 5}}
/// {"columns": ["time", "temp"], "data": [[t1, 4.5], [t2, 5]]}
/// ```
pub(crate) struct Columnar<'a> {
    /// Each column's name and values, which are JSON text. All columns have the same length, which
    /// is at least 1.
    columns: Vec<(Cow<'a, str>, Vec<Cow<'a, str>>)>,
    /// The object's members that are not part of the table.
    pub(crate) others: Object<'a>,
}

type IsTime<'a> = &'a dyn Fn(&str) -> bool;

impl<'a> Columnar<'a> {
    /// Returns the table in `object`, if it holds one. `is_time` tells whether a key or a value is
    /// clearly a time.
    pub(crate) fn of(object: &Object<'a>, is_time: IsTime<'_>) -> Option<Self> {
        let table = [Self::of_rows, Self::of_lists, Self::of_maps]
            .iter()
            .find_map(|read| read(object, is_time))?;
        let rows = table.columns.first()?.1.len();
        let is_whole = |(name, values): &(Cow<'_, str>, Vec<_>)| {
            name.len() <= limits::NAME_BYTES && values.len() == rows
        };
        (rows > 0 && table.columns.iter().all(is_whole)).then_some(table)
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = Object<'_>> {
        (0..self.columns[0].1.len()).map(|row| {
            let cells =
                self.columns.iter().map(|(name, values)| (Cow::from(&**name), &*values[row]));
            Object { members: cells.collect() }
        })
    }

    fn of_rows(object: &Object<'a>, is_time: IsTime<'_>) -> Option<Self> {
        let member = |name: &str| {
            object.members.iter().find(|(key, _)| key == name).map(|(_, value)| *value)
        };
        let names = elements(member("columns")?).filter(|names| names.len() <= limits::COLUMNS)?;
        let rows_key = ["data", "values", "rows"].into_iter().find(|key| member(key).is_some())?;
        let mut columns = Vec::new();
        for name in names {
            columns.push((
                Some(name).filter(|name| name.starts_with('"')).and_then(unquoted)?,
                Vec::new(),
            ));
        }
        for row in elements(member(rows_key)?)? {
            let row = elements(row).filter(|row| row.len() == columns.len())?;
            columns.iter_mut().zip(row).for_each(|((_, values), value)| values.push(value.into()));
        }
        if let Some(index) = member("index").and_then(elements) {
            let has_times = index.first().is_some_and(|first| is_time(first.trim_matches('"')));
            columns.push((
                if has_times { INDEX_NAME } else { "index" }.into(),
                index.into_iter().map(Cow::from).collect(),
            ));
        }
        let mut members = object.members.clone();
        members.retain(|(key, value)| {
            !(value.starts_with('[') && ["columns", "index", rows_key].contains(&&**key))
        });
        Some(Self { columns, others: Object { members } })
    }

    fn of_lists(object: &Object<'a>, is_time: IsTime<'_>) -> Option<Self> {
        let (lists, members): (Vec<_>, _) =
            object.members.iter().cloned().partition(|(_, value)| value.starts_with('['));
        let has_times = |(_, list): &(_, &str)| {
            first_element(list).is_some_and(|first| is_time(first.trim_matches('"')))
        };
        if lists.len() < 2 || !lists.iter().any(has_times) {
            return None;
        }
        let column =
            |(name, list)| Some((name, elements(list)?.into_iter().map(Cow::from).collect()));
        Some(Self {
            columns: lists.into_iter().map(column).collect::<Option<_>>()?,
            others: Object { members },
        })
    }

    fn of_maps(object: &Object<'a>, is_time: IsTime<'_>) -> Option<Self> {
        if !object.members.iter().all(|(_, value)| value.starts_with('{')) {
            return None;
        }
        let mut columns = Vec::new();
        let mut index: Option<Vec<_>> = None;
        for (name, map) in &object.members {
            let (keys, values): (Vec<_>, Vec<_>) =
                Object::of_any_size(map)?.members.into_iter().unzip();
            let is_index = keys.first().is_some_and(|first| first == "0" || is_time(first));
            if !is_index || *index.get_or_insert_with(|| keys.clone()) != keys {
                return None;
            }
            columns.push((name.clone(), values.into_iter().map(Cow::from).collect()));
        }
        // Keys that count from 0 only number the rows, so they do not become a column.
        if let Some(keys) = index.filter(|keys| keys[0] != "0") {
            let times = keys.into_iter().map(|key| serde_json::Value::from(key).to_string().into());
            columns.push((INDEX_NAME.into(), times.collect()));
        }
        Some(Self { columns, others: Object { members: Vec::new() } })
    }
}

fn elements(array: &str) -> Option<Vec<&str>> {
    let elements: Vec<&RawValue> = serde_json::from_str(array).ok()?;
    Some(elements.into_iter().map(RawValue::get).collect())
}
