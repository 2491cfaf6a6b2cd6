//! The `deletionPolicy` field, which several kinds have.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether data is kept or deleted when the resource that declared it is deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}
