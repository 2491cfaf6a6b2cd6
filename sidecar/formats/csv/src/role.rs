//! Recognises the lines under the header that are not rows, such as units, comments and totals.

use std::sync::LazyLock;

use regex::Regex;
use runnel_inference::time;
use runnel_model::Invalid;
use runnel_records::pattern;

use crate::line::{CellKind, Line};

/// The first words of a line that sums up the rows. No device is likely to have such a name.
const TOTALS: [&str; 5] = ["total", "totals", "subtotal", "grand", "summary"];
/// More first words of a summary. These could also be values in a column of text, like `Max`.
const STATISTICS: [&str; 11] = [
    "sum", "average", "avg", "mean", "min", "minimum", "max", "maximum", "count", "rows", "records",
];
/// Words that a device writes when it cannot take a reading. A line with one is not a row of units.
const ERROR_WORDS: [&str; 9] =
    ["unavailable", "unknown", "error", "err", "fail", "failed", "invalid", "offline", "none"];

static STARTS_WITH_DATE: LazyLock<Regex> =
    LazyLock::new(|| pattern("^(?:[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]|[0-9]{8})"));

/// What a line under the header is.
pub(crate) enum Role {
    Row,
    Blank,
    /// A line to skip. The text says why, and continues a sentence like "line 4 is a comment".
    Skipped(&'static str),
    RepeatedHeader,
    NewHeader,
    /// A row with too few or too many cells.
    Ragged(Invalid),
}

/// What the rows of a table look like.
pub(crate) struct RowShape {
    /// The header's names, one for each column.
    pub(crate) names: Vec<String>,
    /// The most common kind of cell in each column of the first rows.
    pub(crate) kinds: Vec<CellKind>,
    pub(crate) time_column: Option<usize>,
}

impl RowShape {
    /// The role of a line that is not a row, or `None` if the line could be a row. `fits` says
    /// whether it has as many cells as a row, and `is_above_rows` whether no row has come yet.
    pub(crate) fn other_role(&self, line: &Line, fits: bool, is_above_rows: bool) -> Option<Role> {
        let has_time = self.time_column.is_some_and(|index| line.kind(index).is_time());
        // In a table with no time column, a line of dashes can be a row of missing values.
        let may_be_dashes = fits && !is_above_rows && self.time_column.is_none();
        Some(match () {
            () if self.repeats_header(line) => Role::RepeatedHeader,
            () if line.is_ruler() && !may_be_dashes => Role::Skipped("is a ruled line"),
            () if has_time && (fits || !line.is_comment) => return None,
            () if self.is_comment(line, fits) => Role::Skipped("is a comment"),
            () if is_above_rows && self.is_unit_row(line) => Role::Skipped("is a row of units"),
            () if self.is_new_header(line) => Role::NewHeader,
            () if !is_above_rows && self.is_summary(line) => Role::Skipped("is a summary"),
            () if self.is_note(line, fits, is_above_rows) => Role::Skipped("is a remark"),
            () => return None,
        })
    }

    /// Whether a line above the header looks like a row in every way.
    pub(crate) fn is_clearly_a_row(&self, line: &Line) -> bool {
        line.cells.len() == self.names.len()
            && self.time_column.is_none_or(|index| line.kind(index).is_time())
            && line.kind(0).is_value() == self.kinds[0].is_value()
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

    /// Without a time column to check, a line like `#12,4.5` or `#00ff00,x` could be a row.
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
        let is_error_word = |word: &str| {
            word.starts_with('#')
                || ERROR_WORDS.iter().any(|error_word| error_word.eq_ignore_ascii_case(word))
        };
        let has_units = !line.has_values()
            && self.stray_words(line).next().is_some()
            && !self.stray_words(line).any(is_error_word);
        match self.time_column.map(|index| line.cell(index)) {
            Some(cell) => has_units || is_bracketed(cell) || time::is_time_unit(cell),
            // Without a time column to check, the line must have brackets or the symbol of a unit.
            None => {
                has_units
                    && line
                        .filled_cells()
                        .any(|cell| is_bracketed(cell) || cell.contains(['°', '%', 'µ', '²', '³']))
            }
        }
    }

    /// Whether the line is another header: it has only names, and either includes the time column's
    /// name or has another name of a time in that column.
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
        match self.kinds.get(index).is_some_and(|kind| kind.is_value()) {
            // Rows have numbers or times in this column, so the word cannot belong to a row.
            true => is_among(&TOTALS) || is_among(&STATISTICS),
            // Rows have words in this column too. The line is a summary only because it lacks a
            // time.
            false => self.time_column.is_some() && is_among(&TOTALS),
        }
    }

    /// Whether the line is a note in words. It must have no readings, and be neither a truncated
    /// row nor a row with a bad time.
    fn is_note(&self, line: &Line, fits: bool, is_above_rows: bool) -> bool {
        let first = line.cell(0);
        let is_cut_value = first.starts_with(|char: char| char.is_ascii_digit())
            && first.chars().filter(|char| char.is_alphabetic()).count() < 3;
        let may_be_row = fits && (is_above_rows || self.time_column.is_none());
        if may_be_row
            || is_cut_value
            || line.kind(0) != CellKind::Word
            || self.has_readings(line)
            || STARTS_WITH_DATE.is_match(first)
        {
            return false;
        }
        let is_sentence = first.contains(' ') || !first.contains(char::is_alphanumeric);
        let is_alone = line.width() == 1;
        match self.kinds[0].is_value() {
            true if is_alone || line.cells.len() != self.names.len() => true,
            // A sentence may by chance have as many commas as a row.
            true => is_sentence && self.stray_words(line).next().is_some(),
            // The first column holds words, so a single word could be a truncated row.
            false => is_alone && is_sentence,
        }
    }

    fn has_readings(&self, line: &Line) -> bool {
        self.in_number_columns(line).any(|index| line.kind(index).is_number())
    }

    /// The words that the line has in columns of numbers.
    fn stray_words<'a>(&'a self, line: &'a Line) -> impl Iterator<Item = &'a str> {
        self.in_number_columns(line)
            .filter(|index| line.kind(*index) == CellKind::Word)
            .map(|index| line.cell(index))
    }

    fn in_number_columns(&self, line: &Line) -> impl Iterator<Item = usize> {
        let indexes = 0..self.kinds.len().min(line.cells.len());
        indexes.filter(|index| self.kinds[*index].is_number() && Some(*index) != self.time_column)
    }
}
