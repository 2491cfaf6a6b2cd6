//! A name for each of the rows' columns.

use std::iter;

use itertools::Itertools;
use runnel_model::{Invalid, invalid};

use super::{
    layout::Layout,
    line::{Line, Look, usual_look},
    split::Delimiter,
};
use crate::read::{Rules, chunk::Heading, excerpt, time};

const MAX_HEADER_ROWS: usize = 8;

/// A name is empty where the header has none. `rows` are the first that have values.
pub(super) fn names(layout: &Layout, rows: &[&Line], rules: &Rules) -> Vec<String> {
    let names = aligned(cells_of(layout.header(), layout), rows, rules);
    if are_unique(&names) {
        return names;
    }
    // A header of two rows repeats names in one, like the units, and tells them apart in the other.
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

/// A merged cell is saved in its first column only.
fn spread(mut groups: Vec<String>) -> Vec<String> {
    for index in 1..groups.len() {
        if groups[index].is_empty() {
            groups[index] = excerpt(&groups[index - 1]).to_owned();
        }
    }
    groups
}

/// The time's columns keep their names, by which they are found.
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

/// The header's cells. A comment's marker is no part of a name, but `#` alone may be one.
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

/// Adds the name that a header one cell short lacks, and drops the padding at its end.
fn aligned(mut names: Vec<String>, rows: &[&Line], rules: &Rules) -> Vec<String> {
    let is_one_short = !rows.is_empty()
        && rows.iter().all(|row| row.cells.len() == names.len() + 1)
        && rows.iter().any(|row| row.width() > names.len());
    if is_one_short {
        let time_name = names.iter().position(|name| time::is_time_name(name, rules));
        let has_times_at = |index: usize| usual_look(rows, index).is_time();
        let counts_rows = |first: u64| {
            iter::zip(rows, first..).all(|(row, count)| row.cell(0).parse() == Ok(count))
        };
        let has_index = match time_name {
            Some(index) => !has_times_at(index) && has_times_at(index + 1),
            None => {
                usual_look(rows, 0) == Look::Time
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
    // Spreadsheets pad lines with empty cells. Those count only if the rows have values there.
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let used =
        rows.iter().filter(|row| row.cells.len() <= names.len()).map(|row| row.width()).max();
    names.truncate(named.max(used.unwrap_or(0)).max(1));
    names
}

/// Whether two neighbours could be one cell with an unquoted delimiter, like `4,5` or `open, slowly`.
fn could_hold_a_split_cell(row: &Line) -> bool {
    let is_whole = |cell: &str| cell.parse::<i64>().is_ok();
    (1..row.cells.len()).any(|index| {
        let are_words = row.look(index - 1) == Look::Word && row.look(index) == Look::Word;
        let is_fraction = row.look(index - 1) == Look::Number
            && is_whole(row.cell(index - 1))
            && is_whole(row.cell(index));
        are_words || is_fraction
    })
}

pub(super) fn headings(line: u64, names: &[String]) -> Result<Vec<Heading>, Invalid> {
    let heading = |(index, name): (usize, &String)| match name.is_empty() {
        true => Heading::unnamed(index),
        // A spreadsheet's header is often wrapped over lines.
        false => (name.lines().map(str::trim).join(" ").parse().map(Heading::new))
            .map_err(|cause| invalid!("line {line}, column {}: {cause}", index + 1)),
    };
    names.iter().enumerate().map(heading).collect()
}
