//! Which of a file's first lines is its header.

use itertools::Itertools;

use super::line::Line;
use crate::read::{Rules, time};

/// How many lines may lie between a header and its first row.
pub(super) const MAX_UNIT_ROWS: usize = 8;

/// The first line that names a time and has times beneath that name.
pub(super) fn timed(lines: &[Line], rules: &Rules) -> Option<usize> {
    with_time_column(lines, rules).or_else(|| with_date_in_parts(lines))
}

fn with_time_column(lines: &[Line], rules: &Rules) -> Option<usize> {
    let rows = lines.iter().filter(|line| !line.is_comment && line.has_time());
    let row_width = most_common(rows.map(Line::width))?;
    let is_header = |index: &usize| {
        let line = &lines[*index];
        let filled = line.filled_cells().count();
        // One name alone is a title, unless it is the first line and the rows have an index beside it.
        let is_wide_enough = line.cells.len() + 1 >= row_width
            && (filled >= row_width.min(2)
                || lines.len() > 1 && *index == 0 && lines[1].has_time());
        // Names can be numbers, such as depths. With two cells, the line is likelier a key and a value.
        let has_names = !line.has_time() && (filled > 2 || !line.has_values());
        is_wide_enough && has_names && names_a_time(lines, *index, rules)
    };
    // A commented header may be followed by the real one.
    (0..lines.len()).filter(is_header).min_by_key(|index| lines[*index].is_comment)
}

/// The line that names a year, a month and a day, just above a row.
fn with_date_in_parts(lines: &[Line]) -> Option<usize> {
    let names_parts = |line: &Line| {
        let names = line.filled_cells().map(|cell| cell.trim_start_matches('#').to_lowercase());
        !line.has_values() && time::name_a_date(&names.collect_vec())
    };
    lines
        .iter()
        .tuple_windows()
        .position(|(line, next)| next.has_values() && !next.is_comment && names_parts(line))
}

/// Whether the line at `header` has the name of a time over a column of times.
pub(super) fn names_a_time(lines: &[Line], header: usize, rules: &Rules) -> bool {
    let names = &lines[header].cells;
    let beneath =
        lines[header + 1..].iter().filter(|line| !line.is_comment).take(MAX_UNIT_ROWS + 1);
    let has_time_at = |index: usize, row: &Line| {
        let has_index = row.cells.len() == names.len() + 1;
        row.look(index).is_time() || has_index && row.look(index + 1).is_time()
    };
    names.iter().enumerate().any(|(index, name)| {
        beneath.clone().any(|row| has_time_at(index, row))
            && time::is_time_name(name.trim_start_matches(['#', '/', ' ']), rules)
    })
}

/// The first line that is as wide as the table. If that holds values, the nearest line of names above it.
pub(super) fn untimed(lines: &[Line]) -> Option<usize> {
    let start = start_of_table(lines)?;
    let first = &lines[start];
    let above = lines[..start].iter().rposition(|line| could_name(line, first));
    if first.has_values() {
        return above.or(Some(start));
    }
    // Where all is text, the line just above may be the header too: `#id,name`, or names that are too few.
    let is_all_text = !lines[start..].iter().any(Line::has_values);
    let is_header = |index: &usize| {
        is_all_text
            && index + 1 == start
            && lines[*index].width() > 1
            && !lines[*index].is_prose_comment()
    };
    above.filter(is_header).or(Some(start))
}

/// The first line that has as many cells as most lines of several do. In a table of one column, its first line.
fn start_of_table(lines: &[Line]) -> Option<usize> {
    let content =
        (0..lines.len()).filter(|index| !lines[*index].is_comment && !lines[*index].is_rule());
    let first = content.clone().next()?;
    let wide = content.filter(|index| lines[*index].width() > 1).collect_vec();
    let is_one_column = match wide[..] {
        [] => true,
        // Under other lines, it is likelier a cell with a stray delimiter than a header with no rows.
        [only] => {
            only != first && !lines[only].cells.iter().any(|cell| time::is_plain_time_name(cell))
        }
        _ => false,
    };
    if is_one_column {
        return Some(first);
    }
    let width = most_common(wide.iter().map(|index| lines[*index].width()))?;
    wide.into_iter().find(|index| lines[*index].width() >= width)
}

fn could_name(line: &Line, row: &Line) -> bool {
    let is_as_wide = match line.is_comment {
        // Between spaces, the marker is a cell of its own.
        true => (row.cells.len()..=row.cells.len() + 1).contains(&line.cells.len()),
        false => line.width() > 1 || line.cells.len() + 1 >= row.cells.len(),
    };
    is_as_wide && !line.has_values() && !line.is_rule()
}

/// Of equals, the largest.
fn most_common(widths: impl Iterator<Item = usize>) -> Option<usize> {
    widths
        .counts()
        .into_iter()
        .max_by_key(|(width, count)| (*count, *width))
        .map(|(width, _)| width)
}
