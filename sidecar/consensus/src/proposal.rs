use std::fmt;

use bytes::Bytes;
use runnel_model::PartitionId;
use runnel_storage::{PayloadKey, Result, RetentionClass, codec};
use serde::{Deserialize, Serialize};

/// A command, with the batches of rows that it refers to by their place in `payloads`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Proposal<C> {
    pub command: C,
    pub payloads: Vec<Payload>,
}

impl<C> From<C> for Proposal<C> {
    fn from(command: C) -> Self {
        Self { command, payloads: Vec::new() }
    }
}

impl<C: Serialize> Proposal<C> {
    pub fn encode(self) -> Result<Encoded> {
        Ok(Proposal { command: codec::encode(&self.command)?, payloads: self.payloads })
    }
}

pub type Encoded = Proposal<Bytes>;

impl Encoded {
    pub fn bytes(&self) -> usize {
        self.command.len() + self.payloads.iter().map(|it| it.rows.len()).sum::<usize>()
    }
}

impl fmt::Display for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes and {} payloads", self.command.len(), self.payloads.len())
    }
}

/// Rows that travel with a command. They are stored once, apart from it, and outlive its entry.
#[derive(Clone, Serialize, Deserialize)]
pub struct Payload {
    pub class: RetentionClass,
    pub partition: PartitionId,
    pub rows: Bytes,
}

impl Payload {
    pub(crate) fn key(&self, entry: u64, slot: u32) -> PayloadKey {
        PayloadKey { class: self.class, entry, slot, partition: self.partition }
    }
}

/// Leaves the rows out, because openraft logs entries.
impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes for {:?}", self.rows.len(), self.partition)
    }
}
