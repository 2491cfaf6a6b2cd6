//! The columns other than the time: which type a new one has, and what their cells mean.

mod evidence;
mod number;
mod reader;

pub(super) use evidence::{Mark, ShownMarks, ValueEvidence};
pub(super) use number::is_number;
pub(super) use reader::{Findings, ValueReader};
