//! Where a value is in the input, for error messages.

use std::fmt;

use runnel_model::{Invalid, invalid};

/// Where a row is in the input, for error messages. Both numbers count from 1.
#[derive(Debug, Clone, Copy)]
pub enum Location {
    Line(u64),
    Row(u64),
}

impl Location {
    /// An error about the cell in `column` at this location.
    pub fn error(self, column: &str, cause: impl fmt::Display) -> Invalid {
        invalid!("{self}, column {column:?}: {cause}")
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Row(row) => write!(f, "row {row}"),
        }
    }
}

/// The location of each row of a chunk.
pub enum Locations {
    Lines(Vec<u64>),
    Rows { before: u64, count: usize },
}

impl Locations {
    #[inline]
    pub fn of(&self, row: usize) -> Location {
        match self {
            Self::Lines(lines) => Location::Line(lines[row]),
            Self::Rows { before, .. } => Location::Row(before + row as u64 + 1),
        }
    }
}

/// A value from the input with its location, kept to be shown in an error message.
#[derive(Debug, Clone)]
pub struct Example {
    pub location: Location,
    pub text: String,
}

impl Example {
    /// Stores the value in `slot`, unless that already holds one.
    #[inline]
    pub fn keep_first(slot: &mut Option<Self>, location: Location, text: &str) {
        slot.get_or_insert_with(|| Self { location, text: excerpt(text).into() });
    }

    /// An error about this value. `cause` continues a sentence that starts with the value.
    pub fn error(&self, column: &str, cause: impl fmt::Display) -> Invalid {
        self.location.error(column, format_args!("{:?} {cause}", self.text))
    }
}

/// The start of `text`, short enough for a message.
#[inline]
pub fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(80)]
}
