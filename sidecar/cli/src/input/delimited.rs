//! CSV and its relatives.

use std::{io::Read, sync::Arc};

use anyhow::{Result, anyhow, bail, ensure};
use csv::{ErrorKind, ReaderBuilder, StringRecord, Trim};
use itertools::Itertools;
use runnel_model::Name;

use super::{Cell, Record};
use crate::output::note;

const SAMPLE_RECORDS: usize = 20;

/// The delimiter that cuts the most lines of `sample` into the same number of cells, and failing
/// that into the most cells.
pub(super) fn find_delimiter(sample: &[u8]) -> u8 {
    let fit = |delimiter: &u8| {
        let records = reader(*delimiter).from_reader(sample).into_byte_records();
        let widths = records
            .flatten()
            .take(SAMPLE_RECORDS)
            .map(|record| record.len())
            .filter(|width| *width > 1);
        widths.counts().into_iter().map(|(width, lines)| (lines, width)).max()
    };
    // Of equals, the last wins.
    b"|\t;,".iter().copied().max_by_key(fit).unwrap_or(b',')
}

pub(super) fn parse(
    source: impl Read,
    delimiter: u8,
    emit: impl Fn(Record) -> Result<()>,
) -> Result<()> {
    let records =
        reader(delimiter).from_reader(source).into_records().map(|record| record.map_err(explain));
    let mut records = records.filter_ok(|record| filled(record) > 0).peekable();

    let mut leading = Vec::new();
    while leading.len() < SAMPLE_RECORDS
        && let Some(record) =
            records.next_if(|record| record.as_ref().is_ok_and(|it| filled(it) == 1))
    {
        leading.push(record?);
    }
    // Lines of one cell above a line of several are a title. Otherwise the file has one column.
    if records.peek().is_some_and(|next| next.as_ref().is_ok_and(|next| filled(next) > 1)) {
        leading
            .drain(..)
            .for_each(|title| note(format_args!("line {} is taken for a title", line(&title))));
    }
    let mut records = leading.into_iter().map(Ok).chain(records);

    let Some(header) = records.next().transpose()? else { return Ok(()) };
    let names = names(&header)?;
    records.try_for_each(|record| emit(read_record(&record?, &names)?))
}

fn reader(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    builder
}

/// Spreadsheets pad lines with empty cells, so those at the end do not count.
fn names(header: &StringRecord) -> Result<Arc<[Name]>> {
    let at = line(header);
    ensure!(
        !header.iter().any(|cell| cell.parse::<f64>().is_ok_and(f64::is_finite)),
        "line {at} holds a number, so it looks like data; the first line must name the columns"
    );
    let cells: Vec<&str> = header.iter().collect();
    let width = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
    let name = |(index, cell): (usize, &&str)| {
        cell.parse().map_err(|cause| anyhow!("line {at}, column {}: {cause}", index + 1))
    };
    cells[..width].iter().enumerate().map(name).collect()
}

fn read_record(record: &StringRecord, names: &Arc<[Name]>) -> Result<Record> {
    let line = line(record);
    if record.len() < names.len() || record.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
        bail!("line {line} has {} cells, but the header has {}", record.len(), names.len());
    }
    let cell = |text: &str| if text.is_empty() { Cell::Empty } else { Cell::Plain(text.into()) };
    Ok(Record {
        line,
        names: names.clone(),
        cells: record.iter().take(names.len()).map(cell).collect(),
    })
}

fn filled(record: &StringRecord) -> usize {
    record.iter().filter(|cell| !cell.is_empty()).count()
}

fn line(record: &StringRecord) -> u64 {
    record.position().map_or(0, csv::Position::line)
}

fn explain(error: csv::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::Utf8 { pos: Some(at), err } => {
            anyhow!(
                "line {}, column {} is not UTF-8; save the file as UTF-8",
                at.line(),
                err.field() + 1
            )
        }
        _ => anyhow!("cannot read the input: {error}"),
    }
}
