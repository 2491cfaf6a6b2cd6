//! Reads a whole input into one batch, so that it is stored entirely or not at all.

use std::{cell::Cell, io::Read, sync::Arc};

use arrow::array::RecordBatch;
use runnel_inference::{Replay, prescan, with_choice};
use runnel_model::{Invalid, invalid};
use runnel_records::{Chunk, Pass, Remark, Rules};

use super::{
    parser::{Format, Parser},
    parts::Parts,
};

/// Bounds the size of the chunks relative to the limit on the text. A cell takes 12 bytes in a
/// chunk, and at least one byte of text.
const CHUNK_BYTES_PER_BYTE: usize = 16;

/// The result of [`whole`]: the rows, and messages for the user about the choices that were made.
pub struct Whole {
    pub batch: RecordBatch,
    pub remarks: Vec<String>,
}

/// Reads all of an input into one batch. Returns `None` if its text or its rows would take more
/// than `limit_bytes`. `open` returns the input from its start, and is called once for each pass.
pub fn whole<R: Read>(
    open: impl FnMut() -> R,
    format: Option<Format>,
    rules: &Arc<Rules>,
    limit_bytes: usize,
) -> Result<Option<Whole>, Invalid> {
    let is_too_large = Cell::new(false);
    let check = |is_over| {
        is_too_large.set(is_too_large.get() || is_over);
        if is_too_large.get() { Err(invalid!("the rows are too large")) } else { Ok(()) }
    };
    let mut body =
        Body { open, parser: Parser::new(rules.clone(), format), limit_bytes, check: &check };
    let prescanned = prescan(&mut body, rules, |parts: &mut Parts, batch| {
        parts.add(batch)?;
        check(parts.bytes() > limit_bytes)
    });
    if is_too_large.get() {
        return Ok(None);
    }
    let prescanned = prescanned?;
    let batch = with_choice(prescanned.kept.join()?, rules);
    Ok(Some(Whole { batch, remarks: prescanned.remarks }))
}

struct Body<'a, F> {
    open: F,
    parser: Parser,
    limit_bytes: usize,
    /// Takes whether a limit is exceeded. Once that has been true, every call fails.
    check: &'a dyn Fn(bool) -> Result<(), Invalid>,
}

impl<R: Read, F: FnMut() -> R> Replay for Body<'_, F> {
    fn replay(
        &mut self,
        remark: Remark<'_>,
        take: &mut dyn FnMut(Chunk) -> Result<(), Invalid>,
    ) -> Result<Pass, Invalid> {
        (self.check)(false)?;
        let mut text = (self.open)().take((self.limit_bytes as u64).saturating_add(1));
        // Chunks need their own limit: each record repeats its wrapper's values, so they can be far
        // larger than the text.
        let mut chunk_bytes_left = self.limit_bytes.saturating_mul(CHUNK_BYTES_PER_BYTE);
        let pass = self.parser.chunks(&mut text, remark, &mut |chunk| {
            chunk_bytes_left = chunk_bytes_left.saturating_sub(chunk.bytes);
            (self.check)(chunk_bytes_left == 0).and_then(|()| take(chunk))
        });
        (self.check)(text.limit() == 0).and(pass)
    }
}
