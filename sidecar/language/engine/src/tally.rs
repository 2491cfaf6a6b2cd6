use runnel_model::{Invalid, rejected::Reason};
use serde::{Deserialize, Serialize};

/// Error messages are cut to this length, because one can quote a large value and is shown in a
/// resource's status.
const ERROR_BYTES: usize = 300;

/// Counts the rows that did not take the usual path, while the rest of their batch did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SkippedRows {
    /// Rows that came too late to be applied.
    pub late_rows: u64,
    pub failed_rows: u64,
    pub last_error: Option<String>,
    /// Rows that came after the watermark had passed them, and were still applied.
    #[serde(default)]
    pub corrected_rows: u64,
    /// Rows that a table with `keep = newest` passed over, because it held a newer one.
    #[serde(default)]
    pub stale_rows: u64,
}

impl SkippedRows {
    /// Adds the counts of a later run.
    pub fn add(&mut self, later: &Self) {
        self.late_rows += later.late_rows;
        self.failed_rows += later.failed_rows;
        self.corrected_rows += later.corrected_rows;
        self.stale_rows += later.stale_rows;
        self.last_error = later.last_error.clone().or(self.last_error.take());
    }

    /// Counts a row that is left out, and returns its error as it is to be shown.
    pub(crate) fn count(&mut self, reason: Reason, Invalid(mut cause): Invalid) -> String {
        if cause.len() > ERROR_BYTES {
            cause.replace_range(cause.floor_char_boundary(ERROR_BYTES).., "…");
        }
        if reason == Reason::Late {
            self.late_rows += 1;
        } else {
            self.failed_rows += 1;
            self.last_error = Some(cause.clone());
        }
        cause
    }
}
