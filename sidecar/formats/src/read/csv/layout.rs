//! Finds the delimiter and the header in the first lines of a file.

use itertools::Itertools;
use runnel_model::{Invalid, invalid};

use super::{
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
const MAX_UNIT_ROWS: usize = 8;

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
        let lines = sample(head, delimiter, rules);
        let timed = match rules.options.header_line {
            Some(_) => names_a_time(&lines, 0, rules).then_some(0),
            None => timed_header(&lines, rules).or_else(|| header_of_date_parts(&lines)),
        };
        let header = timed.or_else(|| match rules.options.header_line {
            Some(_) => (!lines.is_empty()).then_some(0),
            None => untimed_header(&lines),
        })?;
        Some(Self { delimiter, lines, header, is_timed: timed.is_some(), may_be_title: false })
    }

    fn fit(&self) -> (bool, usize, bool, usize) {
        let header = self.header();
        let fits =
            |line: &&Line| line.cells.len() >= header.width() && line.width() <= header.cells.len();
        let lines = match header.cells.len() {
            1 => 0,
            _ => 1 + self.beneath().filter(fits).take(SAMPLE_ROWS).count(),
        };
        // Text and numbers often have commas, so another that fits every line as well is the likelier.
        let is_likelier = lines > 1 && self.delimiter != Delimiter::Byte(b',');
        (self.is_timed && lines > 0, lines, is_likelier, header.width())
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

/// From the line that the user has named as the header, if any.
fn sample(head: &[u8], delimiter: Delimiter, rules: &Rules) -> Vec<Line> {
    let first_line =
        rules.options.header_line.unwrap_or(1 + u64::from(stated_delimiter(head).is_some()));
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

/// The first line that names a time column and has times beneath that name.
fn timed_header(lines: &[Line], rules: &Rules) -> Option<usize> {
    let has_time = |line: &&Line| !line.is_comment && line.looks.iter().any(|look| look.is_time());
    let row_width = most_common(lines.iter().filter(has_time).map(Line::width))?;
    let is_header = |index: &usize| {
        let line = &lines[*index];
        let filled = line.filled_cells().count();
        let is_wide_enough = line.cells.len() + 1 >= row_width && filled >= row_width.min(2);
        // Names can be numbers, such as depths. With two cells, the line is likelier a key and a value.
        let has_names =
            !line.looks.iter().any(|look| look.is_time()) && (filled > 2 || !line.has_values());
        is_wide_enough && has_names && names_a_time(lines, *index, rules)
    };
    // A commented header may be followed by the real one.
    let found = (0..lines.len()).filter(is_header).min_by_key(|index| lines[*index].is_comment);
    found.or_else(|| {
        let is_one_short = |index: &usize| lines[*index].cells.len() == 1 && row_width == 2;
        (0..1).filter(is_one_short).find(|index| names_a_time(lines, *index, rules))
    })
}

/// The line that names a year, a month and a day, just above a row.
fn header_of_date_parts(lines: &[Line]) -> Option<usize> {
    let is_part = |cell: &&str| time::is_part_name(&cell.trim_start_matches('#').to_lowercase());
    let names_parts =
        |line: &Line| !line.has_values() && line.filled_cells().filter(is_part).count() >= 3;
    lines
        .iter()
        .tuple_windows()
        .position(|(line, next)| names_parts(line) && next.has_values() && !next.is_comment)
}

fn names_a_time(lines: &[Line], header: usize, rules: &Rules) -> bool {
    let Some((names, rest)) = lines.get(header..).and_then(<[_]>::split_first) else {
        return false;
    };
    let beneath = rest.iter().filter(|line| !line.is_comment).take(MAX_UNIT_ROWS + 1);
    let has_time_at = |index: usize, line: &Line| {
        line.look(index).is_time()
            || line.cells.len() == names.cells.len() + 1 && line.look(index + 1).is_time()
    };
    let has_times_beneath =
        |(index, _): &(usize, &String)| beneath.clone().any(|line| has_time_at(*index, line));
    let mut above_times = names.cells.iter().enumerate().filter(has_times_beneath);
    above_times.any(|(_, cell)| time::is_time_name(cell.trim_start_matches(['#', '/', ' ']), rules))
}

/// The first line that is as wide as the table. If that holds values, the nearest line of names above it.
fn untimed_header(lines: &[Line]) -> Option<usize> {
    let is_content = |line: &Line| !line.is_comment && !line.is_rule();
    let content = || lines.iter().enumerate().filter(|(_, line)| is_content(line));
    // `,temp` is a header with an unnamed index, and `Title,,,` is not.
    let is_wide = |line: &Line| line.width() > 1;
    let wide = || content().filter(|(_, line)| is_wide(line));
    let first = content().next().map(|(index, _)| index)?;
    let names_time = |line: &Line| line.cells.iter().any(|cell| time::is_plain_time_name(cell));
    let has_table =
        is_wide(&lines[first]) || wide().count() > 1 || wide().any(|(_, line)| names_time(line));
    let widest = match most_common(wide().map(|(_, line)| line.width())).filter(|_| has_table) {
        Some(width) => wide().find(|(_, line)| line.width() >= width)?.0,
        None => first,
    };
    let is_names = |line: &Line| !line.has_values() && !line.is_rule();
    let row = &lines[widest];
    let could_name_it = |line: &Line| match line.is_comment {
        true => (row.cells.len()..=row.cells.len() + 1).contains(&line.cells.len()),
        false => is_wide(line) || line.cells.len() + 1 >= row.cells.len(),
    };
    let above = lines[..widest].iter().rposition(|line| is_names(line) && could_name_it(line));
    // Where all is text, the line just above may be the header: `#id,name`, or names that are too few.
    let is_header_of_text = |index: &usize| {
        let line = &lines[*index];
        let is_remark = line.is_comment && line.cell(0).contains(' ');
        index + 1 == widest
            && is_wide(line)
            && !is_remark
            && !lines[widest..].iter().any(Line::has_values)
    };
    match is_names(row) {
        true => above.filter(is_header_of_text).or(Some(widest)),
        false => above.or(Some(widest)),
    }
}

/// Of equals, the largest.
fn most_common(widths: impl Iterator<Item = usize>) -> Option<usize> {
    widths
        .counts()
        .into_iter()
        .max_by_key(|(width, count)| (*count, *width))
        .map(|(width, _)| width)
}
