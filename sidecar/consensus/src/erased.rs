//! Erases a state machine's type, so that the rest of this crate need not be generic.

use std::{mem, sync::Arc};

use parking_lot::Mutex;
use runnel_storage::{Error, PayloadFilter, PayloadKey, Records, Result, codec};
use tokio::sync::watch;

use crate::state_machine::{ApplyContext, Outcome, StateMachine};

/// A state machine's [`StateMachine::payload_of`].
pub(crate) type PayloadFinder = fn(&[u8], &[u8]) -> Result<Option<PayloadKey>>;

/// The lock is never contended. It lets the applier lend the machine to a blocking thread.
pub(crate) type SharedMachine = Arc<Mutex<dyn ErasedMachine>>;

/// A [`StateMachine`] that takes its commands as bytes.
pub(crate) trait ErasedMachine: Send {
    fn load(&mut self, records: &Records) -> Result<()>;
    fn apply(&mut self, command: &[u8], context: &mut ApplyContext<'_>) -> Result<Outcome>;
    /// Sends readers a clone of the state, if it was loaded or given a command since the last call.
    fn publish(&mut self);
    fn payload_finder(&self) -> PayloadFinder;
    /// Accepts the payloads that the present state, which has applied `end` entries, refers to.
    fn payload_filter(&self, end: u64) -> PayloadFilter;
}

/// Owns a state machine, and publishes clones of it.
pub(crate) struct Publisher<M> {
    machine: M,
    has_changed: bool,
    readers: watch::Sender<Arc<M>>,
}

impl<M: StateMachine> Publisher<M> {
    /// An empty machine that publishes its states to `readers`.
    pub(crate) fn shared(readers: watch::Sender<Arc<M>>) -> SharedMachine {
        Arc::new(Mutex::new(Self { machine: M::default(), has_changed: false, readers }))
    }
}

impl<M: StateMachine> ErasedMachine for Publisher<M> {
    fn load(&mut self, records: &Records) -> Result<()> {
        self.machine = M::load(records)?;
        self.has_changed = true;
        Ok(())
    }

    fn apply(&mut self, command: &[u8], context: &mut ApplyContext<'_>) -> Result<Outcome> {
        self.has_changed = true;
        // The log has checksums, so this is not damage, and must not make the node give up its data.
        let unknown =
            |_| Error::Unsupported("the log has a command that this version does not know".into());
        self.machine.apply(codec::decode(command).map_err(unknown)?, context)
    }

    fn publish(&mut self) {
        if mem::take(&mut self.has_changed) {
            self.readers.send_replace(Arc::new(self.machine.clone()));
        }
    }

    fn payload_finder(&self) -> PayloadFinder {
        M::payload_of
    }

    fn payload_filter(&self, end: u64) -> PayloadFilter {
        let machine = self.machine.clone();
        Box::new(move |payload| payload.entry < end && machine.refers_to(payload))
    }
}
