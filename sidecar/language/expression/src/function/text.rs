//! Functions of strings.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, Int64Array, StringArray, StringBuilder},
    compute::kernels::{concat_elements::concat_elements_utf8_many, length::length},
    datatypes::Int64Type,
};
use itertools::izip;
use regex::{Regex, RegexBuilder};
use runnel_model::{ColumnType, Invalid, invalid, limits};

use super::{
    call::{Call, Checked},
    library,
};
use crate::typed::TypedExpr;

pub(super) fn strings(values: &ArrayRef) -> &StringArray {
    values.as_string()
}

/// Counts the characters of a string, or the bytes of a blob.
pub(super) fn len(call: &Call<'_>) -> Checked {
    let argument = call.text_or_blob(0)?;
    if argument.kind == ColumnType::Blob {
        return Ok(argument
            .map(ColumnType::Int32, |blobs| Ok(length(blobs)?))
            .cast(ColumnType::Int64));
    }
    Ok(library::call("character_length", vec![argument], call.arguments[0].at)?
        .cast(ColumnType::Int64))
}

pub(super) fn concat(call: &Call<'_>) -> Checked {
    Ok(TypedExpr::call(ColumnType::String, call.arguments_as(ColumnType::String)?, |parts, _| {
        Ok(Arc::new(concat_elements_utf8_many(&parts.iter().map(strings).collect::<Vec<_>>())?))
    }))
}

/// Compiles a regular expression from a user, with a limit on its compiled size.
pub fn pattern(text: &str) -> Result<Regex, Invalid> {
    RegexBuilder::new(text).size_limit(limits::COMPILED_PATTERN_BYTES).build().map_err(|cause| {
        // Keep only the error's last line. The others point into the pattern, and the caller will
        // point into the statement instead.
        let cause = cause.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        invalid!("this is not a usable regular expression: {cause}")
    })
}

pub(super) fn matches(call: &Call<'_>) -> Checked {
    if call.scope.patterns.replace(call.scope.patterns.get() + 1) >= limits::PATTERNS {
        return Err(call.error(
            1,
            format_args!("this is past the limit of {} regular expressions", limits::PATTERNS),
        ));
    }
    let regex = pattern(call.string_literal(1, "a regular expression")?)
        .map_err(|cause| call.error(1, cause))?;
    Ok(call.argument_as(0, ColumnType::String)?.map(ColumnType::Boolean, move |texts| {
        Ok(Arc::new(BooleanArray::from_unary(strings(texts), |text| regex.is_match(text))))
    }))
}

/// Trims white space with `trimmer`, since DataFusion trims only spaces. With a second argument, it
/// trims those characters with DataFusion's function `name`.
pub(super) fn trim(call: &Call<'_>, name: &str, trimmer: fn(&str) -> &str) -> Checked {
    if call.arguments.len() > 1 {
        return library::of_strings(name, call);
    }
    Ok(call.argument_as(0, ColumnType::String)?.map(ColumnType::String, move |texts| {
        Ok(Arc::new(strings(texts).iter().map(|text| text.map(trimmer)).collect::<StringArray>()))
    }))
}

pub(super) fn replace(call: &Call<'_>) -> Checked {
    Ok(TypedExpr::call(
        ColumnType::String,
        call.arguments_as(ColumnType::String)?,
        |arguments, frame| {
            let mut replaced = StringBuilder::new();
            for row in izip!(strings(&arguments[0]), strings(&arguments[1]), strings(&arguments[2]))
            {
                match row {
                    (Some(text), Some(""), Some(_)) => replaced.append_value(text),
                    (Some(text), Some(from), Some(to)) => {
                        let found = text.matches(from).count();
                        let bytes = text.len() - found * from.len() + found * to.len();
                        frame.check_size(replaced.values_slice().len() + bytes)?;
                        replaced.append_value(text.replace(from, to));
                    }
                    _ => replaced.append_null(),
                }
            }
            Ok(Arc::new(replaced.finish()))
        },
    ))
}

/// Returns the characters from `start` up to but not including `end`, counted from 0.
pub(super) fn sub_str(call: &Call<'_>) -> Checked {
    let bounds = (1..call.arguments.len()).map(|index| call.argument_as(index, ColumnType::Int64));
    let arguments = [call.argument_as(0, ColumnType::String)]
        .into_iter()
        .chain(bounds)
        .collect::<Result<_, _>>()?;
    Ok(TypedExpr::call(ColumnType::String, arguments, |arguments, _| {
        let to_the_end = Int64Array::from_value(i64::MAX, arguments[0].len());
        let ends = arguments.get(2).map_or(&to_the_end, |ends| ends.as_primitive::<Int64Type>());
        let part = |row: (Option<&str>, Option<i64>, Option<i64>)| {
            let (Some(text), Some(start), Some(end)) = row else { return Ok(None) };
            let (Ok(start), Ok(end)) = (usize::try_from(start), usize::try_from(end)) else {
                return Err(invalid!("sub_str counts from 0, and was given {}", start.min(end)));
            };
            Ok(Some(text.chars().take(end).skip(start).collect::<String>()))
        };
        let rows = izip!(strings(&arguments[0]), arguments[1].as_primitive::<Int64Type>(), ends);
        Ok(Arc::new(rows.map(part).collect::<Result<StringArray, _>>()?))
    }))
}
