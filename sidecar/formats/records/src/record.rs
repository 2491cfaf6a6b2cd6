//! What a parser produces: records, messages for the user, and the outcome of a pass.

use std::sync::Arc;

use runnel_model::{Invalid, JsonRow, bad_rows::BadRow};

use crate::{cell::Span, heading::Heading};

/// One row as a parser has split it, with its cells still text.
pub struct Record<'a> {
    /// The line on which the row starts, counted from 1.
    pub line: u64,
    /// One heading for each span. A parser reuses the same `Arc` while the headings do not change,
    /// so that they can be compared by pointer.
    pub headings: &'a Arc<[Heading]>,
    pub text: &'a str,
    pub spans: &'a [Span],
}

/// One row of the input.
pub enum Parsed<'a> {
    Record(Record<'a>),
    /// A row that could not be split into cells, when bad rows are set aside.
    Broken(BadRow),
}

impl Parsed<'_> {
    /// A line that cannot be parsed, for the reason `cause`.
    pub fn broken(cause: &Invalid, line: &[u8]) -> Self {
        Self::Broken(BadRow::new(&cause.0, &JsonRow::of_line(line).finish()))
    }
}

/// A callback that gets each row.
pub type Emit<'a> = &'a mut dyn FnMut(Parsed<'_>) -> Result<(), Invalid>;

/// A callback that gets a message for the user about each choice that was made for them.
pub type Remark<'a> = &'a dyn Fn(String);

/// The outcome of one pass of a parser over its input.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pass {
    /// Another pass would give the same chunks.
    Final,
    /// Late rows have changed how earlier ones must be parsed, so another pass is needed.
    Revised,
}
