use std::fmt;

use bytes::Bytes;
use runnel_model::PartitionId;
use runnel_storage::{PayloadKey, Result, RetentionClass, codec};
use serde::{Deserialize, Serialize};

/// A command, and the batches of rows that come with it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Proposal<C> {
    pub command: C,
    /// The command refers to these by their positions.
    pub payloads: Vec<Payload>,
}

impl<C> From<C> for Proposal<C> {
    fn from(command: C) -> Self {
        Self { command, payloads: Vec::new() }
    }
}

impl<C: Serialize> Proposal<C> {
    /// Serializes the command.
    pub fn encode(self) -> Result<Encoded> {
        Ok(Proposal { command: codec::encode(&self.command)?, payloads: self.payloads })
    }
}

/// A proposal whose command is serialized, as the Raft log holds it.
pub type Encoded = Proposal<Bytes>;

impl Encoded {
    /// The size of the command and the rows together.
    pub fn bytes(&self) -> usize {
        self.command.len() + self.payloads.iter().map(|payload| payload.rows.len()).sum::<usize>()
    }
}

impl fmt::Display for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes and {} payloads", self.command.len(), self.payloads.len())
    }
}

/// A batch of rows that is replicated with a command. It is stored apart from the command, so that
/// the state machine can keep it without a copy after the entry is purged.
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

/// The rows are left out, because openraft prints entries in its log messages.
impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes for {:?}", self.rows.len(), self.partition)
    }
}
