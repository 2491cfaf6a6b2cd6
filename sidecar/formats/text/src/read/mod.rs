//! Files and payloads as people and devices make them, turned into batches.
//!
//! ```text
//! text ──Parser──► records ──Chunker──┐
//!                                     ├──► chunks ──Converter──► batches
//! Arrow batches ────Chunk::typed──────┘
//! ```
//!
//! The [`Converter`] decides what each column means from the evidence in its values. How much it
//! sees first depends on the input: [`rehearse`] looks as far as it takes in one that can be read
//! again, and a [`Lookahead`] looks a bounded way in one that cannot. `docs/input.md` has the rules.

mod chunk;
mod convert;
mod csv;
mod json;
mod lookahead;
mod parser;
mod rehearse;
mod rules;
mod source;
mod survey;
#[cfg(test)]
mod tests;
mod time;
mod typed;
mod value;
mod whole;

pub use chunk::{Chunk, Chunker, Record};
pub use convert::Converter;
pub use lookahead::Lookahead;
pub use parser::{Format, GZIP_MAGIC, Parser};
pub use rehearse::{Pass, Rehearsed, Replay, rehearse};
pub use rules::{Options, Rules, Target};
use runnel_model::Invalid;
pub use typed::Retimer;
pub use whole::{Whole, whole};

/// Is told of each choice that is made for the user.
pub type Remark<'a> = &'a dyn Fn(String);

/// Is handed each record.
pub type Emit<'a> = &'a mut dyn FnMut(Record<'_>) -> Result<(), Invalid>;

/// Why the evidence so far gives no reading of a column.
enum Refusal {
    /// Later rows may settle it.
    Doubt(Invalid),
    Fault(Invalid),
}

impl From<Invalid> for Refusal {
    fn from(cause: Invalid) -> Self {
        Self::Fault(cause)
    }
}

impl From<Refusal> for Invalid {
    fn from(refusal: Refusal) -> Self {
        let (Refusal::Doubt(cause) | Refusal::Fault(cause)) = refusal;
        cause
    }
}

/// The start of `text`, short enough for a message.
fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(80)]
}

/// Compiles one of this crate's own patterns.
#[expect(clippy::expect_used, reason = "the patterns are constant, and the tests use each")]
fn pattern(text: &str) -> regex::Regex {
    regex::Regex::new(text).expect("the pattern is valid")
}
