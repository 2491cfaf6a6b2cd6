//! Lets one replica carry on alone, after its group has lost a majority for good.

use std::collections::{BTreeMap, BTreeSet};

use openraft::{
    BasicNode, LogIdOptionExt, Membership,
    async_runtime::WatchReceiver,
    entry::RaftEntry,
    raft::{AppendEntriesRequest, AppendEntriesResponse},
};
use serde::{Deserialize, Serialize};

use crate::{
    error::{Result, unavailable},
    log_reader::LogReader,
    member::Member,
    replica_id::ReplicaId,
    types::{Entry, LeaderId, LogId, Vote},
};

/// The lost replicas may have reached later terms than the survivors know of.
const SKIPPED_TERMS: u64 = 1_000;

/// What a replica has, for the choice of the one to carry on from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Standing {
    pub replica: ReplicaId,
    last_entry: Option<LogId>,
    voter_sets: Vec<BTreeSet<ReplicaId>>,
}

impl Standing {
    /// Orders replicas as an election does. `None` for one that is empty.
    pub fn recency(&self) -> Option<impl Ord + use<>> {
        self.last_entry
    }

    /// Whether it is its group's only voter, as it is just after it has taken over.
    pub fn is_alone(&self) -> bool {
        self.voter_sets == [BTreeSet::from([self.replica])]
    }

    /// Whether these replicas can elect a leader, by the membership that this one knows.
    pub fn has_majority_among(&self, replicas: &BTreeSet<ReplicaId>) -> bool {
        let has_majority =
            |voters: &BTreeSet<_>| voters.intersection(replicas).count() * 2 > voters.len();
        !self.voter_sets.is_empty() && self.voter_sets.iter().all(has_majority)
    }
}

impl Member {
    pub async fn standing(&self) -> Result<Standing> {
        let last_entry = self.log.blocking(LogReader::last_log_id).await.map_err(unavailable)?;
        let members = self.raft.server_metrics().borrow_watched().membership_config.clone();
        Ok(Standing {
            replica: self.id(),
            last_entry,
            voter_sets: members.get_joint_config().clone(),
        })
    }

    /// Makes this replica its group's only member, and its leader. Every entry in its log is then
    /// committed, and any that only the other replicas have is lost.
    ///
    /// Raft has no such step. So the new membership arrives as an entry from a leader that does not
    /// exist, in a term that no real one has reached.
    pub async fn take_over(&self, address: &str) -> Result<()> {
        let last_entry = self.standing().await?.last_entry;
        let term = self.raft.metrics().borrow_watched().current_term.after(SKIPPED_TERMS);
        let log_id =
            LogId::new(LeaderId { term, node_id: ReplicaId::NOBODY }, last_entry.next_index());
        let nodes = BTreeMap::from([(self.id(), BasicNode::new(address))]);
        let alone = Membership::new(vec![[self.id()].into()], nodes).map_err(unavailable)?;
        let request = AppendEntriesRequest {
            vote: Vote::new_committed(term, ReplicaId::NOBODY),
            prev_log_id: last_entry,
            entries: vec![Entry::new_membership(log_id, alone)],
            leader_commit: None,
        };
        let AppendEntriesResponse::Success =
            self.raft.append_entries(request).await.map_err(unavailable)?
        else {
            return Err(unavailable("its log has changed meanwhile"));
        };
        self.forget_divergence();
        self.cut_off.send_replace(false);
        self.raft.trigger().elect(false).await.map_err(unavailable)
    }
}
