use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, Datum, Int64Array, StringArray, StringBuilder},
    compute::kernels::{concat_elements::concat_elements_utf8_many, length::length},
    datatypes::Int64Type,
    error::ArrowError,
};
use itertools::izip;
use regex::{Regex, RegexBuilder};
use runnel_model::{ColumnType, Invalid, invalid, limits};

use super::{Call, Checked};
use crate::expression::Typed;

pub(super) fn strings(values: &ArrayRef) -> &StringArray {
    values.as_string()
}

/// Characters of a string, or bytes of a blob.
pub(super) fn len(call: &Call<'_>) -> Checked {
    let argument = call.text_or_blob(0)?;
    if argument.kind == ColumnType::Blob {
        return Ok(argument
            .map(ColumnType::Int32, |blobs| Ok(length(blobs)?))
            .cast(ColumnType::Int64));
    }
    Ok(argument.map(ColumnType::Int64, |texts| {
        Ok(Arc::new(Int64Array::from_unary(strings(texts), |text| text.chars().count() as i64)))
    }))
}

pub(super) fn concat(call: &Call<'_>) -> Checked {
    Ok(Typed::call(ColumnType::String, call.all_of(ColumnType::String)?, |parts, _| {
        Ok(Arc::new(concat_elements_utf8_many(&parts.iter().map(strings).collect::<Vec<_>>())?))
    }))
}

pub(super) fn test(
    call: &Call<'_>,
    kernel: fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>,
) -> Checked {
    Ok(Typed::call(ColumnType::Boolean, call.all_of(ColumnType::String)?, move |it, _| {
        Ok(Arc::new(kernel(&it[0], &it[1])?))
    }))
}

/// A regular expression of a bounded size.
pub fn pattern(text: &str) -> Result<Regex, Invalid> {
    RegexBuilder::new(text).size_limit(limits::COMPILED_PATTERN_BYTES).build().map_err(|cause| {
        // The lines before the last draw the pattern, and the caller will draw the statement.
        let cause = cause.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        invalid!("this is not a usable regular expression: {cause}")
    })
}

pub(super) fn matches(call: &Call<'_>) -> Checked {
    if call.scope.patterns.replace(call.scope.patterns.get() + 1) >= limits::PATTERNS {
        return Err(call.fault(
            1,
            format_args!("this is past the limit of {} regular expressions", limits::PATTERNS),
        ));
    }
    let regex = pattern(call.quoted(1, "a regular expression")?).map_err(|it| call.fault(1, it))?;
    Ok(call.of(0, ColumnType::String)?.map(ColumnType::Boolean, move |texts| {
        Ok(Arc::new(BooleanArray::from_unary(strings(texts), |text| regex.is_match(text))))
    }))
}

type Trimmer = for<'a> fn(&'a str, &dyn Fn(char) -> bool) -> &'a str;

/// Cuts off white space, or the characters of the second argument.
pub(super) fn trim(call: &Call<'_>, trimmer: Trimmer) -> Checked {
    Ok(Typed::call(ColumnType::String, call.all_of(ColumnType::String)?, move |arguments, _| {
        let texts = strings(&arguments[0]).iter();
        let trimmed: StringArray = match arguments.get(1) {
            None => texts.map(|text| Some(trimmer(text?, &char::is_whitespace))).collect(),
            Some(cuts) => texts
                .zip(strings(cuts))
                .map(|(text, cut)| {
                    text.zip(cut).map(|(text, cut)| trimmer(text, &|c| cut.contains(c)))
                })
                .collect(),
        };
        Ok(Arc::new(trimmed))
    }))
}

pub(super) fn recase(call: &Call<'_>, change: fn(&str) -> String) -> Checked {
    Ok(call.of(0, ColumnType::String)?.map(ColumnType::String, move |texts| {
        Ok(Arc::new(strings(texts).iter().map(|text| text.map(change)).collect::<StringArray>()))
    }))
}

pub(super) fn replace(call: &Call<'_>) -> Checked {
    Ok(Typed::call(ColumnType::String, call.all_of(ColumnType::String)?, |it, frame| {
        let mut replaced = StringBuilder::new();
        for row in izip!(strings(&it[0]), strings(&it[1]), strings(&it[2])) {
            match row {
                (Some(text), Some(""), Some(_)) => replaced.append_value(text),
                (Some(text), Some(from), Some(to)) => {
                    let found = text.matches(from).count();
                    let bytes = text.len() - found * from.len() + found * to.len();
                    frame.check_room(replaced.values_slice().len() + bytes)?;
                    replaced.append_value(text.replace(from, to));
                }
                _ => replaced.append_null(),
            }
        }
        Ok(Arc::new(replaced.finish()))
    }))
}

/// The characters from `start`, counted from 0, up to but without `end`.
pub(super) fn sub_str(call: &Call<'_>) -> Checked {
    let places = (1..call.arguments.len()).map(|place| call.of(place, ColumnType::Int64));
    let arguments =
        [call.of(0, ColumnType::String)].into_iter().chain(places).collect::<Result<_, _>>()?;
    Ok(Typed::call(ColumnType::String, arguments, |it, _| {
        let to_the_end = Int64Array::from_value(i64::MAX, it[0].len());
        let ends = it.get(2).map_or(&to_the_end, |ends| ends.as_primitive::<Int64Type>());
        let part = |row: (Option<&str>, Option<i64>, Option<i64>)| {
            let (Some(text), Some(start), Some(end)) = row else { return Ok(None) };
            let (Ok(start), Ok(end)) = (usize::try_from(start), usize::try_from(end)) else {
                return Err(invalid!("sub_str counts from 0, and was given {}", start.min(end)));
            };
            Ok(Some(text.chars().take(end).skip(start).collect::<String>()))
        };
        let rows = izip!(strings(&it[0]), it[1].as_primitive::<Int64Type>(), ends);
        Ok(Arc::new(rows.map(part).collect::<Result<StringArray, _>>()?))
    }))
}
