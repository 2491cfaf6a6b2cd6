//! What only a leader can do: propose commands, confirm reads, change the membership, and transfer
//! the leadership.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use openraft::{
    BasicNode, ChangeMembers, RaftMetrics, ReadPolicy, async_runtime::WatchReceiver,
    impls::ProgressResponder,
};
use tokio::time::{sleep, timeout};

use crate::{
    error::{Error, Result, unavailable},
    member::Member,
    message::{PeerHealth, Request},
    proposal::Encoded,
    replica_id::ReplicaId,
    state_machine::Outcome,
    types::{LeaderId, Types},
};

/// How often a leader that is waiting for something checks that it still has a majority.
const MAJORITY_CHECK_HEARTBEATS: u32 = 2;

/// One replica's leadership in one term.
///
/// A command that is submitted through it enters the log in that term or not at all. So a leader
/// can safely propose what it has worked out from its own state: the command cannot be appended
/// after another leader has changed that state.
#[derive(Clone)]
pub struct Leadership {
    member: Arc<Member>,
    leader_id: LeaderId,
}

/// The members that a group should have.
pub struct TargetMembership {
    /// The address of every member, whether voter or learner.
    pub members: BTreeMap<ReplicaId, String>,
    /// The voters, with the preferred leader first.
    pub voters: Vec<ReplicaId>,
}

impl Member {
    /// Succeeds if this replica believes that it leads. Only [`Leadership::confirm`] makes sure.
    pub fn leadership(self: &Arc<Self>) -> Result<Leadership> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        match metrics.state.is_leader() {
            true => Ok(Leadership { member: self.clone(), leader_id: *metrics.vote.leader_id() }),
            false => Err(unavailable("it has no leader here")),
        }
    }
}

impl Leadership {
    /// The Raft term of this leadership.
    pub fn term(&self) -> u64 {
        self.leader_id.term.0
    }

    /// The replica that leads.
    pub fn replica_id(&self) -> ReplicaId {
        self.member.id()
    }

    /// Fails if this replica already knows that the term is over. It asks no peer.
    pub fn check(&self) -> Result<()> {
        let is_current = self.member.leadership()?.leader_id == self.leader_id;
        if is_current { Ok(()) } else { Err(not_leading()) }
    }

    /// Confirms with a majority that the term is not over, as Raft's ReadIndex does. The replica's
    /// state then includes every command that was acknowledged before the call.
    pub async fn confirm(&self) -> Result<()> {
        if self.is_unopposed() {
            return Ok(());
        }
        let read = self.member.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        match self.unless_ended(read).await? {
            Ok(read) if *read.committed_leader_id() == self.leader_id => Ok(()),
            _ => Err(not_leading()),
        }
    }

    /// Whether this replica is its group's only member, and has applied all that earlier terms
    /// committed. No other can then have been elected, so there is nobody to ask.
    fn is_unopposed(&self) -> bool {
        let metrics = self.member.raft.metrics();
        let metrics = metrics.borrow_watched();
        metrics.running_state.is_ok()
            && metrics.state.is_leader()
            && *metrics.vote.leader_id() == self.leader_id
            && metrics.membership_config.nodes().count() == 1
            && metrics.committed_membership_config.nodes().count() == 1
            && metrics
                .last_applied
                .is_some_and(|last| *last.committed_leader_id() == self.leader_id)
    }

    /// Appends a command to the log, after all that were submitted before.
    ///
    /// The returned future completes once the command is synced on a majority and applied here.
    /// Dropping that future does not withdraw the command.
    pub async fn submit(&self, proposal: Encoded) -> BoxFuture<'static, Result<Outcome>> {
        let (responder, answer) = ProgressResponder::complete_only();
        let write = self.member.raft.write(proposal).with_leader(self.leader_id);
        let sent = write.responder(responder).await;
        let leadership = self.clone();
        async move {
            sent.map_err(unavailable)?;
            match leadership.unless_ended(answer).await? {
                Ok(Ok(written)) => Ok(written.data),
                _ => Err(not_leading()),
            }
        }
        .boxed()
    }

    /// Waits until this replica no longer leads in this term, or has lost touch with a majority.
    pub async fn ended(&self) -> Error {
        let mut metrics = self.member.raft.server_metrics();
        let deposed = metrics.wait_until(|metrics| {
            !metrics.state.is_leader() || *metrics.vote.leader_id() != self.leader_id
        });
        let partitioned = async {
            loop {
                sleep(self.member.host().timing.heartbeats(MAJORITY_CHECK_HEARTBEATS)).await;
                if !self.member.has_majority() {
                    break;
                }
            }
        };
        tokio::select! {
            _ = deposed => not_leading(),
            () = partitioned => not_leading(),
        }
    }

    /// Runs `work`, but cancels it and fails if the leadership ends first.
    pub async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            output = work => Ok(output),
            error = self.ended() => Err(error),
        }
    }

    /// The health of a member's node, or `None` if it has not replied within the peer timeout.
    pub fn health_of(&self, replica: ReplicaId) -> Option<PeerHealth> {
        match replica == self.replica_id() {
            true => Some(self.member.host().health()),
            false => self.member.network.health_of(replica),
        }
    }

    /// The reachable members whose logs have every entry that the leader has applied by now. They
    /// are given one heartbeat interval to catch up.
    pub async fn in_sync(&self) -> BTreeSet<ReplicaId> {
        let mut metrics = self.member.raft.metrics();
        let goal = metrics.borrow_watched().last_applied;
        // Each reachable member, and whether it has caught up.
        let reachable = |metrics: &RaftMetrics<Types>| -> Vec<(ReplicaId, bool)> {
            let members = metrics.replication.iter().flatten();
            let members = members.map(|(id, matched)| (*id, *matched >= goal));
            members.filter(|(id, _)| self.health_of(*id).is_some()).collect()
        };
        let all_caught_up = metrics.wait_until(|metrics| {
            reachable(metrics).iter().all(|(_, has_caught_up)| *has_caught_up)
        });
        let _ = timeout(self.member.host().timing.heartbeat, all_caught_up).await;
        let members = reachable(&metrics.borrow_watched());
        members.into_iter().filter_map(|(id, has_caught_up)| has_caught_up.then_some(id)).collect()
    }

    /// The set of voters, or the old and the new set during a joint consensus.
    pub fn voter_sets(&self) -> Vec<BTreeSet<ReplicaId>> {
        let metrics = self.member.raft.server_metrics();
        metrics.borrow_watched().membership_config.get_joint_config().clone()
    }

    /// The members of all of [`Self::voter_sets`].
    pub fn voters(&self) -> BTreeSet<ReplicaId> {
        self.member.raft.voter_ids().collect()
    }

    /// Whether the group has exactly these members and voters, and no change is in progress.
    pub fn has_membership(&self, target: &TargetMembership) -> bool {
        let metrics = self.member.raft.server_metrics().borrow_watched().clone();
        let effective = &metrics.membership_config;
        metrics.committed_membership_config == *effective
            && effective.nodes().map(|(id, _)| id).eq(target.members.keys())
            && effective.get_joint_config()[..] == [target.voters.iter().copied().collect()]
    }

    /// Moves the membership as far towards `target` as is safe now. Call it again until
    /// [`Self::has_membership`] holds.
    ///
    /// A new member joins as a learner, and becomes a voter once it has caught up. Only then are
    /// old members removed. A leader that is to stop voting transfers the leadership, and leaves
    /// the removals to its successor.
    pub async fn reconfigure(&self, target: &TargetMembership) -> Result<()> {
        let current = self.member.raft.server_metrics().borrow_watched().membership_config.clone();
        let added = target.members.iter().filter(|(id, _)| current.get_node(id).is_none());
        let added: BTreeMap<_, _> =
            added.map(|(id, address)| (*id, BasicNode::new(address))).collect();
        if !added.is_empty() {
            self.change_membership(ChangeMembers::AddNodes(added)).await?;
        }

        let voters: BTreeSet<ReplicaId> = target.voters.iter().copied().collect();
        if current.get_joint_config()[..] != [voters.clone()] {
            let in_sync = self.in_sync().await;
            let new_voters_are_in_sync =
                voters.difference(&self.voters()).all(|id| in_sync.contains(id));
            let majority_is_in_sync = voters.intersection(&in_sync).count() * 2 > voters.len();
            if !new_voters_are_in_sync || !majority_is_in_sync {
                return Ok(());
            }
            self.change_membership(ChangeMembers::ReplaceAllVoters(voters.clone())).await?;
        }
        if !voters.contains(&self.replica_id()) {
            return self.transfer_to(&target.voters).await.map(drop);
        }

        let removed = current.nodes().map(|(id, _)| *id);
        let removed: BTreeSet<_> = removed.filter(|id| !target.members.contains_key(id)).collect();
        match removed.is_empty() {
            true => Ok(()),
            false => self.change_membership(ChangeMembers::RemoveNodes(removed)).await,
        }
    }

    /// Transfers the leadership to the first of `successors` that can take over at once, and
    /// returns whether there was one. Writes stop until the successor leads, so one that is behind,
    /// unfit or slow to answer is skipped.
    pub async fn transfer_to(&self, successors: &[ReplicaId]) -> Result<bool> {
        let Member { raft, network, .. } = &*self.member;
        let voters = self.voters();
        // A node with a full disk could take no rows, but is better than one that is stopping.
        let is_leaving = network.host.transport.is_leaving();
        let is_fit = |id| {
            self.health_of(id).is_some_and(|health| {
                !health.cannot_lead && (is_leaving || !health.space.is_full())
            })
        };
        let is_eligible = |id: &_| *id != self.replica_id() && voters.contains(id) && is_fit(*id);
        let successors: Vec<_> = successors.iter().copied().filter(is_eligible).collect();
        if successors.is_empty() {
            return Ok(false);
        }
        let in_sync = self.in_sync().await;
        let members = raft.server_metrics().borrow_watched().membership_config.clone();
        for successor in successors.into_iter().filter(|id| in_sync.contains(id)) {
            let Some(node) = members.get_node(&successor) else { continue };
            // The health that is known may be seconds old, and the probe refreshes it.
            let probe = network.call(successor, &node.addr, Request::Probe);
            if let Ok(Ok(_)) = timeout(network.host.timing.heartbeat, probe).await
                && is_fit(successor)
            {
                raft.trigger().transfer_leader(successor).await.map_err(unavailable)?;
                self.ended().await;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A voter that the change removes stays in the group as a learner.
    async fn change_membership(&self, change: ChangeMembers<ReplicaId, BasicNode>) -> Result<()> {
        let changed = self.unless_ended(self.member.raft.change_membership(change, true)).await?;
        changed.map(drop).map_err(unavailable)
    }
}

fn not_leading() -> Error {
    unavailable("its leader has changed, or cannot reach a majority")
}
