//! Writes a row that could not be used as a JSON object.

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    compute::cast,
    datatypes::DataType,
    error::ArrowError,
    util::display::array_value_to_string,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::column::ColumnType;

/// A JSON object that is built one value at a time. It takes values of any Arrow type, and leaves
/// out nulls.
#[derive(Default)]
pub struct JsonRow {
    members: String,
}

impl JsonRow {
    /// One row of a batch.
    pub fn of_batch(batch: &RecordBatch, row: usize) -> Self {
        let mut object = Self::default();
        for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            object.push_cell(field.name(), values, row);
        }
        object
    }

    /// A line that could not be split into values. If it is not UTF-8, `text` has lost some of its
    /// bytes, so `base64` has them all.
    pub fn of_line(line: &[u8]) -> Self {
        let line = line.trim_ascii_end();
        let mut object = Self::default();
        object.push_string("text", &String::from_utf8_lossy(line));
        if str::from_utf8(line).is_err() {
            object.push_string("base64", &BASE64_STANDARD.encode(line));
        }
        object
    }

    /// Adds a value that is JSON already.
    pub fn push_json(&mut self, key: &str, json: &str) {
        let comma = if self.members.is_empty() { "" } else { "," };
        self.members.extend([comma, &Value::from(key).to_string(), ":", json]);
    }

    pub fn push_string(&mut self, key: &str, text: &str) {
        self.push_json(key, &Value::from(text).to_string());
    }

    /// Adds one value of an array. NaN and the infinities become strings, and a blob becomes Base64.
    pub fn push_cell(&mut self, key: &str, values: &ArrayRef, row: usize) {
        let cell = values.slice(row, 1);
        if cell.logical_null_count() > 0 {
            return;
        }
        let is_bare = ColumnType::from_arrow(cell.data_type())
            .is_some_and(|kind| kind.is_number() || kind == ColumnType::Boolean);
        // A time that no calendar has cannot be formatted, so it is given as its number.
        let text =
            formatted(&cell).or_else(|_| array_value_to_string(&cast(&cell, &DataType::Int64)?, 0));
        match text {
            Ok(text) if is_bare && text.parse::<Value>().is_ok() => self.push_json(key, &text),
            Ok(text) => self.push_string(key, &text),
            Err(cause) => self.push_string(key, &cause.to_string()),
        }
    }

    pub fn finish(self) -> String {
        format!("{{{}}}", self.members)
    }
}

fn formatted(cell: &ArrayRef) -> Result<String, ArrowError> {
    if ColumnType::from_arrow(cell.data_type()) != Some(ColumnType::Blob) {
        return array_value_to_string(cell, 0);
    }
    let bytes = cast(cell, &DataType::Binary)?;
    Ok(BASE64_STANDARD.encode(bytes.as_binary::<i32>().value(0)))
}
