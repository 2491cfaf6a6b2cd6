//! What only a leader can do: propose, change the members, and hand over.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use openraft::{
    BasicNode, ChangeMembers, RaftMetrics, ReadPolicy, async_runtime::WatchReceiver,
    impls::ProgressResponder,
};

use crate::{
    Condition, Encoded, Error, LeaderId, Member, SeatId, Types, Verdict,
    error::{Result, unavailable},
    network::Request,
};

/// One term of one replica as the leader. Nothing done through it takes effect in another term.
#[derive(Clone)]
pub struct Leadership {
    member: Arc<Member>,
    id: LeaderId,
}

/// The members that a group should have.
pub struct Seating {
    /// Every member's address.
    pub members: BTreeMap<SeatId, String>,
    /// Those that vote, with the one that should lead first.
    pub voters: Vec<SeatId>,
}

impl Member {
    /// If this replica believes that it leads. [`Leadership::confirm`] finds out.
    pub fn leadership(self: &Arc<Self>) -> Result<Leadership> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        match metrics.state.is_leader() {
            true => Ok(Leadership { member: self.clone(), id: *metrics.vote.leader_id() }),
            false => Err(unavailable("it has no leader here")),
        }
    }
}

impl Leadership {
    pub fn term(&self) -> u64 {
        self.id.term
    }

    pub fn seat(&self) -> SeatId {
        self.member.seat
    }

    /// Fails if this replica knows that the term is over.
    pub fn check(&self) -> Result<()> {
        if self.member.leadership()?.id == self.id { Ok(()) } else { Err(not_leading()) }
    }

    /// Hears from a majority that the term goes on. The replica's state then holds every command
    /// that was acknowledged before the call.
    pub async fn confirm(&self) -> Result<()> {
        let read = self.member.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        match self.unless_ended(read).await? {
            Ok(read) if *read.committed_leader_id() == self.id => Ok(()),
            _ => Err(not_leading()),
        }
    }

    /// Puts a command in the log behind all that were submitted before. The future that it returns
    /// ends once the command is synced on a majority and applied here; dropping that does not
    /// withdraw the command.
    pub async fn submit(&self, proposal: Encoded) -> BoxFuture<'static, Result<Verdict>> {
        let (responder, answer) = ProgressResponder::complete_only();
        let sent = self.member.raft.write(proposal).with_leader(self.id).responder(responder).await;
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

    /// Ends when another leads, or no majority answers.
    pub async fn ended(&self) -> Error {
        let mut metrics = self.member.raft.server_metrics();
        let deposed =
            metrics.wait_until(|it| !it.state.is_leader() || *it.vote.leader_id() != self.id);
        let cut_off = async {
            loop {
                tokio::time::sleep(self.member.host().pace.beats(2)).await;
                if !self.member.has_majority() {
                    break;
                }
            }
        };
        tokio::select! {
            _ = deposed => not_leading(),
            () = cut_off => not_leading(),
        }
    }

    pub async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            error = self.ended() => Err(error),
        }
    }

    /// None for a member that has fallen silent.
    pub fn condition_of(&self, seat: SeatId) -> Option<Condition> {
        match seat == self.member.seat {
            true => Some(self.member.host().condition()),
            false => self.member.network.condition_of(seat),
        }
    }

    /// The members that have, or within a moment get, all that is committed now.
    pub async fn in_sync(&self) -> BTreeSet<SeatId> {
        let mut metrics = self.member.raft.metrics();
        let goal = metrics.borrow_watched().last_applied;
        let answering = |metrics: &RaftMetrics<Types>| -> Vec<(SeatId, bool)> {
            let members = metrics.replication.iter().flatten();
            let members = members.map(|(seat, matched)| (*seat, *matched >= goal));
            members.filter(|(seat, _)| self.condition_of(*seat).is_some()).collect()
        };
        let all = metrics.wait_until(|it| answering(it).iter().all(|(_, is_there)| *is_there));
        let _ = tokio::time::timeout(self.member.host().pace.beats(1), all).await;
        let members = answering(&metrics.borrow_watched());
        members.into_iter().filter_map(|(seat, is_there)| is_there.then_some(seat)).collect()
    }

    /// One set, or two while the voters change.
    pub fn voter_sets(&self) -> Vec<BTreeSet<SeatId>> {
        self.member
            .raft
            .server_metrics()
            .borrow_watched()
            .membership_config
            .get_joint_config()
            .clone()
    }

    pub fn voters(&self) -> BTreeSet<SeatId> {
        self.member.raft.voter_ids().collect()
    }

    /// Whether the group has exactly these members, and no change is under way.
    pub fn is_seated(&self, seating: &Seating) -> bool {
        let now = self.member.raft.server_metrics().borrow_watched().clone();
        let effective = &now.membership_config;
        now.committed_membership_config == *effective
            && effective.nodes().map(|(seat, _)| seat).eq(seating.members.keys())
            && effective.get_joint_config()[..] == [seating.voters.iter().copied().collect()]
    }

    /// Brings the members as close to `seating` as is safe now. A newcomer learns first, and votes
    /// once it has caught up; only then does anyone go.
    pub async fn steer(&self, seating: &Seating) -> Result<()> {
        let now = self.member.raft.server_metrics().borrow_watched().membership_config.clone();
        let newcomers = seating.members.iter().filter(|(seat, _)| now.get_node(seat).is_none());
        let newcomers: BTreeMap<_, _> =
            newcomers.map(|(seat, address)| (*seat, BasicNode::new(address))).collect();
        if !newcomers.is_empty() {
            self.change(ChangeMembers::AddNodes(newcomers)).await?;
        }

        let voters: BTreeSet<SeatId> = seating.voters.iter().copied().collect();
        if now.get_joint_config()[..] != [voters.clone()] {
            let (in_sync, old) = (self.in_sync().await, self.voters());
            if !voters.difference(&old).all(|seat| in_sync.contains(seat))
                || voters.intersection(&in_sync).count() * 2 <= voters.len()
            {
                return Ok(());
            }
            self.change(ChangeMembers::ReplaceAllVoters(voters.clone())).await?;
        }
        if !voters.contains(&self.member.seat) {
            return self.hand_over(&seating.voters).await.map(drop);
        }

        let leavers =
            now.nodes().map(|(seat, _)| *seat).filter(|seat| !seating.members.contains_key(seat));
        match leavers.collect::<BTreeSet<_>>() {
            leavers if leavers.is_empty() => Ok(()),
            leavers => self.change(ChangeMembers::RemoveNodes(leavers)).await,
        }
    }

    /// Hands over to the first of `heirs` that can take over at once, and says whether one could.
    /// Writes stop until the heir leads, so one that is behind or unfit is passed over.
    pub async fn hand_over(&self, heirs: &[SeatId]) -> Result<bool> {
        let Member { raft, network, seat, .. } = &*self.member;
        let voters = self.voters();
        let is_fit = |heir| self.condition_of(heir).is_some_and(|it| !it.is_unfit);
        let heirs = heirs
            .iter()
            .copied()
            .filter(|heir| heir != seat && voters.contains(heir) && is_fit(*heir));
        let heirs: Vec<_> = heirs.collect();
        if heirs.is_empty() {
            return Ok(false);
        }
        let in_sync = self.in_sync().await;
        let members = raft.server_metrics().borrow_watched().membership_config.clone();
        for heir in heirs.into_iter().filter(|heir| in_sync.contains(heir)) {
            let Some(node) = members.get_node(&heir) else { continue };
            let probe = network.call(heir, &node.addr, Request::Probe);
            if let Ok(Ok(_)) = tokio::time::timeout(network.host.pace.beats(1), probe).await
                && is_fit(heir)
            {
                raft.trigger().transfer_leader(heir).await.map_err(unavailable)?;
                self.ended().await;
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn change(&self, change: ChangeMembers<SeatId, BasicNode>) -> Result<()> {
        let changed = self.unless_ended(self.member.raft.change_membership(change, true)).await?;
        changed.map(drop).map_err(unavailable)
    }
}

fn not_leading() -> Error {
    unavailable("its leader has changed, or cannot reach a majority")
}
