//! What a parser produces: records, messages for the user, and the outcome of a pass.

use std::sync::Arc;

use runnel_model::Invalid;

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

/// A callback that gets each record.
pub type Emit<'a> = &'a mut dyn FnMut(Record<'_>) -> Result<(), Invalid>;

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
