//! CSV and its relatives.

use std::{borrow::Cow, io::Read, iter, sync::Arc};

use csv::{ByteRecord, ReaderBuilder, Terminator};
use itertools::Itertools;
use runnel_model::{Invalid, Name, invalid, limits, time};

use super::{Cell, Record, Remark, Source};

const SAMPLE_RECORDS: usize = 20;
/// Put after the input as a last line. The parser lets the end close a quote, and then this is in a cell.
const END: &[u8] = b"\n\0end\0";

pub(super) fn parse(
    source: Source<impl Read>,
    delimiter: Option<u8>,
    remark: Remark<'_>,
    mut emit: impl FnMut(Record<'_>) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let delimiter = delimiter.unwrap_or_else(|| find_delimiter(source.sample()));
    let place = source.place.clone();
    let mut reader = reader(delimiter).from_reader(source.chain(END));
    let (mut record, mut rows) =
        (ByteRecord::new(), Rows { names: None, leading: Vec::new(), remark });
    let unreadable = |cause| invalid!("cannot read line {}: {cause}", place.record_line());
    while reader.read_byte_record(&mut record).map_err(unreadable)?
        && record.as_slice() != &END[1..]
    {
        let inner_lines = record.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
        let after = reader.position().line() - inner_lines;
        if record.as_slice().ends_with(END) {
            return Err(invalid!(
                "line {after}, column {}: the quote is never closed",
                record.len()
            ));
        }
        let line = after - 1;
        place.end_record(line + inner_lines);
        rows.take(line, cells(&record, delimiter, line)?, &mut emit)?;
    }
    rows.release_leading(&mut emit)
}

/// The delimiter that cuts the most lines of `sample` into the same number of cells, and failing
/// that into the most cells. Excel's first line `sep=;` overrules that.
fn find_delimiter(sample: &[u8]) -> u8 {
    if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = sample {
        return *delimiter;
    }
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

/// A carriage return is trimmed like a space. As a terminator, it would spoil the count of lines.
fn reader(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .terminator(Terminator::Any(b'\n'))
        .has_headers(false)
        .flexible(true);
    builder
}

fn cells(record: &ByteRecord, delimiter: u8, line: u64) -> Result<Vec<Cow<'_, str>>, Invalid> {
    let mut fields = record.iter().zip(1..).map(|(field, column)| {
        str::from_utf8(field).map_err(|_| {
            invalid!("line {line}, column {column} is not UTF-8; save the file as UTF-8")
        })
    });
    let mut cells = Vec::new();
    while let Some(field) = fields.next().transpose()? {
        if cells.len() > 2 * limits::COLUMNS && field.trim().is_empty() {
            continue;
        } else if cells.len() > 2 * limits::COLUMNS {
            return Err(invalid!("line {line} is over the limit of {} columns", limits::COLUMNS));
        }
        let Some(opened) =
            field.strip_prefix([' ', '\t']).and_then(|it| it.trim_start().strip_prefix('"'))
        else {
            cells.push(field.trim().into());
            continue;
        };
        // To the parser, a quote after a space is text, so it has cut this cell at each delimiter.
        let (mut text, mut quotes) = (opened.to_owned(), opened.matches('"').count());
        while quotes % 2 == 0
            && let Some(more) = fields.next().transpose()?
        {
            text.extend(iter::once(char::from(delimiter)).chain(more.chars()));
            quotes += more.matches('"').count();
        }
        let inside =
            text.trim_end().strip_suffix('"').filter(|_| quotes % 2 == 1).ok_or_else(|| {
                invalid!(
                    "line {line}, column {}: the quote does not close at the cell's end",
                    cells.len() + 1
                )
            })?;
        cells.push(inside.trim().replace("\"\"", "\"").into());
    }
    Ok(cells)
}

/// Tells titles, the header and data apart.
struct Rows<'a> {
    names: Option<Arc<[Name]>>,
    /// Lines of one cell. Above a line of several they are a title, and otherwise the file has one column.
    leading: Vec<(u64, Vec<Cow<'static, str>>)>,
    remark: Remark<'a>,
}

type Emit<'a> = &'a mut dyn FnMut(Record<'_>) -> Result<(), Invalid>;

impl Rows<'_> {
    fn take(&mut self, line: u64, cells: Vec<Cow<'_, str>>, emit: Emit<'_>) -> Result<(), Invalid> {
        let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
        if filled == 0 {
            return Ok(());
        }
        if self.names.is_none() && filled == 1 {
            self.leading
                .push((line, cells.into_iter().map(|cell| cell.into_owned().into()).collect()));
            return if self.leading.len() < SAMPLE_RECORDS {
                Ok(())
            } else {
                self.release_leading(emit)
            };
        }
        for (title, _) in self.leading.drain(..) {
            (self.remark)(format!("line {title} is taken for a title"));
        }
        self.read(line, cells, emit)
    }

    fn release_leading(&mut self, emit: Emit<'_>) -> Result<(), Invalid> {
        std::mem::take(&mut self.leading)
            .into_iter()
            .try_for_each(|(line, cells)| self.read(line, cells, emit))
    }

    fn read(
        &mut self,
        line: u64,
        mut cells: Vec<Cow<'_, str>>,
        emit: Emit<'_>,
    ) -> Result<(), Invalid> {
        let Some(names) = &self.names else {
            self.names = Some(header(line, &cells)?);
            return Ok(());
        };
        if cells.len() < names.len() || cells[names.len()..].iter().any(|cell| !cell.is_empty()) {
            return Err(invalid!(
                "line {line} has {} cells, but the header has {}",
                cells.len(),
                names.len()
            ));
        }
        cells.truncate(names.len());
        let is_name = |(cell, name): (&Cow<'_, str>, &Name)| {
            cell.trim_start_matches('\u{feff}').eq_ignore_ascii_case(name)
        };
        if names.len() > 1 && iter::zip(&cells, &**names).all(is_name) {
            (self.remark)(format!("line {line} repeats the header, and is left out"));
            return Ok(());
        }
        let cells = cells
            .into_iter()
            .map(|text| if text.is_empty() { Cell::Empty } else { Cell::Plain(text) });
        emit(Record { line, names, cells: &cells.collect_vec() })
    }
}

/// Spreadsheets pad lines with empty cells, so those at the end do not count.
fn header(line: u64, cells: &[Cow<'_, str>]) -> Result<Arc<[Name]>, Invalid> {
    let is_value = |cell: &&Cow<'_, str>| {
        cell.parse().is_ok_and(f64::is_finite) || time::parse_calendar(cell).is_ok()
    };
    if let Some(value) = cells.iter().find(is_value) {
        return Err(invalid!(
            "line {line} holds {value:?}, so it looks like data; the first line must name the columns"
        ));
    }
    let width = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
    let name = |(cell, column): (&Cow<'_, str>, usize)| match cell.parse() {
        Err(_) if column == 1 && cell.is_empty() => Err(invalid!(
            "line {line}, column 1 has no name; name it, or if it is pandas' index, save with index=False"
        )),
        name => name.map_err(|cause| invalid!("line {line}, column {column}: {cause}")),
    };
    cells[..width].iter().zip(1..).map(name).collect()
}
