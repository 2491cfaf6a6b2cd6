//! What a line under the header is, if it cannot be a row.

use std::sync::LazyLock;

use regex::Regex;

use super::line::{Line, Look};
use crate::read::{pattern, time};

/// How a line starts if it sums up the rows. No device is called by these.
const TOTALS: [&str; 5] = ["total", "totals", "subtotal", "grand", "summary"];
/// The same, but these could be a name in a column of text.
const STATISTICS: [&str; 11] = [
    "sum", "average", "avg", "mean", "min", "minimum", "max", "maximum", "count", "rows", "records",
];
/// What a device writes for a reading that it could not take. No unit is called by these.
const FAULT_WORDS: [&str; 9] =
    ["unavailable", "unknown", "error", "err", "fail", "failed", "invalid", "offline", "none"];

static STARTS_WITH_DATE: LazyLock<Regex> =
    LazyLock::new(|| pattern("^(?:[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]|[0-9]{8})"));

pub(super) enum Role {
    Row,
    Blank,
    /// The text says what the line is instead of a row.
    Skipped(&'static str),
    RepeatedHeader,
    NewHeader,
}

/// What the rows of a table look like.
pub(super) struct RowShape {
    /// The header's cells, over the columns that they name.
    pub(super) names: Vec<String>,
    /// What most of each column's first values look like.
    pub(super) looks: Vec<Look>,
    pub(super) time_column: Option<usize>,
}

impl RowShape {
    /// None if the line could be data. `fits` says whether it has a row's number of cells.
    pub(super) fn other_role(&self, line: &Line, fits: bool, is_above_rows: bool) -> Option<Role> {
        let has_time = self.time_column.is_some_and(|index| line.look(index).is_time());
        // In a table with no time, dashes can stand for missing values.
        let may_be_dashes = fits && !is_above_rows && self.time_column.is_none();
        Some(match () {
            () if self.repeats_header(line) => Role::RepeatedHeader,
            () if line.is_rule() && !may_be_dashes => Role::Skipped("is a ruled line"),
            () if has_time && (fits || !line.is_comment) => return None,
            () if self.is_comment(line, fits) => Role::Skipped("is a comment"),
            () if is_above_rows && self.is_unit_row(line) => Role::Skipped("is a row of units"),
            () if self.is_new_header(line) => Role::NewHeader,
            () if !is_above_rows && self.is_summary(line) => Role::Skipped("is a summary"),
            () if self.is_remark(line, fits, is_above_rows) => Role::Skipped("is a remark"),
            () => return None,
        })
    }

    /// Whether a line above the header has all that a row has.
    pub(super) fn is_clearly_a_row(&self, line: &Line) -> bool {
        line.cells.len() == self.names.len()
            && self.time_column.is_none_or(|index| line.look(index).is_time())
            && line.look(0).is_value() == self.looks[0].is_value()
            && self.has_readings(line)
            && self.stray_words(line).next().is_none()
    }

    fn repeats_header(&self, line: &Line) -> bool {
        let mut names = self.names.iter().filter(|name| !name.is_empty());
        self.names.len() > 1
            && line
                .filled_cells()
                .all(|cell| names.next().is_some_and(|name| name.eq_ignore_ascii_case(cell)))
            && names.next().is_none()
    }

    /// With no time to miss, a line like `#12,4.5` or `#00ff00,x` could be a row.
    fn is_comment(&self, line: &Line, fits: bool) -> bool {
        let is_surely_no_row = || {
            line.is_prose_comment()
                && !self.has_readings(line)
                && self.stray_words(line).next().is_some()
        };
        line.is_comment && (self.time_column.is_some() || !fits || is_surely_no_row())
    }

    fn is_unit_row(&self, line: &Line) -> bool {
        let is_bracketed = |cell: &str| cell.starts_with(['(', '[']) && cell.ends_with([')', ']']);
        let is_fault = |word: &str| {
            word.starts_with('#')
                || FAULT_WORDS.iter().any(|fault| fault.eq_ignore_ascii_case(word))
        };
        let has_units = !line.has_values()
            && self.stray_words(line).next().is_some()
            && !self.stray_words(line).any(is_fault);
        match self.time_column.map(|index| line.cell(index)) {
            Some(cell) => has_units || is_bracketed(cell) || time::is_time_unit(cell),
            // With no time to miss, only the words themselves can show that they are units.
            None => {
                has_units
                    && line
                        .filled_cells()
                        .any(|cell| is_bracketed(cell) || cell.contains(['°', '%', 'µ', '²', '³']))
            }
        }
    }

    /// Names alone, with that of the time among them, or with another time's in its place.
    fn is_new_header(&self, line: &Line) -> bool {
        let Some(index) = self.time_column else { return false };
        let names_time = line
            .filled_cells()
            .any(|cell| cell.eq_ignore_ascii_case(&self.names[index]))
            || line.cells.len() == self.names.len() && time::is_plain_time_name(line.cell(index));
        names_time && !line.has_values() && line.filled_cells().count() > 1
    }

    fn is_summary(&self, line: &Line) -> bool {
        let Some(index) = line.cells.iter().position(|cell| !cell.is_empty()) else { return false };
        let label = line.cell(index).split([' ', ':']).next().unwrap_or_default();
        let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(label));
        match self.looks.get(index).is_some_and(|look| look.is_value()) {
            // No row has a word in this column.
            true => is_among(&TOTALS) || is_among(&STATISTICS),
            // A row could, but it would have a time too.
            false => self.time_column.is_some() && is_among(&TOTALS),
        }
    }

    /// Words with no readings, which are neither the start of a row nor a row with a bad time.
    fn is_remark(&self, line: &Line, fits: bool, is_above_rows: bool) -> bool {
        let first = line.cell(0);
        let is_cut_value = first.starts_with(|char: char| char.is_ascii_digit())
            && first.chars().filter(|char| char.is_alphabetic()).count() < 3;
        let may_be_row = fits && (is_above_rows || self.time_column.is_none());
        if may_be_row
            || is_cut_value
            || line.look(0) != Look::Word
            || self.has_readings(line)
            || STARTS_WITH_DATE.is_match(first)
        {
            return false;
        }
        let is_sentence = first.contains(' ') || !first.contains(char::is_alphanumeric);
        let is_alone = line.width() == 1;
        match self.looks[0].is_value() {
            true if is_alone || line.cells.len() != self.names.len() => true,
            // A sentence may have as many commas as a row, by chance.
            true => is_sentence && self.stray_words(line).next().is_some(),
            // The first column holds words, so one word could be a row that is cut short.
            false => is_alone && is_sentence,
        }
    }

    fn has_readings(&self, line: &Line) -> bool {
        self.in_number_columns(line).any(|index| line.look(index).is_number())
    }

    /// The line's words in columns of numbers.
    fn stray_words<'a>(&'a self, line: &'a Line) -> impl Iterator<Item = &'a str> {
        self.in_number_columns(line)
            .filter(|index| line.look(*index) == Look::Word)
            .map(|index| line.cell(index))
    }

    fn in_number_columns(&self, line: &Line) -> impl Iterator<Item = usize> {
        let indexes = 0..self.looks.len().min(line.cells.len());
        indexes.filter(|index| self.looks[*index].is_number() && Some(*index) != self.time_column)
    }
}
