//! Values out of JSON documents, by a dotted path in which a number also picks from an array.

use std::{collections::HashMap, sync::Arc};

use arrow::array::{Array, AsArray, BooleanArray, Float64Array, Int64Array, StringArray};
use runnel_model::{ColumnType, Invalid, invalid, limits, text::integer};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Call, Checked};

pub(super) fn int(call: &Call<'_>) -> Checked {
    scalar::<Int64Array, _>(call, ColumnType::Int64, |text| integer(text, ColumnType::Int64).ok())
}

pub(super) fn float(call: &Call<'_>) -> Checked {
    scalar::<Float64Array, _>(call, ColumnType::Double, |text| {
        text.parse().ok().filter(|it: &f64| it.is_finite())
    })
}

pub(super) fn boolean(call: &Call<'_>) -> Checked {
    scalar::<BooleanArray, bool>(call, ColumnType::Boolean, |text| text.parse().ok())
}

pub(super) fn string(call: &Call<'_>) -> Checked {
    extract::<StringArray, _>(call, ColumnType::String, unquoted)
}

pub(super) fn raw(call: &Call<'_>) -> Checked {
    extract::<StringArray, _>(call, ColumnType::String, |json| Ok(Some(json.to_owned())))
}

pub(super) fn is_null(call: &Call<'_>) -> Checked {
    extract::<BooleanArray, _>(call, ColumnType::Boolean, |json| Ok(Some(json == "null")))
}

/// Also reads a value that is in quotes, as many devices send them.
fn scalar<A, T>(call: &Call<'_>, kind: ColumnType, parse: fn(&str) -> Option<T>) -> Checked
where
    A: Array + FromIterator<Option<T>> + 'static,
    T: 'static,
{
    extract::<A, T>(call, kind, move |json| {
        let read = |text: String| {
            parse(&text).ok_or_else(|| invalid!("the JSON value is not {kind}: {json}"))
        };
        unquoted(json)?.map(read).transpose()
    })
}

/// `read` gets the JSON text of each value that is there.
fn extract<A, T>(
    call: &Call<'_>,
    kind: ColumnType,
    read: impl Fn(&str) -> Result<Option<T>, Invalid> + Send + Sync + 'static,
) -> Checked
where
    A: Array + FromIterator<Option<T>> + 'static,
{
    let path = call.quoted(0, "a path like \"a.b\"")?.split_terminator('.');
    let path: Vec<String> = path.map(str::to_owned).collect();
    if path.len() > limits::NESTING {
        return Err(
            call.fault(0, format_args!("this is nested past the limit of {}", limits::NESTING))
        );
    }
    Ok(call.text_or_blob(1)?.cast(ColumnType::Blob).map(kind, move |documents| {
        let value =
            |document: Option<&[u8]>| match document.map(|it| find(it, &path)).transpose()? {
                Some(Some(json)) => read(json.get()),
                _ => Ok(None),
            };
        Ok(Arc::new(documents.as_binary::<i32>().iter().map(value).collect::<Result<A, _>>()?))
    }))
}

fn find<'a>(document: &'a [u8], path: &[String]) -> Result<Option<&'a RawValue>, Invalid> {
    let mut value: &RawValue = parse(document)?;
    for step in path {
        let inner = match value.get().as_bytes() {
            json @ [b'{', ..] => parse::<HashMap<String, &RawValue>>(json)?.remove(step),
            json @ [b'[', ..] => {
                let items: Vec<&RawValue> = parse(json)?;
                step.parse().ok().and_then(|index: usize| items.get(index).copied())
            }
            _ => None,
        };
        let Some(inner) = inner else { return Ok(None) };
        value = inner;
    }
    Ok(Some(value))
}

/// A string's characters, or any other value's JSON text.
fn unquoted(json: &str) -> Result<Option<String>, Invalid> {
    if json == "null" || json.starts_with('"') {
        parse(json.as_bytes())
    } else {
        Ok(Some(json.to_owned()))
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Invalid> {
    serde_json::from_slice(json)
        .map_err(|cause| invalid!("the document is not valid JSON: {cause}"))
}
