use runnel_model::PartitionId;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    namespace::Namespace,
};

/// How long a payload is expected to live. Each class has its own segments, so that the payloads in
/// a segment tend to die together, and little has to be copied before it is deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RetentionClass {
    /// Kept until its stream is deleted: the rows of a stream without retention limits.
    Lasting,
    /// Kept until it passes a retention limit of its stream.
    Expiring,
    /// Kept until every reader has read it: table changes, outputs that are not stored,
    /// repartitioned rows and samples.
    Transient,
    /// Like `Lasting`, for the blocks into which its payloads are repacked.
    LastingBlocks,
    /// Like `Expiring`, for the blocks into which its payloads are repacked.
    ExpiringBlocks,
}

impl RetentionClass {
    pub(crate) const ALL: [Self; 5] =
        [Self::Lasting, Self::Expiring, Self::Transient, Self::LastingBlocks, Self::ExpiringBlocks];

    /// The class into which payloads of this one are repacked, if they are.
    pub fn of_blocks(self) -> Option<Self> {
        match self {
            Self::Lasting => Some(Self::LastingBlocks),
            Self::Expiring => Some(Self::ExpiringBlocks),
            Self::Transient | Self::LastingBlocks | Self::ExpiringBlocks => None,
        }
    }

    pub fn is_of_blocks(self) -> bool {
        matches!(self, Self::LastingBlocks | Self::ExpiringBlocks)
    }

    pub(crate) fn keyspace_prefix(self) -> &'static str {
        match self {
            Self::Lasting => "lasting-",
            Self::Expiring => "expiring-",
            Self::Transient => "transient-",
            Self::LastingBlocks => "lasting-blocks-",
            Self::ExpiringBlocks => "expiring-blocks-",
        }
    }
}

/// The address of a payload in its namespace. It is the same on every replica of a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PayloadKey {
    /// The class whose segments hold the payload.
    pub class: RetentionClass,
    /// The index of the Raft entry that carried the payload.
    pub entry: u64,
    /// The payload's position among those of that entry.
    pub slot: u32,
    /// The partition that the rows belong to. It is part of the key so that the key alone is enough
    /// to decide whether the payload is dead.
    pub partition: PartitionId,
}

impl PayloadKey {
    pub(crate) fn to_bytes(self, namespace: Namespace) -> Vec<u8> {
        let entry = self.entry.to_be_bytes();
        let slot = self.slot.to_be_bytes();
        [&namespace.prefix()[..], &entry, &slot, &self.partition.to_bytes()].concat()
    }

    pub(crate) fn from_bytes(class: RetentionClass, bytes: &[u8]) -> Result<(Namespace, Self)> {
        let parse = || {
            let (namespace, rest) = bytes.split_first_chunk()?;
            let (entry, rest) = rest.split_first_chunk()?;
            let (slot, partition) = rest.split_first_chunk()?;
            let key = Self {
                class,
                entry: u64::from_be_bytes(*entry),
                slot: u32::from_be_bytes(*slot),
                partition: PartitionId::from_bytes(partition)?,
            };
            Some((Namespace(u32::from_be_bytes(*namespace)), key))
        };
        parse().ok_or_else(|| Error::Damaged(format!("{bytes:02x?} is not a payload's key")))
    }
}
