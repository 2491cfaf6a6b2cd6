use std::sync::Arc;

use bytes::Bytes;
use runnel_storage::{Changes, PayloadKey, Records, Result, codec};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::watch;

/// A deterministic state machine. It reads no clock and makes no id: those come in its commands.
///
/// A clone is published to readers after each run of commands, so cloning must be cheap.
pub trait Machine: Clone + Default + Send + Sync + 'static {
    type Command: Serialize + DeserializeOwned;

    /// Reads the part of the state that is kept in memory. The key `[0]` is not the machine's.
    fn load(records: &Records) -> Result<Self>;

    /// An error means that the store is broken, and stops the group.
    fn apply(&mut self, command: Self::Command, applying: &mut Applying<'_>) -> Result<Verdict>;

    /// The payload that a record keeps alive, and which a snapshot must therefore bring along.
    fn payload_of(_key: &[u8], _value: &[u8]) -> Result<Option<PayloadKey>> {
        Ok(None)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub enum Verdict {
    Applied,
    /// The command was built on a state that has since changed, and had no effect.
    Stale,
    /// The command has been applied, now or earlier, and what it brought lies at this place.
    Placed(u64),
    /// The command follows one of which there is no record, and had no effect.
    Unfounded,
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
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.changes
            .pending(key)
            .map_or_else(|| self.committed.get(key), |value| Ok(value.cloned()))
    }

    pub fn read<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| codec::decode(&bytes)).transpose()
    }
}

pub(crate) type PayloadFinder = fn(&[u8], &[u8]) -> Result<Option<PayloadKey>>;

/// A [`Machine`] with its type erased.
pub(crate) trait Driver: Send + Sync {
    fn load(&mut self, records: &Records) -> Result<()>;
    fn apply(&mut self, command: &[u8], applying: &mut Applying<'_>) -> Result<Verdict>;
    /// Shows readers the state, if it may have changed.
    fn publish(&mut self);
    fn payload_finder(&self) -> PayloadFinder;
}

pub(crate) struct Published<M> {
    machine: M,
    has_changed: bool,
    readers: watch::Sender<Arc<M>>,
}

impl<M: Machine> Published<M> {
    pub(crate) fn new() -> (Self, watch::Receiver<Arc<M>>) {
        let (readers, states) = watch::channel(Arc::default());
        (Self { machine: M::default(), has_changed: false, readers }, states)
    }
}

impl<M: Machine> Driver for Published<M> {
    fn load(&mut self, records: &Records) -> Result<()> {
        (self.machine, self.has_changed) = (M::load(records)?, true);
        Ok(())
    }

    fn apply(&mut self, command: &[u8], applying: &mut Applying<'_>) -> Result<Verdict> {
        self.has_changed = true;
        self.machine.apply(codec::decode(command)?, applying)
    }

    fn publish(&mut self) {
        if std::mem::take(&mut self.has_changed) {
            self.readers.send_replace(Arc::new(self.machine.clone()));
        }
    }

    fn payload_finder(&self) -> PayloadFinder {
        M::payload_of
    }
}
