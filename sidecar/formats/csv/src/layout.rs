//! Finds the delimiter and the header in the first lines of a file.

use std::iter;

use itertools::Itertools;
use runnel_inference::time;
use runnel_model::{Invalid, invalid};
use runnel_records::Rules;

use crate::{
    header::{self, MAX_UNIT_ROWS},
    line::{CellKind, Line},
    split::{Delimiter, Splitter},
};

/// The delimiters that are tried, in order of preference.
const DELIMITERS: &[u8] = b",;\t|";
/// Enough rows to outnumber a preamble, and to show what each column holds.
const SAMPLE_ROWS: usize = 50;
const MAX_SAMPLED_LINES: usize = 2_000;
const MAX_SAMPLED_CELLS: usize = 100_000;

/// A file's delimiter and header, with the sample of lines that they were found in.
pub(crate) struct Layout {
    pub(crate) delimiter: Delimiter,
    /// The first lines of the file, without the blank ones.
    lines: Vec<Line>,
    header: usize,
    /// Whether the header names a column that has times beneath it.
    is_timed: bool,
    /// Whether more lines could still show that the header is only a title, above a table with
    /// another delimiter.
    may_be_title: bool,
}

/// How well a delimiter suits the input. Greater is better, and the fields are compared in this
/// order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    is_timed: bool,
    /// How many lines the delimiter splits into as many cells as the header has.
    lines: usize,
    /// Commas are common inside text and numbers, so another delimiter that fits as many lines
    /// wins.
    is_not_comma: bool,
    columns: usize,
}

impl Layout {
    /// Finds the layout from `head`, the start of the input. Returns `None` if no line could be a
    /// header.
    pub(crate) fn find(head: &[u8], delimiter: Option<u8>, rules: &Rules) -> Option<Self> {
        let with = |delimiter| Self::with(head, delimiter, rules);
        if let Some(stated) = delimiter.or(stated_delimiter(head)) {
            return with(Delimiter::Byte(stated));
        }
        let is_present = |byte: &&u8| **byte == b',' || memchr::memchr(**byte, head).is_some();
        let present = DELIMITERS.iter().rev().filter(is_present);
        let layouts = present.filter_map(|byte| with(Delimiter::Byte(*byte))).collect_vec();
        let is_any_undecided = layouts.iter().any(|layout| !layout.has_rows());
        // `max_by_key` takes the last of equals, which is why the delimiters were reversed.
        let best = layouts.into_iter().max_by_key(Self::fit);
        let best = best.map(|best| Self {
            may_be_title: is_any_undecided && best.header().width() == 1,
            ..best
        });
        if best.as_ref().is_some_and(|best| best.header().width() > 1 && best.has_rows()) {
            return best;
        }
        with(Delimiter::Blanks).filter(Self::holds_mostly_values).or(best)
    }

    pub(crate) fn header(&self) -> &Line {
        &self.lines[self.header]
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.is_timed
    }

    pub(crate) fn above(&self) -> &[Line] {
        &self.lines[..self.header]
    }

    /// The sampled lines under the header, without comments and rulers.
    pub(crate) fn beneath(&self) -> impl Iterator<Item = &Line> + Clone {
        self.lines[self.header + 1..].iter().filter(|line| !line.is_comment && !line.is_ruler())
    }

    pub(crate) fn has_full_sample(&self) -> bool {
        self.lines.len() >= SAMPLE_ROWS
    }

    /// Whether the sample is long enough to trust the header and start reading rows.
    pub(crate) fn has_rows(&self) -> bool {
        let width = self.header().width();
        match self.beneath().next() {
            None => false,
            _ if self.may_be_title => false,
            // These two lines could still be a title and the real header.
            Some(first) if first.width() > width && !first.has_values() => {
                self.beneath().count() > 1
            }
            // The lines under the header could still be rows of units.
            Some(_) if self.header().cells.iter().any(|cell| time::is_plain_time_name(cell)) => {
                self.beneath().any(Line::has_values) || self.beneath().count() > MAX_UNIT_ROWS
            }
            Some(_) => true,
        }
    }

    /// Fails if the line chosen as the header looks like data, or is not the one that the user
    /// named.
    pub(crate) fn check(&self, rules: &Rules) -> Result<(), Invalid> {
        let header = self.header();
        if let Some(wanted) = rules.options.header_line {
            return match header.number == wanted {
                true => Ok(()),
                false => Err(invalid!("--header-line: line {wanted} has no names")),
            };
        }
        let value = header.cells.iter().zip(&header.kinds).find(|(_, kind)| kind.is_value());
        match value {
            Some((value, _)) if !self.is_timed && header.has_values() => Err(invalid!(
                "line {} holds {value:?}, so it looks like data; put a line of names above the rows, or give its number with --header-line",
                header.number
            )),
            _ => Ok(()),
        }
    }

    fn with(head: &[u8], delimiter: Delimiter, rules: &Rules) -> Option<Self> {
        let first_line = 1 + u64::from(stated_delimiter(head).is_some());
        let (lines, header, is_timed) = match rules.options.header_line {
            None => {
                let lines = sample(head, first_line, delimiter, rules);
                let timed = header::timed(&lines, rules);
                let header = timed.or_else(|| header::untimed(&lines))?;
                (lines, header, timed.is_some())
            }
            Some(number) => {
                // Split the preamble separately, so that a stray quote in it cannot swallow the
                // header.
                let mut starts =
                    iter::once(0).chain(memchr::memchr_iter(b'\n', head).map(|end| end + 1));
                let preamble =
                    &head[..starts.nth(usize::try_from(number.checked_sub(1)?).ok()?)?];
                let mut lines = sample(preamble, first_line, delimiter, rules);
                let header = lines.len();
                lines.extend(sample(head, number, delimiter, rules));
                let is_timed =
                    lines.get(header).map(|_| header::names_a_time(&lines, header, rules))?;
                (lines, header, is_timed)
            }
        };
        Some(Self { delimiter, lines, header, is_timed, may_be_title: false })
    }

    fn fit(&self) -> Fit {
        let header = self.header();
        let fits =
            |line: &&Line| line.cells.len() >= header.width() && line.width() <= header.cells.len();
        let lines = match header.cells.len() {
            1 => 0,
            _ => 1 + self.beneath().filter(fits).take(SAMPLE_ROWS).count(),
        };
        Fit {
            is_timed: self.is_timed && lines > 0,
            lines,
            is_not_comma: lines > 1 && self.delimiter != Delimiter::Byte(b','),
            columns: header.width(),
        }
    }

    /// Whether most cells are numbers or times. Spaces count as the delimiter only then, because a
    /// single column of text has spaces too.
    fn holds_mostly_values(&self) -> bool {
        let width = self.header().width();
        let rows = self.beneath().filter(|line| line.width() == width && line.has_values());
        let kinds = rows.flat_map(|line| &line.kinds);
        let (values, others): (Vec<&CellKind>, Vec<_>) = kinds.partition(|kind| kind.is_value());
        width > 1 && !values.is_empty() && (self.is_timed || values.len() > others.len())
    }
}

/// The delimiter stated by a first line like `sep=;`, as Excel writes it.
fn stated_delimiter(head: &[u8]) -> Option<u8> {
    match head.strip_prefix(b"\"").unwrap_or(head) {
        [b's', b'e', b'p', b'=', delimiter, b'"' | b'\r' | b'\n', ..] => Some(*delimiter),
        _ => None,
    }
    .filter(u8::is_ascii)
}

/// Splits the lines from `first_line` on, until there are enough similar rows or a limit is
/// reached.
fn sample(head: &[u8], first_line: u64, delimiter: Delimiter, rules: &Rules) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut splitter = Splitter::new(head, delimiter);
    for _ in 1..first_line {
        if splitter.skip_line() != Ok(true) {
            return lines;
        }
    }
    let mut rows_alike = 0;
    let mut width = 0;
    let mut cells = 0;
    for _ in 0..MAX_SAMPLED_LINES {
        if rows_alike == SAMPLE_ROWS || cells > MAX_SAMPLED_CELLS {
            break;
        }
        let mut before = splitter.fork();
        let line = match splitter.next_record() {
            Ok(Some(split)) => Line::new(split, rules),
            Ok(None) => break,
            // Skip a line that cannot be split. If it turns out to be in the table, it is read
            // again later and refused then.
            Err(_) if before.skip_line().is_ok() => {
                splitter = before;
                continue;
            }
            Err(_) => break,
        };
        cells += line.cells.len();
        if line.width() > 0 {
            // A line of two cells with no time is not counted: a preamble can be a long list of
            // keys and values.
            let is_row =
                !line.is_comment && (line.kinds.contains(&CellKind::Time) || line.width() > 2);
            rows_alike = if is_row && line.cells.len() == width { rows_alike + 1 } else { 0 };
            width = line.cells.len();
            lines.push(line);
        }
    }
    lines
}
