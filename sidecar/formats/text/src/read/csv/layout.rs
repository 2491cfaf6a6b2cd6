//! Finds the delimiter and the header in the first lines of a file.

use std::iter;

use itertools::Itertools;
use runnel_model::{Invalid, invalid};

use super::{
    header::{self, MAX_UNIT_ROWS},
    line::{Line, Look},
    split::{Delimiter, Splitter},
};
use crate::read::{Rules, time};

/// In order of preference.
const DELIMITERS: &[u8] = b",;\t|";
/// Enough rows to outnumber a preamble, and to show what each column holds.
const SAMPLE_ROWS: usize = 50;
const MAX_SAMPLED_LINES: usize = 2_000;
const MAX_SAMPLED_CELLS: usize = 100_000;

pub(super) struct Layout {
    pub(super) delimiter: Delimiter,
    /// The first lines, but for blank ones.
    lines: Vec<Line>,
    header: usize,
    /// Whether the header names a column that has times beneath it.
    is_timed: bool,
    /// Whether another delimiter would make the header a title, if more lines came.
    may_be_title: bool,
}

/// How well a delimiter suits the input. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    is_timed: bool,
    /// How many it cuts into the header's number of cells.
    lines: usize,
    /// Text and numbers often have commas, so another that fits as many lines is the likelier.
    is_not_comma: bool,
    columns: usize,
}

impl Layout {
    /// None if `head` has no line that could be a header.
    pub(super) fn find(head: &[u8], delimiter: Option<u8>, rules: &Rules) -> Option<Self> {
        let with = |delimiter| Self::with(head, delimiter, rules);
        if let Some(stated) = delimiter.or(stated_delimiter(head)) {
            return with(Delimiter::Byte(stated));
        }
        let is_present = |byte: &&u8| **byte == b',' || memchr::memchr(**byte, head).is_some();
        let present = DELIMITERS.iter().rev().filter(is_present);
        let layouts = present.filter_map(|byte| with(Delimiter::Byte(*byte))).collect_vec();
        let is_any_open = layouts.iter().any(|layout| !layout.has_rows());
        // Of equals, the last wins.
        let best = layouts.into_iter().max_by_key(Self::fit);
        let best = best
            .map(|best| Self { may_be_title: is_any_open && best.header().width() == 1, ..best });
        if best.as_ref().is_some_and(|best| best.header().width() > 1 && best.has_rows()) {
            return best;
        }
        with(Delimiter::Blanks).filter(Self::holds_mostly_values).or(best)
    }

    pub(super) fn header(&self) -> &Line {
        &self.lines[self.header]
    }

    pub(super) fn is_timed(&self) -> bool {
        self.is_timed
    }

    pub(super) fn above(&self) -> &[Line] {
        &self.lines[..self.header]
    }

    /// The sampled lines under the header, but for comments.
    pub(super) fn beneath(&self) -> impl Iterator<Item = &Line> + Clone {
        self.lines[self.header + 1..].iter().filter(|line| !line.is_comment && !line.is_rule())
    }

    pub(super) fn has_full_sample(&self) -> bool {
        self.lines.len() >= SAMPLE_ROWS
    }

    /// Whether enough has been seen to start on the rows.
    pub(super) fn has_rows(&self) -> bool {
        let width = self.header().width();
        match self.beneath().next() {
            None => false,
            _ if self.may_be_title => false,
            // So far it could be a title and a header.
            Some(first) if first.width() > width && !first.has_values() => {
                self.beneath().count() > 1
            }
            // So far it could be a row of units.
            Some(_) if self.header().cells.iter().any(|cell| time::is_plain_time_name(cell)) => {
                self.beneath().any(Line::has_values) || self.beneath().count() > MAX_UNIT_ROWS
            }
            Some(_) => true,
        }
    }

    /// Refuses a header that was found only for want of a better line.
    pub(super) fn check(&self, rules: &Rules) -> Result<(), Invalid> {
        let header = self.header();
        if let Some(wanted) = rules.options.header_line {
            return match header.number == wanted {
                true => Ok(()),
                false => Err(invalid!("--header-line: line {wanted} has no names")),
            };
        }
        let value = header.cells.iter().zip(&header.looks).find(|(_, look)| look.is_value());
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
                // The preamble is split apart, so that a stray quote in it cannot reach the header.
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

    /// Text in one column has spaces too, but few of its words are numbers.
    fn holds_mostly_values(&self) -> bool {
        let width = self.header().width();
        let rows = self.beneath().filter(|line| line.width() == width && line.has_values());
        let looks = rows.flat_map(|line| &line.looks);
        let (values, others): (Vec<&Look>, Vec<_>) = looks.partition(|look| look.is_value());
        width > 1 && !values.is_empty() && (self.is_timed || values.len() > others.len())
    }
}

/// Excel's first line, `sep=;`.
fn stated_delimiter(head: &[u8]) -> Option<u8> {
    match head.strip_prefix(b"\"").unwrap_or(head) {
        [b's', b'e', b'p', b'=', delimiter, b'"' | b'\r' | b'\n', ..] => Some(*delimiter),
        _ => None,
    }
    .filter(u8::is_ascii)
}

/// The lines from `first_line` on, until they have shown enough.
fn sample(head: &[u8], first_line: u64, delimiter: Delimiter, rules: &Rules) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut splitter = Splitter::new(head, delimiter);
    for _ in 1..first_line {
        if splitter.skip_line() != Ok(true) {
            return lines;
        }
    }
    let (mut rows_alike, mut width) = (0, 0);
    let mut cells = 0;
    for _ in 0..MAX_SAMPLED_LINES {
        if rows_alike == SAMPLE_ROWS || cells > MAX_SAMPLED_CELLS {
            break;
        }
        let mut before = splitter.bookmark();
        let line = match splitter.next_record() {
            Ok(Some(split)) => Line::new(split, rules),
            Ok(None) => break,
            // The line is read again, and then refused, if it turns out to be part of the table.
            Err(_) if before.skip_line().is_ok() => {
                splitter = before;
                continue;
            }
            Err(_) => break,
        };
        cells += line.cells.len();
        if line.width() > 0 {
            // Keys and values, two to a line, can make a long preamble.
            let is_row = !line.is_comment && (line.looks.contains(&Look::Time) || line.width() > 2);
            rows_alike = if is_row && line.cells.len() == width { rows_alike + 1 } else { 0 };
            width = line.cells.len();
            lines.push(line);
        }
    }
    lines
}
