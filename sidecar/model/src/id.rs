//! The ids of catalog objects and of partitions.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Identifies an object in the catalog. Ids increase and are never reused, so the object with the
/// greater id was created later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Id(pub u64);

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Identifies a partition, which is one ordered log of rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub stream: Id,
    pub index: u16,
    /// Set if the partition is a private copy for one reader, to that reader's id. Such a copy
    /// holds either the snapshot of a table that the reader starts from, or the rows that its
    /// topic's processor has kept. A stage that writes an exchange keeps its state there too.
    pub copy_for: Option<Id>,
}

impl PartitionId {
    pub const BYTES: usize = 18;

    pub fn new(stream: Id, index: u16) -> Self {
        Self { stream, index, copy_for: None }
    }

    pub fn copy_for(self, reader: Id) -> Self {
        Self { copy_for: Some(reader), ..self }
    }

    /// Encodes the id for use in storage keys. No id is zero, so zero means that `copy_for` is
    /// `None`.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..8].copy_from_slice(&self.stream.0.to_be_bytes());
        bytes[8..10].copy_from_slice(&self.index.to_be_bytes());
        bytes[10..].copy_from_slice(&self.copy_for.map_or(0, |id| id.0).to_be_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (stream, rest) = bytes.split_first_chunk()?;
        let (index, rest) = rest.split_first_chunk()?;
        let copy_for = u64::from_be_bytes(rest.try_into().ok()?);
        Some(Self {
            stream: Id(u64::from_be_bytes(*stream)),
            index: u16::from_be_bytes(*index),
            copy_for: (copy_for != 0).then_some(Id(copy_for)),
        })
    }
}
