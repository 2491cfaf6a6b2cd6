use runnel_model::PartitionId;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Shelf};

/// Payloads that die at about the same age share generations, so that generations empty out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RetentionClass {
    /// Kept until the stream is dropped.
    Lasting,
    /// Kept until it passes a limit of its stream.
    Expiring,
    /// Kept until every reader has passed it.
    Transient,
}

impl RetentionClass {
    pub(crate) const ALL: [Self; 3] = [Self::Lasting, Self::Expiring, Self::Transient];

    pub(crate) fn keyspace_prefix(self) -> &'static str {
        match self {
            Self::Lasting => "lasting-",
            Self::Expiring => "expiring-",
            Self::Transient => "transient-",
        }
    }
}

/// The address of a batch of rows on its shelf. It is the same on every replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PayloadKey {
    pub class: RetentionClass,

    /// The Raft entry that carried the payload.
    pub entry: u64,
    /// Its place among that entry's payloads.
    pub slot: u32,
    /// In the key so that a payload can be judged dead without reading anything else.
    pub partition: PartitionId,
}

impl PayloadKey {
    pub(crate) fn to_bytes(self, shelf: Shelf) -> Vec<u8> {
        let (entry, slot) = (self.entry.to_be_bytes(), self.slot.to_be_bytes());
        [&shelf.prefix()[..], &entry, &slot, &self.partition.to_bytes()].concat()
    }

    pub(crate) fn from_bytes(class: RetentionClass, bytes: &[u8]) -> Result<(Shelf, Self)> {
        let parse = || {
            let (shelf, rest) = bytes.split_first_chunk()?;
            let (entry, rest) = rest.split_first_chunk()?;
            let (slot, partition) = rest.split_first_chunk()?;
            let key = Self {
                class,
                entry: u64::from_be_bytes(*entry),
                slot: u32::from_be_bytes(*slot),
                partition: PartitionId::from_bytes(partition)?,
            };
            Some((Shelf(u32::from_be_bytes(*shelf)), key))
        };
        parse().ok_or_else(|| Error::Damaged(format!("{bytes:02x?} is not a payload's key")))
    }
}
