//! JSON Lines: one object on each line.

use std::io::BufRead;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::{Cell, Record};

pub(super) fn parse(source: impl BufRead, emit: impl Fn(Record) -> Result<()>) -> Result<()> {
    for (line, text) in (1..).zip(source.lines()) {
        let text = text.with_context(|| format!("cannot read line {line}"))?;
        if !text.trim().is_empty() {
            emit(read_record(line, &text).with_context(|| format!("line {line}"))?)?;
        }
    }
    Ok(())
}

/// Values stay as they were written, so that a long integer or a decimal loses no digit.
fn read_record(line: u64, text: &str) -> Result<Record> {
    let object: IndexMap<String, &RawValue> =
        serde_json::from_str(text).context("each line must be one whole JSON object")?;
    let cell = |value: &&RawValue| match value.get() {
        "null" => Ok(Cell::Empty),
        text if text.starts_with('"') => serde_json::from_str(text).map(Cell::Quoted),
        text => Ok(Cell::Plain(text.into())),
    };
    Ok(Record {
        line,
        names: object.keys().map(|key| key.trim().parse()).collect::<Result<_, _>>()?,
        cells: object.values().map(cell).collect::<Result<_, _>>()?,
    })
}
