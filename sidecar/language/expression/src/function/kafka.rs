//! Functions of Kafka records.

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray};
use runnel_model::{ColumnType, invalid, kafka};

use super::{
    call::{Call, Checked},
    text::strings,
};
use crate::typed::TypedExpr;

pub(super) fn header(call: &Call<'_>) -> Checked {
    let arguments =
        vec![call.argument_as(0, ColumnType::String)?, call.argument_as(1, ColumnType::Blob)?];
    let value = TypedExpr::call(ColumnType::Blob, arguments, |arguments, _| {
        let values = strings(&arguments[0]).iter().zip(arguments[1].as_binary::<i32>()).map(
            |row| match row {
                (Some(name), Some(headers @ [_, ..])) => {
                    last_named(name, headers).ok_or_else(|| invalid!("these are not Kafka headers"))
                }
                _ => Ok(None),
            },
        );
        Ok(Arc::new(values.collect::<Result<BinaryArray, _>>()?))
    });
    Ok(value.cast(ColumnType::String))
}

/// Finds the value of the last header with this name. The outer `None` means that the headers are
/// malformed.
fn last_named<'a>(wanted: &str, headers: &'a [u8]) -> Option<Option<&'a [u8]>> {
    let mut found = None;
    kafka::headers(headers, |name, value| found = if name == wanted { value } else { found })?;
    Some(found)
}
