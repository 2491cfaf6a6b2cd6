//! The trait that a group's state implements.

use bytes::Bytes;
use runnel_storage::{Changes, PayloadKey, Records, Result, codec};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The state of a Raft group. It must be deterministic, so it reads no clock and generates no id:
/// times and ids arrive in its commands.
///
/// The value is the part of the state that is kept in memory, and records in the store are the
/// rest. A clone is published to readers after each batch of commands, so cloning must be cheap.
/// The methods run on blocking threads, and may read the store.
pub trait StateMachine: Clone + Default + Send + Sync + 'static {
    /// What is stored in the Raft log.
    type Command: Serialize + DeserializeOwned;

    /// Rebuilds the value from the records. Keys that start with 0 are reserved for this crate.
    fn load(records: &Records) -> Result<Self>;

    /// Applies a committed command. An error means that the store is broken, and stops the replica.
    /// A command that is merely refused returns an [`Outcome`].
    fn apply(&mut self, command: Self::Command, context: &mut ApplyContext<'_>) -> Result<Outcome>;

    /// The payload that a record refers to, if any. A snapshot includes it along with the record.
    fn payload_of(_key: &[u8], _value: &[u8]) -> Result<Option<PayloadKey>> {
        Ok(None)
    }

    /// Whether any record still refers to a payload whose entry has been applied.
    fn refers_to(&self, _payload: &PayloadKey) -> bool {
        true
    }
}

/// What applying a command did. It is returned to the proposer, and is never stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub enum Outcome {
    /// The command took effect.
    Applied,
    /// The command was based on a state that has since changed, and had no effect.
    Stale,
    /// The command took effect, now or in an earlier attempt, and its rows start at this position.
    StoredAt(u64),
    /// The command continues a sequence that the state has no record of, and had no effect.
    OutOfSequence,
}

/// A state machine's access to its records while it applies one command.
pub struct ApplyContext<'a> {
    /// The command's index in the log.
    pub entry: u64,
    /// The changes of this command, and of the earlier ones in its batch. They commit together.
    pub changes: &'a mut Changes,
    committed: &'a Records,
}

impl<'a> ApplyContext<'a> {
    /// The context of the command at log index `entry`. A record that `changes` does not touch is
    /// read from `committed`.
    pub fn new(entry: u64, changes: &'a mut Changes, committed: &'a Records) -> Self {
        Self { entry, changes, committed }
    }

    /// The bytes of a record, including the changes that are not committed yet.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.changes
            .pending(key)
            .map_or_else(|| self.committed.get(key), |value| Ok(value.cloned()))
    }

    /// Like [`Self::get`], but decodes the record.
    pub fn read<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| codec::decode(&bytes)).transpose()
    }
}
