//! Checks an input that can be read again, such as a file, by converting all of it before any of it
//! is stored.

use std::{cell::RefCell, sync::Arc};

use arrow::array::RecordBatch;
use runnel_model::{Invalid, invalid};
use runnel_records::{Chunk, Pass, Remark, Rules};

use crate::converter::Converter;

/// Any further messages for the user are dropped.
const MAX_REMARKS: usize = 20;

/// An input that can be read from its start any number of times.
pub trait Replay {
    /// Reads the input from its start, and passes every chunk to `take`.
    fn replay(
        &mut self,
        remark: Remark<'_>,
        take: &mut dyn FnMut(Chunk) -> Result<(), Invalid>,
    ) -> Result<Pass, Invalid>;
}

/// The result of [`prescan`].
pub struct Prescanned<T> {
    /// A converter that will convert the input again in the same way.
    pub converter: Converter,
    /// Messages for the user about the choices that were made.
    pub remarks: Vec<String>,
    /// What `keep` has collected.
    pub kept: T,
}

/// Converts the whole input, and passes each batch to `keep`, which collects what it needs in a
/// `T`.
///
/// The first rows nearly always show how to read the rest, and then one pass is enough. If that
/// pass fails, evidence is gathered from every row, and the conversion is tried once more. A value
/// that does not fit fails the first pass even if bad rows are set aside, so that no row is set aside
/// only because the first rows were misleading.
pub fn prescan<T: Default>(
    input: &mut dyn Replay,
    rules: &Arc<Rules>,
    keep: impl Fn(&mut T, RecordBatch) -> Result<(), Invalid>,
) -> Result<Prescanned<T>, Invalid> {
    let first = attempt(input, Converter::new(rules.clone()), Evidence::FirstRows, &keep);
    if let Ok((prescanned, Pass::Final)) = first {
        return Ok(prescanned);
    }
    // This loop ends: each revision keeps more JSON objects as text, and the input has finitely
    // many.
    let mut converter = loop {
        let mut converter = Converter::new(rules.clone());
        if input.replay(&drop, &mut |chunk| converter.observe(&chunk))? == Pass::Final {
            break converter;
        }
    };
    converter.decide()?;
    attempt(input, converter, Evidence::AllRows, &keep).map(|(prescanned, _)| prescanned)
}

/// What a converter has seen when it decides how to read the columns.
#[derive(Clone, Copy, PartialEq)]
enum Evidence {
    FirstRows,
    AllRows,
}

fn attempt<T: Default>(
    input: &mut dyn Replay,
    mut converter: Converter,
    evidence: Evidence,
    keep: &impl Fn(&mut T, RecordBatch) -> Result<(), Invalid>,
) -> Result<(Prescanned<T>, Pass), Invalid> {
    let remarks = RefCell::new(Vec::new());
    let remark = |remark| {
        let mut remarks = remarks.borrow_mut();
        remarks.push(remark);
        remarks.truncate(MAX_REMARKS);
    };
    let mut kept = T::default();
    let pass = input.replay(&remark, &mut |chunk| {
        converter.observe(&chunk)?;
        let batch = converter.convert(&chunk, &remark)?;
        if evidence == Evidence::FirstRows && converter.has_unfit_rows() {
            return Err(invalid!("the first rows do not show how to read the rest"));
        }
        keep(&mut kept, batch)
    })?;
    converter.finish()?;
    converter.rewind();
    Ok((Prescanned { converter, remarks: remarks.into_inner(), kept }, pass))
}
