//! Finds the next row of JSON Lines after a broken one, when bad rows are set aside.

use runnel_model::{Invalid, invalid, limits};
use runnel_records::{Parsed, Source};
use serde::de::IgnoredAny;

use crate::frame::{Framer, Position};

/// Broken JSON may be a document with many rows, so it is set aside only if all of it can be kept.
/// Escaping its quotes can double its size.
const MAX_BROKEN_BYTES: usize = limits::REJECTED_ROW_BYTES / 2;

/// Whether some line of `head` starts like an object. If none does, the input is not JSON at all.
pub(crate) fn has_objects(head: &[u8]) -> bool {
    head.split(|byte| *byte == b'\n').any(|line| line.trim_ascii_start().starts_with(b"{"))
}

/// The bad row for JSON that cannot be parsed. Fails with `cause` if it is too large to keep.
pub(crate) fn broken(cause: Invalid, text: &[u8]) -> Result<Parsed<'static>, Invalid> {
    if text.len() > MAX_BROKEN_BYTES { Err(cause) } else { Ok(Parsed::broken(&cause, text)) }
}

/// Returns the first line of `text` as a bad row, and moves `framer` to the line after it. `text` is
/// what has been read from `start` on. Fails with `cause` if it is a document of several lines.
pub(crate) fn recover(
    framer: &mut Framer<Source<'_>>,
    text: &mut Vec<u8>,
    start: Position,
    cause: Invalid,
) -> Result<Parsed<'static>, Invalid> {
    let Some(end) = memchr::memchr(b'\n', text) else {
        framer.line(text, MAX_BROKEN_BYTES)?;
        return broken(cause, text);
    };
    let (line, rest) = text.split_at(end + 1);
    if continues_document(line, rest) {
        return Err(cause);
    }
    framer.input.unread(rest, start.line)?;
    framer.position = start.after(line);
    broken(invalid!("line {} ends in the middle of the JSON", start.line), line)
}

/// Whether `rest` goes on with what `line` has opened, as in indented JSON.
fn continues_document(line: &[u8], rest: &[u8]) -> bool {
    let mut lines = rest.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end);
    match lines.find(|next| !next.is_empty()) {
        Some([b' ' | b'\t' | b'"' | b'}' | b']' | b',', ..]) => true,
        Some([element @ .., b',']) => {
            line.trim_ascii_end().ends_with(b"[")
                && serde_json::from_slice::<IgnoredAny>(element).is_ok()
        }
        _ => false,
    }
}
