//! Keeps a replica from discarding entries that it knows were committed.
//!
//! Raft promises that a leader has every committed entry, but only if no voter forgets. One whose
//! folder was replaced with an older copy can elect a leader that lacks some. Its followers would
//! overwrite theirs, so each checks the leader's entries and snapshots against its last applied
//! entry. If they disagree the replica has *diverged*. It keeps its data and takes no further part.

use openraft::{async_runtime::WatchReceiver, raft::AppendEntriesRequest};
use runnel_storage::Records;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Result, unavailable},
    keys,
    member::Member,
    types::{LogId, Types},
};

/// Which entries a state has applied.
#[derive(Serialize, Deserialize)]
pub struct History {
    /// The last entry of each past term. Those of the terms that 0.1.0 applied are unknown.
    term_ends: Vec<LogId>,
    last: Option<LogId>,
}

/// Whether no log can hold both entries. Terms never fall along a log.
fn contradict(one: LogId, other: LogId) -> bool {
    let by_term = one.committed_leader_id().cmp(other.committed_leader_id());
    by_term.is_ne() && by_term != one.index.cmp(&other.index)
}

/// Whether the history that leads to `last`, through terms that end at `ends`, leaves out `entry`.
/// The ends of terms that 0.1.0 applied are unknown, and count as agreeing.
fn leaves_out(ends: &[LogId], last: LogId, entry: LogId) -> bool {
    let term = entry.committed_leader_id();
    let reached = ends.iter().rfind(|end| end.committed_leader_id() <= term);
    contradict(last, entry)
        || last.committed_leader_id() > term && reached.is_some_and(|end| *end < entry)
}

impl Member {
    /// The index of a committed entry that this replica has and its leader lacks, if there is one.
    pub fn divergence(&self) -> Option<u64> {
        *self.divergence.lock()
    }

    /// Lets the replica take part again, once a user has chosen to carry on from its history.
    pub fn forget_divergence(&self) {
        *self.divergence.lock() = None;
    }

    pub(crate) fn check_not_diverged(&self) -> Result<()> {
        match self.divergence() {
            Some(entry) => Err(unavailable(format!(
                "it keeps committed entry {entry}, which the leader lacks"
            ))),
            None => Ok(()),
        }
    }

    /// Fails if these entries would overwrite one that has been applied.
    pub(crate) fn check_entries(&self, request: &AppendEntriesRequest<Types>) -> Result<()> {
        let metrics = self.raft.metrics();
        // An earlier leader may rightly have other entries, and Raft refuses those by itself.
        let applied = {
            let metrics = metrics.borrow_watched();
            metrics.last_applied.filter(|_| request.vote >= metrics.vote)
        };
        let mut sent =
            request.prev_log_id.into_iter().chain(request.entries.iter().map(|entry| entry.log_id));
        self.diverge_at(applied.filter(|applied| sent.any(|sent| contradict(sent, *applied))))
    }

    /// The history of this replica's state.
    pub async fn history(&self) -> Result<History> {
        let last = self.raft.metrics().borrow_watched().last_applied;
        self.history_of(self.records(), last).await
    }

    pub(crate) async fn history_of(
        &self,
        records: Records,
        last: Option<LogId>,
    ) -> Result<History> {
        let read = move || records.values(keys::TERM_ENDS).collect::<runnel_storage::Result<_>>();
        Ok(History {
            term_ends: self.host().env().blocking(read).await.map_err(unavailable)??,
            last,
        })
    }

    /// Fails if the leader's history leaves out an entry that this replica has applied.
    pub fn check_history(&self, History { term_ends, last }: &History) -> Result<()> {
        let applied = self.raft.metrics().borrow_watched().last_applied;
        let Some((applied, last)) = applied.zip(*last) else { return Ok(()) };
        self.diverge_at(leaves_out(term_ends, last, applied).then_some(applied))
    }

    fn diverge_at(&self, missing: Option<LogId>) -> Result<()> {
        let Some(missing) = missing else { return Ok(()) };
        tracing::error!(replica = %self.id(), %missing, "the leader lacks a committed entry");
        *self.divergence.lock() = Some(missing.index);
        self.check_not_diverged()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{replica_id::ReplicaId, types::LeaderId};

    fn id(term: u64, index: u64) -> LogId {
        LogId::new(LeaderId { term: term.into(), node_id: ReplicaId(1) }, index)
    }

    #[test]
    fn entries_contradict_each_other_if_a_term_would_have_to_fall() {
        for fitting in [id(2, 5), id(2, 4), id(2, 6), id(1, 4), id(3, 6)] {
            assert!(!contradict(fitting, id(2, 5)), "{fitting}");
        }
        for foreign in [id(3, 5), id(1, 5), id(3, 4), id(1, 6)] {
            assert!(contradict(foreign, id(2, 5)), "{foreign}");
        }
    }

    #[test]
    fn a_snapshot_leaves_out_an_entry_if_that_term_ended_earlier_or_never_was() {
        let entry = id(2, 5);
        assert!(!leaves_out(&[id(1, 2), id(2, 5)], id(3, 90), entry));
        assert!(!leaves_out(&[id(1, 2)], id(2, 4), entry), "it may only be behind");
        assert!(!leaves_out(&[id(3, 50)], id(4, 90), entry), "its records begin later");
        assert!(leaves_out(&[id(1, 2), id(2, 4)], id(3, 90), entry));
        assert!(leaves_out(&[id(1, 2), id(3, 50)], id(4, 90), entry));
    }
}
