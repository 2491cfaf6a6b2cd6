//! A header, and which of the lines beneath it are its rows.

use std::{iter, sync::Arc};

use itertools::Itertools;
use runnel_model::{Invalid, invalid};

use super::{
    layout::Layout,
    line::{Line, Look, is_comment, usual_look},
    names::{headings, names},
    split::Split,
};
use crate::read::{
    Rules,
    chunk::{Captions, Heading},
    excerpt, time,
};

/// How a line under the rows starts if it sums them up.
const SUMMARY_LABELS: [&str; 16] = [
    "total", "totals", "subtotal", "grand", "sum", "summary", "average", "avg", "mean", "min",
    "minimum", "max", "maximum", "count", "rows", "records",
];

pub(super) struct Table {
    pub(super) headings: Arc<[Heading]>,
    /// The header's cells, over the columns that they name.
    names: Vec<String>,
    /// What most of each column's first values look like.
    looks: Vec<Look>,
    time_column: Option<usize>,
    pub(super) has_rows: bool,
}

/// The part that a line plays.
pub(super) enum Role {
    Row,
    Blank,
    /// It cannot be a row. The text says what it is instead.
    Skipped(&'static str),
    NewHeader,
}

impl Table {
    pub(super) fn new(layout: &Layout, rules: &Rules) -> Result<Self, Invalid> {
        let header = layout.header();
        let rows = layout.beneath().filter(|line| line.has_values());
        let rows = rows.filter(|line| line.cells.len() >= header.width()).collect_vec();
        let names = names(layout, &rows, rules);
        let looks = (0..names.len()).map(|index| usual_look(&rows, index)).collect_vec();
        let is_named_time =
            |index: &usize| looks[*index].is_time() && time::is_time_name(&names[*index], rules);
        let time_column = (0..names.len())
            .find(is_named_time)
            .or(looks.iter().position(|look| *look == Look::Time));

        let mut headings = headings(header.number, &names)?;
        let captions = captions(layout, time_column);
        headings.iter_mut().for_each(|heading| heading.captions = captions.clone());
        let table = Self { headings: headings.into(), names, looks, time_column, has_rows: false };
        let is_row = |line: &&Line| !line.is_comment && table.is_clearly_a_row(line);
        match layout.above().iter().find(is_row) {
            Some(Line { number, .. }) => Err(invalid!(
                "line {number} looks like data, but the header is on line {}; to leave out what is above the header, give --header-line",
                header.number
            )),
            None => Ok(table),
        }
    }

    /// The table that a later header starts, as in files that were joined.
    pub(super) fn under(&self, header: &Line) -> Result<Self, Invalid> {
        let names = header.cells[..header.width()].to_vec();
        let old_index =
            |name: &String| self.names.iter().position(|old| old.eq_ignore_ascii_case(name));
        let mut headings = headings(header.number, &names)?;
        headings
            .iter_mut()
            .for_each(|heading| heading.captions = self.headings[0].captions.clone());
        Ok(Self {
            headings: headings.into(),
            looks: names
                .iter()
                .map(|name| old_index(name).map_or(Look::Blank, |old| self.looks[old]))
                .collect(),
            time_column: names.iter().position(|name| old_index(name) == self.time_column),
            names,
            has_rows: false,
        })
    }

    pub(super) fn role(&self, split: Split<'_>, rules: &Rules) -> Result<Role, Invalid> {
        let width = self.names.len();
        let fits = split
            .spans
            .get(width..)
            .is_some_and(|extra| extra.iter().all(|span| span.range().is_empty()));
        if fits && self.is_surely_a_row(split, rules) {
            return Ok(Role::Row);
        }
        let line = Line::new(split, rules);
        // A cell of separators alone is stray, unless it is in quotes.
        let fits = line.cells.len() >= width && line.width() <= width;
        if line.width() == 0 && (!fits || split.cells().all(|cell| cell.trim().is_empty())) {
            return Ok(Role::Blank);
        }
        match self.other_role(&line, fits) {
            Some(role) => Ok(role),
            None if fits => Ok(Role::Row),
            None => Err(invalid!(
                "line {} has {} cells, but the header has {width}; if the header is another line, give --header-line",
                line.number,
                line.cells.len()
            )),
        }
    }

    /// A quick test that nearly every row passes.
    fn is_surely_a_row(&self, split: Split<'_>, rules: &Rules) -> bool {
        let Some(time) = self.time_column.map(|index| split.cell(index)) else {
            let is_name =
                |(cell, name): (&str, &String)| cell.is_empty() || cell.eq_ignore_ascii_case(name);
            let has_label =
                self.looks[0].is_value() && split.cell(0).starts_with(char::is_alphabetic);
            return self.has_rows
                && !has_label
                && !is_comment(split)
                && !iter::zip(split.cells(), &self.names).all(is_name);
        };
        let is_digit = |char: char| char.is_ascii_digit();
        time.starts_with(is_digit) && (time.ends_with(is_digit) || time.ends_with('Z'))
            || time::is_dated(time, rules)
    }

    /// None if the line could be data.
    fn other_role(&self, line: &Line, fits: bool) -> Option<Role> {
        let is_same = |(cell, name): (&String, &String)| cell.eq_ignore_ascii_case(name);
        let names = self.names.iter().filter(|name| !name.is_empty());
        let cells = line.cells.iter().filter(|cell| !cell.is_empty());
        if self.names.len() > 1
            && cells.clone().count() == names.clone().count()
            && cells.zip(names).all(is_same)
        {
            return Some(Role::Skipped("repeats the header"));
        }
        if line.is_rule() && !(fits && self.has_rows && self.time_column.is_none()) {
            return Some(Role::Skipped("is a ruled line"));
        }
        let time = self.time_column.map(|index| line.look(index));
        if time.is_some_and(Look::is_time) && (fits || !line.is_comment) {
            return None;
        }
        let has_stray_word = self.count(line, Look::Word) > 0;
        let has_readings = self.count(line, Look::Number) > 0;
        if line.is_comment && (time.is_some() || !fits || has_stray_word && !has_readings) {
            return Some(Role::Skipped("is a comment"));
        }
        if !self.has_rows && self.is_unit_row(line) {
            return Some(Role::Skipped("is a row of units"));
        }
        if self.is_new_header(line) {
            return Some(Role::NewHeader);
        }
        if self.is_summary(line) {
            return Some(Role::Skipped("is a summary"));
        }
        let is_remark = match fits {
            true => time.is_some() && !has_readings && self.has_rows && self.is_prose(line),
            false => !has_readings && self.is_prose(line),
        };
        is_remark.then_some(Role::Skipped("is a remark"))
    }

    /// How many of the line's cells in columns of numbers have this look.
    fn count(&self, line: &Line, look: Look) -> usize {
        let is_numbers = |index: &usize| {
            matches!(self.looks[*index], Look::Number | Look::LargeNumber)
                && Some(*index) != self.time_column
        };
        let looks = (0..self.looks.len()).filter(is_numbers).map(|index| match line.look(index) {
            Look::LargeNumber => Look::Number,
            other => other,
        });
        looks.filter(|found| *found == look).count()
    }

    fn is_unit_row(&self, line: &Line) -> bool {
        let is_bracketed = |cell: &str| cell.starts_with(['(', '[']) && cell.ends_with([')', ']']);
        let is_words_over_numbers = self.count(line, Look::Word) > 0 && !line.has_values();
        match self.time_column.map(|index| line.cell(index)) {
            Some(cell) => is_words_over_numbers || is_bracketed(cell) || time::is_time_unit(cell),
            // With no time to miss, a row of error codes would look the same.
            None => {
                let has_unit_sign =
                    |cell: &str| !cell.starts_with('#') && cell.contains(['°', '%', 'µ', '²', '³']);
                is_words_over_numbers
                    && line.filled_cells().any(|cell| is_bracketed(cell) || has_unit_sign(cell))
            }
        }
    }

    fn is_new_header(&self, line: &Line) -> bool {
        let time_name = self.time_column.map(|index| &self.names[index]);
        let is_time_name =
            |cell: &str| time_name.is_some_and(|name| name.eq_ignore_ascii_case(cell));
        !line.has_values()
            && line.filled_cells().count() > 1
            && line.filled_cells().any(is_time_name)
    }

    /// Its label must stand where a row has a time or a number, or else it could be a row.
    fn is_summary(&self, line: &Line) -> bool {
        let label = line.filled_cells().next().and_then(|cell| cell.split([' ', ':']).next());
        let is_label =
            |label: &str| SUMMARY_LABELS.iter().any(|word| word.eq_ignore_ascii_case(label));
        (self.time_column.is_some() || self.looks[0].is_value() && line.look(0) == Look::Word)
            && self.has_rows
            && label.is_some_and(is_label)
    }

    /// Whether it starts as no row could: with words in a column that has none, or with a sentence alone.
    fn is_prose(&self, line: &Line) -> bool {
        let first = line.cell(0);
        let is_word = line.look(0) == Look::Word;
        let is_broken_value = first.starts_with(|char: char| char.is_ascii_digit())
            && first.chars().filter(|char| char.is_alphabetic()).count() < 3;
        let is_alone = line.width() == 1;
        let is_sentence = first.contains(' ') || !first.contains(char::is_alphanumeric);
        let has_whole_row = line.cells.len() == self.names.len() && !is_alone;
        match self.looks[0].is_value() {
            true => {
                is_word
                    && !is_broken_value
                    && (!has_whole_row || self.count(line, Look::Word) > 0 && is_sentence)
            }
            false => is_word && is_alone && is_sentence,
        }
    }

    fn is_clearly_a_row(&self, line: &Line) -> bool {
        let has_time = self.time_column.is_none_or(|index| line.look(index).is_time());
        let starts_alike = line.look(0).is_value() == self.looks[0].is_value();
        line.cells.len() == self.names.len()
            && has_time
            && starts_alike
            && self.count(line, Look::Number) > 0
            && self.count(line, Look::Word) == 0
    }
}

fn captions(layout: &Layout, time_column: Option<usize>) -> Captions {
    let unit = time_column.map(|index| {
        let units = layout.beneath().take_while(|line| !line.look(index).is_time());
        units.map(|line| line.cell(index)).join(" ")
    });
    let next_lines = layout.above().iter().skip(1).map(|line| &line.cells[..]).chain([&[][..]]);
    let zone = iter::zip(layout.above(), next_lines)
        .find_map(|(line, next)| time::zone_note(&line.cells, next));
    Captions {
        unit: excerpt(&unit.unwrap_or_default()).into(),
        zone: zone.map(|zone| excerpt(&zone).into()),
    }
}
