//! Functions that extract typed values from JSON documents.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, Float64Array, Int64Array, StringArray};
use runnel_model::{ColumnType, Invalid, invalid, limits, text::integer};

use super::{
    call::{Call, Checked},
    json_path::{JsonPath, parse},
};

pub(super) fn int(call: &Call<'_>) -> Checked {
    scalar::<Int64Array, _>(call, ColumnType::Int64, |text| integer(text, ColumnType::Int64).ok())
}

pub(super) fn float(call: &Call<'_>) -> Checked {
    scalar::<Float64Array, _>(call, ColumnType::Double, |text| {
        text.parse().ok().filter(|number: &f64| number.is_finite())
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

/// Extracts a number or a boolean. It may be in quotes, as many devices send it.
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

/// Extracts the value at a path. `read` converts its JSON text, and a missing value is null.
fn extract<A, T>(
    call: &Call<'_>,
    kind: ColumnType,
    read: impl Fn(&str) -> Result<Option<T>, Invalid> + Send + Sync + 'static,
) -> Checked
where
    A: Array + FromIterator<Option<T>> + 'static,
{
    let path = JsonPath::new(call.string_literal(0, "a path like \"a.b\"")?);
    if path.depth() > limits::NESTING {
        return Err(
            call.error(0, format_args!("this is nested past the limit of {}", limits::NESTING))
        );
    }
    Ok(call.text_or_blob(1)?.cast(ColumnType::Blob).map(kind, move |documents| {
        let value =
            |document: Option<&[u8]>| match document.map(|json| path.find(json)).transpose()? {
                Some(Some(json)) => read(json.get()),
                _ => Ok(None),
            };
        Ok(Arc::new(documents.as_binary::<i32>().iter().map(value).collect::<Result<A, _>>()?))
    }))
}

/// Returns a JSON string's contents, `None` for null, and the JSON text of any other value.
fn unquoted(json: &str) -> Result<Option<String>, Invalid> {
    if json == "null" || json.starts_with('"') {
        parse(json.as_bytes())
    } else {
        Ok(Some(json.to_owned()))
    }
}
