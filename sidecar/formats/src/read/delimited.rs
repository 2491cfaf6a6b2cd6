//! CSV and its relatives.

use std::{borrow::Cow, io::BufReader, iter, sync::Arc};

use itertools::Itertools;
use runnel_model::{Invalid, Name, invalid, time};

use super::{
    Cell, Emit, Record, Remark, Source,
    split::{Split, Splitter},
};

const SAMPLE_RECORDS: usize = 20;

pub(super) fn parse(
    source: Source<'_>,
    delimiter: Option<u8>,
    remark: Remark<'_>,
    emit: Emit<'_>,
) -> Result<(), Invalid> {
    let delimiter = delimiter.unwrap_or_else(|| find_delimiter(source.sample()));
    let (place, mut splitter) =
        (source.place.clone(), Splitter::new(BufReader::new(source), delimiter));
    let mut rows = Rows { names: None, leading: Vec::new(), bare_header: None, remark };
    while let Some(Split { first_line, last_line, cells }) = splitter.next_record()? {
        place.end_record(last_line);
        rows.take(first_line, cells, emit)?;
    }
    rows.release_leading(emit)?;
    rows.bare_header.map_or(Ok(()), |line| {
        Err(invalid!("line {line} has more cells than the lines above, and no row follows it; quote a cell that holds the delimiter"))
    })
}

/// The delimiter that cuts the most lines of `sample` into the same number of cells. Excel's first
/// line `sep=;` overrules that.
fn find_delimiter(sample: &[u8]) -> u8 {
    if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = sample {
        return *delimiter;
    }
    let fit = |&delimiter: &u8| {
        let mut splitter = Splitter::new(sample, delimiter);
        let widths = iter::from_fn(|| Some(splitter.next_record().ok()??.cells.len()));
        let widths = widths.filter(|width| *width > 1).take(SAMPLE_RECORDS).counts();
        // Text and numbers often have commas, so another that fits every line as well is the likelier.
        widths
            .into_iter()
            .map(|(width, lines)| (lines, lines > 1 && delimiter != b',', width))
            .max()
    };
    // Of equals, the last wins.
    b"|\t;,".iter().copied().max_by_key(fit).unwrap_or(b',')
}

/// Tells titles, the header and data apart.
struct Rows<'a> {
    names: Option<Arc<[Name]>>,
    /// Lines of one cell. Above a line of several they are a title, and otherwise the file has one column.
    leading: Vec<(u64, Vec<Cow<'static, str>>)>,
    /// The line of a header that has titles and no row yet, and so may be a row of one column.
    bare_header: Option<u64>,
    remark: Remark<'a>,
}

impl Rows<'_> {
    fn take(&mut self, line: u64, cells: Vec<Cow<'_, str>>, emit: Emit<'_>) -> Result<(), Invalid> {
        let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
        if filled == 0 {
            return Ok(());
        }
        let names_only_the_second = cells.len() == 2 && cells[0].is_empty();
        if self.names.is_none() && filled == 1 && !names_only_the_second {
            let is_data = !self.leading.is_empty() && cells[0].parse::<f64>().is_ok();
            self.leading
                .push((line, cells.into_iter().map(|cell| cell.into_owned().into()).collect()));
            return match is_data || self.leading.len() == SAMPLE_RECORDS {
                true => self.release_leading(emit),
                false => Ok(()),
            };
        }
        self.bare_header = (self.leading.len() > 1).then_some(line);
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
            "line {line} holds {value:?}, so it looks like data; the first line must name the columns, with no name that is a number or a time"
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
