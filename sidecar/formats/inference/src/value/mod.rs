//! Infers the types of the columns other than the time, and parses their cells.

mod evidence;
mod number;
mod reader;

pub(crate) use evidence::{MarkEvidence, ShownMarks, ValueEvidence};
pub use number::is_number;
pub(crate) use reader::{ColumnEvidence, ValueReader};
