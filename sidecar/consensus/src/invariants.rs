//! Checks that openraft and this crate use a replica's log and state as Raft requires.
//!
//! An *end* is the index after the last entry, so these always hold once the replica has started:
//!
//! ```text
//! purged end  <=  applied end  <=  log end
//! ```
//!
//! The exception is a received snapshot, which moves the applied end past the log's until the purge
//! that follows it. Only a bug can fail an assertion here. What damaged data could cause is an
//! error instead, and a peer's entries are validated when they are received.

use std::sync::Arc;

use parking_lot::Mutex;
use runnel_storage::{Error, Result};

use crate::replica_id::ReplicaId;

/// Shared by a replica's log store and its applier, which report each step to it.
#[derive(Clone)]
pub(crate) struct Invariants {
    replica: ReplicaId,
    /// `None` if nothing is checked.
    positions: Option<Arc<Mutex<Positions>>>,
}

#[derive(Default)]
struct Positions {
    /// `None` until the log has been read from the store.
    log_end: Option<u64>,
    applied_end: u64,
    term: u64,
}

impl Invariants {
    pub(crate) fn new(replica: ReplicaId) -> Self {
        Self { replica, positions: Some(Arc::default()) }
    }

    /// For openraft's storage suite, which sets its cases up by skipping indexes and by purging
    /// entries that were never applied.
    #[cfg(test)]
    pub(crate) fn unchecked(replica: ReplicaId) -> Self {
        Self { replica, positions: None }
    }

    /// Notes where the stored log ended when the replica was opened. Later calls are ignored.
    pub(crate) fn log_loaded(&self, end: u64) {
        let Some(positions) = &self.positions else { return };
        positions.lock().log_end.get_or_insert(end);
    }

    /// The term never falls.
    pub(crate) fn saving_vote(&self, term: u64) {
        let Self { replica, positions: Some(positions) } = self else { return };
        let saved = &mut positions.lock().term;
        assert!(term >= *saved, "replica {replica} goes back from term {saved} to {term}");
        *saved = term;
    }

    /// The log has no gap, and no entry is overwritten without a truncation.
    pub(crate) fn appending(&self, index: u64) {
        let Self { replica, positions: Some(positions) } = self else { return };
        let end = positions.lock().log_end.replace(index + 1);
        assert_eq!(Some(index), end, "replica {replica} appends elsewhere than at its log's end");
    }

    /// No applied entry is truncated.
    pub(crate) fn truncating_from(&self, index: u64) {
        let Self { replica, positions: Some(positions) } = self else { return };
        let Positions { log_end, applied_end, .. } = &mut *positions.lock();
        assert!(
            index >= *applied_end,
            "replica {replica} truncates from entry {index}, but has applied {applied_end} entries"
        );
        *log_end = (*log_end).min(Some(index));
    }

    /// Only applied entries are purged.
    pub(crate) fn purging_before(&self, end: u64) {
        let Self { replica, positions: Some(positions) } = self else { return };
        let Positions { log_end, applied_end, .. } = &mut *positions.lock();
        assert!(
            end <= *applied_end,
            "replica {replica} purges {end} entries, but has applied only {applied_end}"
        );
        *log_end = (*log_end).max(Some(end));
    }

    /// The applied index rises by one with each entry. A gap is an error and not a panic, because
    /// a damaged log could cause it.
    pub(crate) fn check_next_to_apply(&self, index: u64, applied_end: u64) -> Result<()> {
        let Self { replica, positions: Some(_) } = self else { return Ok(()) };
        assert!(index >= applied_end, "replica {replica} applies entry {index} a second time");
        match index == applied_end {
            true => Ok(()),
            false => Err(Error::Damaged(format!(
                "entry {applied_end} is missing from the Raft log of replica {replica}"
            ))),
        }
    }

    /// The state never goes back, whether it advances by entries or by a snapshot.
    pub(crate) fn applied_up_to(&self, end: u64) {
        let Self { replica, positions: Some(positions) } = self else { return };
        let before = &mut positions.lock().applied_end;
        assert!(
            end >= *before,
            "replica {replica} goes back from {before} applied entries to {end}"
        );
        *before = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A replica with five entries in its log, of which three are applied.
    fn replica() -> Invariants {
        let invariants = Invariants::new(ReplicaId(1));
        invariants.applied_up_to(3);
        invariants.log_loaded(5);
        invariants
    }

    #[test]
    fn the_log_continues_after_a_truncation_and_after_a_snapshot() {
        let replica = replica();
        replica.appending(5);
        replica.truncating_from(3);
        replica.appending(3);
        replica.purging_before(3);
        replica.appending(4);
        replica.applied_up_to(20);
        replica.purging_before(20);
        replica.appending(20);
    }

    #[test]
    #[should_panic(expected = "appends elsewhere")]
    fn an_append_may_not_leave_a_gap() {
        replica().appending(6);
    }

    #[test]
    #[should_panic(expected = "truncates from entry 2")]
    fn an_applied_entry_may_not_be_truncated() {
        replica().truncating_from(2);
    }

    #[test]
    #[should_panic(expected = "purges 4 entries")]
    fn a_purge_may_not_pass_the_applied_entries() {
        replica().purging_before(4);
    }

    #[test]
    #[should_panic(expected = "from term 2 to 1")]
    fn the_term_may_not_fall() {
        let replica = replica();
        replica.saving_vote(2);
        replica.saving_vote(1);
    }
}
