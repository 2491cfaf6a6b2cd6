use std::fmt;

use runnel_storage::Namespace;
use serde::{Deserialize, Serialize};

/// Identifies one replica of one group, and is its node id in Raft.
///
/// No id is ever used twice. A replica that has lost its log comes back under a new id, so it can
/// never vote as if it still had the entries that it once acknowledged.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct ReplicaId(pub u32);

impl ReplicaId {
    /// An id that is never given out.
    pub(crate) const NOBODY: Self = Self(0);

    /// The part of the store that holds this replica.
    pub fn namespace(self) -> Namespace {
        Namespace(self.0)
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
