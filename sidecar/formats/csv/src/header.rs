//! Finds the header among the first lines of a file.

use itertools::Itertools;
use runnel_inference::time;
use runnel_records::Rules;

use crate::line::Line;

/// How many lines may lie between a header and its first row of data.
pub(crate) const MAX_UNIT_ROWS: usize = 8;

/// Finds a header by its time column: the first line with the name of a time above cells that hold
/// times. Returns its index in `lines`.
pub(crate) fn timed(lines: &[Line], rules: &Rules) -> Option<usize> {
    with_time_column(lines, rules).or_else(|| with_date_in_parts(lines))
}

fn with_time_column(lines: &[Line], rules: &Rules) -> Option<usize> {
    let rows = lines.iter().filter(|line| !line.is_comment && line.has_time());
    let row_width = most_common(rows.map(Line::width))?;
    let is_header = |index: &usize| {
        let line = &lines[*index];
        let filled = line.filled_cells().count();
        // A line with a single name is a title, unless it is the first line and rows follow at
        // once. Then the rows have an unnamed index column beside that one.
        let is_wide_enough = line.cells.len() + 1 >= row_width
            && (filled >= row_width.min(2)
                || lines.len() > 1 && *index == 0 && lines[1].has_time());
        // Column names can be numbers, such as depths. But a line with just two cells, one of them
        // a number, is more likely a key and a value.
        let has_names = !line.has_time() && (filled > 2 || !line.has_values());
        is_wide_enough && has_names && names_a_time(lines, *index, rules)
    };
    // Prefer a header that is not commented out, since the real one may follow a commented one.
    (0..lines.len()).filter(is_header).min_by_key(|index| lines[*index].is_comment)
}

/// Finds a line that names year, month and day columns, directly above a row of values.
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

/// Whether the line at index `header` has the name of a time above a column of times.
pub(crate) fn names_a_time(lines: &[Line], header: usize, rules: &Rules) -> bool {
    let names = &lines[header].cells;
    let beneath =
        lines[header + 1..].iter().filter(|line| !line.is_comment).take(MAX_UNIT_ROWS + 1);
    let has_time_at = |index: usize, row: &Line| {
        let has_index = row.cells.len() == names.len() + 1;
        row.kind(index).is_time() || has_index && row.kind(index + 1).is_time()
    };
    names.iter().enumerate().any(|(index, name)| {
        beneath.clone().any(|row| has_time_at(index, row))
            && time::is_time_name(name.trim_start_matches(['#', '/', ' ']), rules)
    })
}

/// Finds the header of a table with no time column. It is the first line as wide as the table or,
/// if that line holds values, the nearest line of names above it.
pub(crate) fn untimed(lines: &[Line]) -> Option<usize> {
    let start = start_of_table(lines)?;
    let first = &lines[start];
    let above = lines[..start].iter().rposition(|line| could_name(line, first));
    if first.has_values() {
        return above.or(Some(start));
    }
    // If every cell is text, the header may also be the line just above the table: a comment like
    // `#id,name`, or a line with too few names.
    let is_all_text = !lines[start..].iter().any(Line::has_values);
    let is_header = |index: &usize| {
        is_all_text
            && index + 1 == start
            && lines[*index].width() > 1
            && !lines[*index].is_prose_comment()
    };
    above.filter(is_header).or(Some(start))
}

/// Finds the first line that is at least as wide as most lines with several cells. For a table of
/// one column, it is the first line that is not a comment or a ruler.
fn start_of_table(lines: &[Line]) -> Option<usize> {
    let content =
        (0..lines.len()).filter(|index| !lines[*index].is_comment && !lines[*index].is_ruler());
    let first = content.clone().next()?;
    let wide = content.filter(|index| lines[*index].width() > 1).collect_vec();
    let is_one_column = match wide[..] {
        [] => true,
        // A single wide line below other lines is more likely a cell with a stray delimiter than a
        // header with no rows.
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
        // If spaces are the delimiter, the comment marker counts as one more cell.
        true => (row.cells.len()..=row.cells.len() + 1).contains(&line.cells.len()),
        false => line.width() > 1 || line.cells.len() + 1 >= row.cells.len(),
    };
    is_as_wide && !line.has_values() && !line.is_ruler()
}

/// The most common width. A tie goes to the larger one.
fn most_common(widths: impl Iterator<Item = usize>) -> Option<usize> {
    widths
        .counts()
        .into_iter()
        .max_by_key(|(width, count)| (*count, *width))
        .map(|(width, _)| width)
}
