use bytes::Bytes;
use runnel_storage::{Changes, Records, Result, codec};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A deterministic state machine. It reads no clock and makes no id: those come in its commands.
///
/// A clone is published to readers after each run of commands, so cloning must be cheap.
pub trait Machine: Clone + Send + Sync + 'static {
    type Command: Serialize + DeserializeOwned;

    /// Reads the part of the state that is kept in memory. The key `[0]` is not the machine's.
    fn load(records: &Records) -> Result<Self>;

    /// An error means that the store is broken, and stops the group.
    fn apply(&mut self, command: Self::Command, applying: &mut Applying<'_>) -> Result<Verdict>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub enum Verdict {
    Applied,
    /// The command was built on a state that has since changed, and had no effect.
    Stale,
}

/// What a machine has to hand while it applies one command.
pub struct Applying<'a> {
    /// The command's index in the log.
    pub entry: u64,
    /// What this command and those just before it change. They commit together.
    pub changes: &'a mut Changes,
    pub(crate) committed: &'a Records,
}

impl Applying<'_> {
    /// Reads a record as the commands so far have left it.
    pub fn read<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        match self.changes.pending(key) {
            Some(value) => value.map(|bytes: &Bytes| codec::decode(bytes)).transpose(),
            None => self.committed.read(key),
        }
    }
}
