//! Works out each column's name from the header.

use std::iter;

use itertools::Itertools;
use runnel_inference::time;
use runnel_model::{Invalid, invalid};
use runnel_records::{Heading, Rules, excerpt};

use crate::{
    layout::Layout,
    line::{CellKind, Line, usual_kind},
    split::Delimiter,
};

const MAX_HEADER_ROWS: usize = 8;

/// Returns a name for each column, which is empty where the header has none. `rows` are the first
/// rows that have values.
pub(crate) fn names(layout: &Layout, rows: &[&Line], rules: &Rules) -> Vec<String> {
    let names = aligned(cells_of(layout.header(), layout), rows, rules);
    if are_unique(&names) {
        return names;
    }
    // Repeated names suggest a header of several lines, where a line above tells the columns apart.
    let is_as_wide = |cells: &Vec<String>| cells.len().abs_diff(names.len()) <= 1;
    let above =
        layout.above().iter().rev().map(|line| cells_of(line, layout)).take_while(is_as_wide);
    let groups = above.take(MAX_HEADER_ROWS).flat_map(|cells| [cells.clone(), spread(cells)]);
    groups
        .map(|groups| qualified(&names, &groups, rules))
        .find(|names| are_unique(names))
        .unwrap_or(names)
}

fn are_unique(names: &[String]) -> bool {
    names.iter().filter(|name| !name.is_empty()).map(|name| name.to_lowercase()).all_unique()
}

/// Copies each name into the empty cells after it. A spreadsheet saves a merged cell in its first
/// column only.
fn spread(mut groups: Vec<String>) -> Vec<String> {
    for index in 1..groups.len() {
        if groups[index].is_empty() {
            groups[index] = excerpt(&groups[index - 1]).to_owned();
        }
    }
    groups
}

/// Puts each column's group before its name. Time columns keep their names, because they are found
/// by name.
fn qualified(names: &[String], groups: &[String], rules: &Rules) -> Vec<String> {
    let counts = names.iter().counts();
    let is_time = |name: &String| {
        counts[name] == 1
            && (time::is_time_name(name, rules) || time::is_part_name(&name.to_lowercase()))
    };
    let qualify = |(index, name): (usize, &String)| match groups.get(index) {
        Some(group) if !is_time(name) => format!("{group} {name}").trim().to_owned(),
        _ => name.clone(),
    };
    names.iter().enumerate().map(qualify).collect()
}

/// The header's cells, without a leading comment marker. A cell that is only `#` stays, since it
/// may be a column's name.
fn cells_of(header: &Line, layout: &Layout) -> Vec<String> {
    let mut names = header.cells.clone();
    if header.is_comment {
        match names[0].trim_start_matches(['#', '/', ' ']) {
            "" if layout.delimiter == Delimiter::Blanks => drop(names.remove(0)),
            "" => {}
            name => names[0] = name.to_owned(),
        }
    }
    names
}

/// Lines the names up with the rows' cells: adds an empty name if the header is one cell short, and
/// drops the padding at its end.
fn aligned(mut names: Vec<String>, rows: &[&Line], rules: &Rules) -> Vec<String> {
    let is_one_short = !rows.is_empty()
        && rows.iter().all(|row| row.cells.len() == names.len() + 1)
        && rows.iter().any(|row| row.width() > names.len());
    if is_one_short {
        let time_name = names.iter().position(|name| time::is_time_name(name, rules));
        let has_times_at = |index: usize| usual_kind(rows, index).is_time();
        let counts_rows = |first: u64| {
            iter::zip(rows, first..).all(|(row, count)| row.cell(0).parse() == Ok(count))
        };
        let has_index = match time_name {
            Some(index) => !has_times_at(index) && has_times_at(index + 1),
            None => {
                usual_kind(rows, 0) == CellKind::Time
                    || names.len() > 1 && rows.len() > 1 && (counts_rows(0) || counts_rows(1))
            }
        };
        if has_index {
            names.insert(0, String::new());
        } else if time_name.is_some_and(has_times_at)
            && !rows.iter().all(|row| could_hold_a_split_cell(row))
        {
            names.push(String::new());
        }
    }
    // Spreadsheets pad lines with empty cells. Such a cell is a column only if the rows have values
    // under it.
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let used =
        rows.iter().filter(|row| row.cells.len() <= names.len()).map(|row| row.width()).max();
    names.truncate(named.max(used.unwrap_or(0)).max(1));
    names
}

/// Whether two neighbouring cells could be one cell with an unquoted delimiter, like `4,5` or
/// `open, slowly`.
fn could_hold_a_split_cell(row: &Line) -> bool {
    let is_whole = |cell: &str| cell.parse::<i64>().is_ok();
    (1..row.cells.len()).any(|index| {
        let are_words = row.kind(index - 1) == CellKind::Word && row.kind(index) == CellKind::Word;
        let is_fraction = row.kind(index - 1) == CellKind::Number
            && is_whole(row.cell(index - 1))
            && is_whole(row.cell(index));
        are_words || is_fraction
    })
}

pub(crate) fn headings(line: u64, names: &[String]) -> Result<Vec<Heading>, Invalid> {
    let heading = |(index, name): (usize, &String)| match name.is_empty() {
        true => Heading::unnamed(index),
        // A name in a spreadsheet is often wrapped over several lines.
        false => (name.lines().map(str::trim).join(" ").parse().map(Heading::new))
            .map_err(|cause| invalid!("line {line}, column {}: {cause}", index + 1)),
    };
    names.iter().enumerate().map(heading).collect()
}
