//! Writes CSV in which quotes also mark text, so that `"007"` and `""` are read back as strings.
//!
//! The `csv` crate is not used because it cannot choose quotes cell by cell.

use std::borrow::Cow;

use runnel_csv::formula;
use runnel_model::{calendar, text};

use super::cell::Cell;

/// Text with any of these is quoted, because readers that detect the delimiter try them all.
const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
const SIGNS: [char; 3] = ['+', '-', '\u{2212}'];
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Whether an apostrophe is put before text that a spreadsheet would run as a formula. See
/// [`formula`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FormulaGuard {
    On,
    Off,
}

impl FormulaGuard {
    fn apply(self, text: &str) -> Cow<'_, str> {
        match self {
            Self::On => formula::guard(text),
            Self::Off => text.into(),
        }
    }
}

pub(super) fn push_header(out: &mut String, names: &[String], guard: FormulaGuard) {
    push_line(out, names, |out, name| push_text(out, &guard.apply(name), breaks_layout(name)));
}

pub(super) fn push_row<'a>(
    out: &mut String,
    cells: impl Iterator<Item = &'a Cell>,
    guard: FormulaGuard,
) {
    push_line(out, cells, |out, cell| match cell {
        Cell::Null => {}
        Cell::Bare(value) | Cell::Formatted(value) => out.push_str(value),
        Cell::Text(text) => {
            push_text(out, &guard.apply(text), breaks_layout(text) || reads_as_other_type(text));
        }
    });
}

fn push_line<T>(
    out: &mut String,
    items: impl IntoIterator<Item = T>,
    push_item: impl Fn(&mut String, T),
) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        push_item(out, item);
    }
    out.push('\n');
}

fn push_text(out: &mut String, text: &str, is_quoted: bool) {
    if is_quoted {
        out.extend(["\"", &text.replace('"', "\"\""), "\""]);
    } else {
        out.push_str(text);
    }
}

/// Whether, without quotes, a reader would split or trim the text, or skip its line as a comment.
fn breaks_layout(text: &str) -> bool {
    let is_special = |letter: char| letter == '"' || letter.is_control();
    text.contains(SEPARATORS)
        || text.contains(is_special)
        || text.starts_with(['#', BYTE_ORDER_MARK])
        || text.trim().len() != text.len()
}

fn reads_as_other_type(text: &str) -> bool {
    text::value(Some(text)).is_none()
        || ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text))
        || resembles_number(text)
        || calendar::scan(text).is_some()
        || calendar::scan_time_of_day(text).is_some()
}

/// Whether some reader could take `text` for a number. A false positive only adds needless quotes.
fn resembles_number(text: &str) -> bool {
    let unsigned = text.trim_start_matches(SIGNS);
    let is_numeral = |letter: char| {
        letter.is_ascii_digit()
            || letter.is_whitespace()
            || SIGNS.contains(&letter)
            || ".,'\u{2019}_eE".contains(letter)
    };
    // C libraries print NaN and infinity in forms like `nan(ind)` and `1.#INF`.
    let is_not_finite = |prefix: &str| {
        unsigned.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    unsigned.parse::<f64>().is_ok()
        || ["nan(", "1.#", "∞"].into_iter().any(is_not_finite)
        || unsigned.starts_with(|first: char| first.is_ascii_digit() || ".,".contains(first))
            && unsigned.chars().all(is_numeral)
}
