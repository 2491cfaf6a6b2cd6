//! For an input that can be read again: all of it is converted before any of it is stored.

use std::{cell::RefCell, sync::Arc};

use arrow::array::RecordBatch;
use runnel_model::Invalid;

use super::{Chunk, Converter, Remark, Rules};

/// Further remarks are left out.
const MAX_REMARKS: usize = 20;

pub trait Replay {
    /// Hands every chunk to `take`, from the input's start.
    fn replay(
        &mut self,
        remark: Remark<'_>,
        take: &mut dyn FnMut(Chunk) -> Result<(), Invalid>,
    ) -> Result<Pass, Invalid>;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pass {
    /// Another pass would give the same chunks.
    Final,
    /// Late rows have changed how the earlier ones are to be parsed.
    Revised,
}

pub struct Rehearsed<T> {
    /// Ready to convert the input again, in the same way.
    pub converter: Converter,
    pub remarks: Vec<String>,
    pub kept: T,
}

/// Converts the whole input, and lets `keep` gather what it wants of the batches.
///
/// The first rows nearly always show how to read the rest, and then one pass is enough. Only if
/// that fails is every row surveyed, before a second try.
pub fn rehearse<T: Default>(
    input: &mut dyn Replay,
    rules: &Arc<Rules>,
    keep: impl Fn(&mut T, RecordBatch) -> Result<(), Invalid>,
) -> Result<Rehearsed<T>, Invalid> {
    if let Ok((rehearsed, Pass::Final)) = attempt(input, Converter::new(rules.clone()), &keep) {
        return Ok(rehearsed);
    }
    // Each revision keeps more objects as text, and there are only so many.
    let mut converter = loop {
        let mut converter = Converter::new(rules.clone());
        if input.replay(&drop, &mut |chunk| converter.observe(&chunk))? == Pass::Final {
            break converter;
        }
    };
    converter.decide()?;
    attempt(input, converter, &keep).map(|(rehearsed, _)| rehearsed)
}

fn attempt<T: Default>(
    input: &mut dyn Replay,
    mut converter: Converter,
    keep: &impl Fn(&mut T, RecordBatch) -> Result<(), Invalid>,
) -> Result<(Rehearsed<T>, Pass), Invalid> {
    let remarks = RefCell::new(Vec::new());
    let remark = |remark| {
        let mut remarks = remarks.borrow_mut();
        remarks.push(remark);
        remarks.truncate(MAX_REMARKS);
    };
    let mut kept = T::default();
    let pass = input.replay(&remark, &mut |chunk| {
        converter.observe(&chunk)?;
        keep(&mut kept, converter.convert(&chunk, &remark)?)
    })?;
    converter.finish()?;
    converter.rewind();
    Ok((Rehearsed { converter, remarks: remarks.into_inner(), kept }, pass))
}
