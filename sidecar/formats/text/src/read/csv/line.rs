//! What a line of CSV looks like, before it is known what part it plays.

use super::split::Split;
use crate::read::{Rules, time, value};

/// What a cell looks like.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Look {
    /// Also a word that stands for null.
    Blank,
    Number,
    /// A number that could be a time since 1970.
    LargeNumber,
    /// A date, a clock, or both.
    Time,
    Word,
}

impl Look {
    pub(super) fn of(cell: &str, rules: &Rules) -> Self {
        match rules.value(cell) {
            None => Self::Blank,
            Some(text) if time::is_calendar_time(text, rules) => Self::Time,
            Some(text) if time::is_large_number(text) => Self::LargeNumber,
            Some(text) if value::is_number(text) => Self::Number,
            Some(_) => Self::Word,
        }
    }

    pub(super) fn is_time(self) -> bool {
        matches!(self, Self::Time | Self::LargeNumber)
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self, Self::Number | Self::LargeNumber)
    }

    pub(super) fn is_value(self) -> bool {
        !matches!(self, Self::Blank | Self::Word)
    }
}

pub(super) struct Line {
    pub(super) number: u64,
    pub(super) cells: Vec<String>,
    pub(super) looks: Vec<Look>,
    pub(super) is_comment: bool,
}

impl Line {
    pub(super) fn new(split: Split<'_>, rules: &Rules) -> Self {
        let is_stray = |cell: &str| cell.trim_matches([',', ';', '\t', ' ']).is_empty();
        let cells = split.cells().map(|cell| if is_stray(cell) { "" } else { cell.trim() });
        let cells: Vec<String> = cells.map(String::from).collect();
        let looks = cells.iter().map(|cell| Look::of(cell, rules)).collect();
        Self { number: split.line, cells, looks, is_comment: is_comment(split) }
    }

    pub(super) fn cell(&self, index: usize) -> &str {
        self.cells.get(index).map_or("", String::as_str)
    }

    pub(super) fn look(&self, index: usize) -> Look {
        self.looks.get(index).copied().unwrap_or(Look::Blank)
    }

    pub(super) fn filled_cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str).filter(|cell| !cell.is_empty())
    }

    /// Without the empty cells at its end.
    pub(super) fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub(super) fn has_time(&self) -> bool {
        self.looks.iter().any(|look| look.is_time())
    }

    /// Like `# a remark`, and unlike `#id`.
    pub(super) fn is_prose_comment(&self) -> bool {
        self.is_comment && self.cell(0).contains(' ')
    }

    pub(super) fn has_values(&self) -> bool {
        // A column may be called "inf" or "nan".
        let has_digit = |cell: &String| cell.contains(|char: char| char.is_ascii_digit());
        self.looks.iter().zip(&self.cells).any(|(look, cell)| look.is_value() && has_digit(cell))
    }

    /// Like the `+---+---+` of a table that is drawn in text.
    pub(super) fn is_rule(&self) -> bool {
        self.filled_cells().all(|cell| cell.trim_matches(['-', '+', '=', ':', '|', ' ']).is_empty())
            && self.filled_cells().any(|cell| cell.contains("---") || cell.contains("==="))
    }
}

/// `#N/A` and `#DIV/0!` are a spreadsheet's values.
pub(super) fn is_comment(split: Split<'_>) -> bool {
    let first = split.cell(0);
    let is_error_value = first == "#N/A" || !first.contains(' ') && first.ends_with(['!', '?']);
    (split.text.starts_with('#') && !is_error_value) || split.text.starts_with("//")
}

/// What most of a column's cells look like.
pub(super) fn usual_look(rows: &[&Line], index: usize) -> Look {
    let count = |look: &Look| rows.iter().filter(|row| row.look(index) == *look).count();
    let looks = [Look::Word, Look::Number, Look::LargeNumber, Look::Time];
    looks.into_iter().filter(|look| count(look) > 0).max_by_key(count).unwrap_or(Look::Blank)
}
