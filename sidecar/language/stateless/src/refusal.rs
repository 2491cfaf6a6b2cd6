//! Rows that a stage cannot use.

use arrow::array::RecordBatch;
use runnel_model::{Invalid, rejected::Reason};

/// Says why an operator could not use one row of its input.
#[derive(Debug)]
pub struct Refusal {
    /// The row's index.
    pub row: u32,
    pub reason: Reason,
    pub cause: Invalid,
}

impl Refusal {
    pub fn failed(row: usize, cause: Invalid) -> Self {
        Self { row: row as u32, reason: Reason::Failed, cause }
    }

    pub fn late(row: usize, cause: &str) -> Self {
        Self { row: row as u32, reason: Reason::Late, cause: Invalid(cause.into()) }
    }
}

/// Rows for `_rejected`.
#[derive(Debug)]
pub struct Rejected {
    pub rows: RecordBatch,
    /// The reason and the error of each row.
    pub causes: Vec<(Reason, String)>,
}
