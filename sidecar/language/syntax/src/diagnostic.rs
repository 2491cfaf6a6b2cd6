use std::fmt::Display;

use runnel_model::{Invalid, invalid};

/// How many characters of the line are shown on each side of an error. The line is cut because a
/// statement may be one very long line.
const CONTEXT_CHARS: usize = 60;

/// An error in a statement, with the position that it refers to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    /// A byte offset into the text that was parsed.
    pub at: usize,
    pub message: String,
}

impl Diagnostic {
    pub fn new(at: usize, message: impl Display) -> Self {
        Self { at, message: message.to_string() }
    }

    /// Formats the message with its line and column, followed by that line of `source` and a caret
    /// under the position.
    pub fn render(&self, source: &str) -> Invalid {
        let (before, after) = source.split_at(source.floor_char_boundary(self.at));
        let line = before.matches('\n').count() + 1;
        let before: Vec<char> = before.rsplit('\n').next().unwrap_or_default().chars().collect();
        let column = before.len() + 1;

        let before = &before[before.len().saturating_sub(CONTEXT_CHARS)..];
        let after = after.chars().take_while(|c| !matches!(c, '\r' | '\n')).take(CONTEXT_CHARS);
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let excerpt: String = before.iter().copied().chain(after).map(printable).collect();
        let indent = " ".repeat(before.len());
        invalid!("line {line}, column {column}: {}\n{excerpt}\n{indent}^", self.message)
    }
}

/// Turns any error into a [`Diagnostic`].
pub trait Locate<T> {
    /// Attaches the byte offset `at` to the error.
    fn at(self, at: usize) -> Result<T, Diagnostic>;
}

impl<T, E: Display> Locate<T> for Result<T, E> {
    fn at(self, at: usize) -> Result<T, Diagnostic> {
        self.map_err(|cause| Diagnostic::new(at, cause))
    }
}
