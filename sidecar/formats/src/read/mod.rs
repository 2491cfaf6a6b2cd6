//! Files as people save them, turned into batches.
//!
//! ```text
//! bytes ──parse──► records of text ──Chunker──► columns of text ──Typist──► a batch
//! ```

mod chunk;
mod delimited;
mod guess;
mod json;
mod source;
mod split;
#[cfg(test)]
mod tests;
mod typist;
mod whole;

use std::{borrow::Cow, io::Read, sync::Arc};

pub use chunk::{Chunk, Chunker};
use runnel_model::{Invalid, Name, invalid};
use source::Source;
pub use typist::{Roles, Target, Typist};
pub use whole::whole;

/// Is told of each choice that is made for the user.
pub type Remark<'a> = &'a dyn Fn(String);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    /// With this delimiter, or else whichever fits.
    Csv(Option<u8>),
    /// Objects one after another, or an array of them.
    Json,
}

type Emit<'a> = &'a mut dyn FnMut(Record<'_>) -> Result<(), Invalid>;

pub struct Record<'a> {
    line: u64,
    /// The same allocation for as long as they stay the same.
    names: &'a Arc<[Name]>,
    cells: &'a [Cell<'a>],
}

enum Cell<'a> {
    Empty,
    /// Text that may spell a value of any type.
    Plain(Cow<'a, str>),
    /// A JSON string, which is never taken for a number in a new column.
    Quoted(Cow<'a, str>),
}

impl Cell<'_> {
    fn text(&self) -> Option<&str> {
        match self {
            Self::Empty => None,
            Self::Plain(text) | Self::Quoted(text) => Some(text),
        }
    }
}

/// Hands each record to `emit` as soon as it has arrived. Without a `format`, the first bytes decide.
pub fn parse(
    mut input: impl Read,
    format: Option<Format>,
    remark: Remark<'_>,
    mut emit: impl FnMut(Record<'_>) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    parse_erased(&mut input, format, remark, &mut emit)
}

/// Not generic, so that the parsers are compiled once, and here.
fn parse_erased(
    input: &mut dyn Read,
    format: Option<Format>,
    remark: Remark<'_>,
    emit: Emit<'_>,
) -> Result<(), Invalid> {
    let source = Source::open(input).map_err(|cause| invalid!("cannot read the input: {cause}"))?;
    let sample = source.sample().trim_ascii_start();
    if let Some(refusal) = not_text(sample) {
        return Err(invalid!("the input is {refusal}"));
    }
    let is_json = match sample {
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'{' | b']', ..]),
        // Read as CSV, JSON under a comment would be refused for its quotes, and not for the comment.
        [b'#' | b'/' | b'`', rest @ ..] => rest.windows(3).any(|it| it == b"\n{\""),
        _ => sample.starts_with(b"{"),
    };
    match format.unwrap_or(if is_json { Format::Json } else { Format::Csv(None) }) {
        Format::Csv(_) if is_json => Err(invalid!("the input is JSON, but is said to be CSV")),
        Format::Csv(delimiter) => delimited::parse(source, delimiter, remark, emit),
        Format::Json => json::parse(source, emit),
    }
}

fn not_text(sample: &[u8]) -> Option<&'static str> {
    Some(match sample {
        [b'P', b'A', b'R', b'1', 0x15, ..] => "Parquet, and not CSV or JSON",
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            "a workbook or an archive; save it as CSV in UTF-8"
        }
        [0x1f, 0x8b, ..] => "compressed with gzip; unpack it first",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, ..] | [0, ..] => {
            "not UTF-8, but perhaps UTF-16; save it as UTF-8"
        }
        _ => return None,
    })
}
