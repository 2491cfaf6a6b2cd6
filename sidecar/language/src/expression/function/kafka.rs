use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray};
use runnel_model::{ColumnType, invalid, kafka};

use super::{Call, Checked, text::strings};
use crate::expression::Typed;

pub(super) fn header(call: &Call<'_>) -> Checked {
    let arguments = vec![call.of(0, ColumnType::String)?, call.of(1, ColumnType::Blob)?];
    let value = Typed::call(ColumnType::Blob, arguments, |it, _| {
        let values = strings(&it[0]).iter().zip(it[1].as_binary::<i32>()).map(|row| match row {
            (Some(name), Some(headers @ [_, ..])) => {
                last_named(name, headers).ok_or_else(|| invalid!("these are not Kafka headers"))
            }
            _ => Ok(None),
        });
        Ok(Arc::new(values.collect::<Result<BinaryArray, _>>()?))
    });
    Ok(value.cast(ColumnType::String))
}

/// None if the headers are malformed.
fn last_named<'a>(wanted: &str, headers: &'a [u8]) -> Option<Option<&'a [u8]>> {
    let mut found = None;
    kafka::headers(headers, |name, value| found = if name == wanted { value } else { found })?;
    Some(found)
}
