//! What a definition has stored so far, which its next plan must fit.

use runnel_model::ColumnType;
use runnel_rows::Layout;
use serde::{Deserialize, Serialize};

/// The default is that of a new definition.
#[derive(Debug, Clone, Copy, Default)]
pub struct Precedent<'a> {
    /// See [`Plan::aggregates`](crate::Plan::aggregates).
    pub aggregates: &'a [Vec<StoredAggregate>],
    pub output: Option<&'a Layout>,
}

/// One aggregate, for which rows and state have a place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredAggregate {
    /// The call's normalized text.
    pub(crate) text: String,
    /// The type that its argument had at first.
    pub(crate) argument: ColumnType,
}
