//! A record's headers, which `hdrs` holds as Kafka sends them: a count, and then each name and value
//! after its length. All three are zigzag varints, and a length of -1 is null.

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray};
use integer_encoding::VarInt;
use runnel_model::{ColumnType, invalid};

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
fn last_named<'a>(name: &str, mut headers: &'a [u8]) -> Option<Option<&'a [u8]>> {
    let mut found = None;
    for _ in 0..usize::try_from(number(&mut headers)?).ok()? {
        let (key, value) = (bytes(&mut headers)??, bytes(&mut headers)?);
        if key == name.as_bytes() {
            found = value;
        }
    }
    headers.is_empty().then_some(found)
}

fn number(input: &mut &[u8]) -> Option<i64> {
    let (number, length) = i64::decode_var(input)?;
    input.split_off(..length).map(|_| number)
}

fn bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match number(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}
