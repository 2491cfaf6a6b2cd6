//! Classifies the cells of a line, before it is known whether the line is a header, a row or
//! neither.

use runnel_inference::{time, value};
use runnel_records::Rules;

use crate::split::Split;

/// What kind of value a cell seems to hold.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum CellKind {
    /// An empty cell, or a word that means null.
    Blank,
    Number,
    /// A number that could be a time since 1970.
    LargeNumber,
    /// A date, a time of day, or both.
    Time,
    Word,
}

impl CellKind {
    pub(crate) fn of(cell: &str, rules: &Rules) -> Self {
        match rules.value(cell) {
            None => Self::Blank,
            Some(text) if time::is_calendar_time(text, rules) => Self::Time,
            Some(text) if time::is_large_number(text) => Self::LargeNumber,
            Some(text) if value::is_number(text) => Self::Number,
            Some(_) => Self::Word,
        }
    }

    pub(crate) fn is_time(self) -> bool {
        matches!(self, Self::Time | Self::LargeNumber)
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Number | Self::LargeNumber)
    }

    pub(crate) fn is_value(self) -> bool {
        !matches!(self, Self::Blank | Self::Word)
    }
}

/// A line whose cells have been trimmed and classified.
pub(crate) struct Line {
    pub(crate) number: u64,
    pub(crate) cells: Vec<String>,
    pub(crate) kinds: Vec<CellKind>,
    pub(crate) is_comment: bool,
}

impl Line {
    pub(crate) fn new(split: Split<'_>, rules: &Rules) -> Self {
        let is_stray = |cell: &str| cell.trim_matches([',', ';', '\t', ' ']).is_empty();
        let cells = split.cells().map(|cell| if is_stray(cell) { "" } else { cell.trim() });
        let cells: Vec<String> = cells.map(String::from).collect();
        let kinds = cells.iter().map(|cell| CellKind::of(cell, rules)).collect();
        Self { number: split.line, cells, kinds, is_comment: is_comment(split) }
    }

    pub(crate) fn cell(&self, index: usize) -> &str {
        self.cells.get(index).map_or("", String::as_str)
    }

    pub(crate) fn kind(&self, index: usize) -> CellKind {
        self.kinds.get(index).copied().unwrap_or(CellKind::Blank)
    }

    pub(crate) fn filled_cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str).filter(|cell| !cell.is_empty())
    }

    /// The number of cells, not counting empty ones at the end.
    pub(crate) fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub(crate) fn has_time(&self) -> bool {
        self.kinds.iter().any(|kind| kind.is_time())
    }

    /// Whether the line is a comment in words, like `# a note`, rather than a header like `#id`.
    pub(crate) fn is_prose_comment(&self) -> bool {
        self.is_comment && self.cell(0).contains(' ')
    }

    pub(crate) fn has_values(&self) -> bool {
        // Require a digit, because "inf" and "nan" parse as numbers but may be column names.
        let has_digit = |cell: &String| cell.contains(|char: char| char.is_ascii_digit());
        self.kinds.iter().zip(&self.cells).any(|(kind, cell)| kind.is_value() && has_digit(cell))
    }

    /// Whether the line is a ruler, like the `+---+---+` in a table that is drawn in text.
    pub(crate) fn is_ruler(&self) -> bool {
        self.filled_cells().all(|cell| cell.trim_matches(['-', '+', '=', ':', '|', ' ']).is_empty())
            && self.filled_cells().any(|cell| cell.contains("---") || cell.contains("==="))
    }
}

/// Whether the line starts with `#` or `//`. Spreadsheet errors like `#N/A` and `#DIV/0!` are
/// values, and do not count.
pub(crate) fn is_comment(split: Split<'_>) -> bool {
    let first = split.cell(0);
    let is_error_value = first == "#N/A" || !first.contains(' ') && first.ends_with(['!', '?']);
    (split.text.starts_with('#') && !is_error_value) || split.text.starts_with("//")
}

/// The most common kind among the cells of a column that are not blank.
pub(crate) fn usual_kind(rows: &[&Line], index: usize) -> CellKind {
    let count = |kind: &CellKind| rows.iter().filter(|row| row.kind(index) == *kind).count();
    let kinds = [CellKind::Word, CellKind::Number, CellKind::LargeNumber, CellKind::Time];
    kinds.into_iter().filter(|kind| count(kind) > 0).max_by_key(count).unwrap_or(CellKind::Blank)
}
