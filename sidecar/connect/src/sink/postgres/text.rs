//! Formats rows as PostgreSQL reads them.

use std::sync::Arc;

use anyhow::Result;
use arrow::{
    array::{Array, ArrayRef, RecordBatch, StringArray},
    datatypes::DataType,
    util::display::array_value_to_string,
};
use itertools::Itertools;
use runnel_text::write::{Cell, Cells};

/// The text format of `COPY`.
pub(super) fn copy_lines(rows: &RecordBatch) -> Result<Vec<u8>> {
    let cells = cells(rows)?;
    let mut lines = Vec::new();
    for row in 0..cells.row_count {
        for cell in cells.row(row) {
            match cell {
                Cell::Null => lines.extend(br"\N"),
                Cell::Bare(text) | Cell::Formatted(text) => lines.extend(text.as_bytes()),
                Cell::Text(text) => text.bytes().for_each(|byte| match byte {
                    b'\\' => lines.extend(br"\\"),
                    b'\n' => lines.extend(br"\n"),
                    b'\r' => lines.extend(br"\r"),
                    b'\t' => lines.extend(br"\t"),
                    _ => lines.push(byte),
                }),
            }
            lines.push(b'\t');
        }
        lines.pop();
        lines.push(b'\n');
    }
    Ok(lines)
}

pub(super) fn json_array(rows: &RecordBatch) -> Result<String> {
    let cells = cells(rows)?;
    Ok(format!("[{}]", (0..cells.row_count).map(|row| cells.json_object(row)).format(",")))
}

/// A blob is given in hexadecimal.
fn cells(rows: &RecordBatch) -> Result<Cells> {
    let mut columns = Vec::new();
    for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let hex = |row| {
            array_value_to_string(values, row)
                .map(|digits| values.is_valid(row).then(|| format!(r"\x{digits}")))
        };
        columns.push((
            field.name(),
            match values.data_type() {
                DataType::Binary => {
                    Arc::new((0..values.len()).map(hex).collect::<Result<StringArray, _>>()?)
                        as ArrayRef
                }
                _ => values.clone(),
            },
        ));
    }
    Ok(Cells::of(&RecordBatch::try_from_iter(columns)?)?)
}
