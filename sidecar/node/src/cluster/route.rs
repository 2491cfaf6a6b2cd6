//! Finding a group's leader, and trying again until there is one.

use std::{
    collections::HashMap,
    future,
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};
use itertools::Itertools;
use parking_lot::Mutex;
use runnel_consensus::{Encoded, Leadership, Verdict};
use runnel_proto::Reason;
use serde::{Deserialize, Serialize};

use super::Ask;
use crate::{
    Node,
    catalog::{GroupId, NodeId, Seat},
    error::{Result, error},
};

/// Outlasts two elections. Past it, the client is told, and tries another node.
const PATIENCE_BEATS: u32 = 10;

/// Who last answered for each group of which this node has no replica to tell it.
#[derive(Default)]
pub(crate) struct LeaderHints(Mutex<HashMap<GroupId, NodeId>>);

impl Node {
    pub(crate) fn patience(&self) -> Duration {
        self.pace().beats(PATIENCE_BEATS)
    }

    pub(crate) fn leadership(&self, group: GroupId) -> Result<Leadership> {
        let member =
            self.member(group).ok_or_else(|| error!(Unavailable, "it has no replica here"))?;
        Ok(member.leadership()?)
    }

    pub(crate) async fn confirmed_leadership(&self, group: GroupId) -> Result<Leadership> {
        let leadership = self.leadership(group)?;
        leadership.confirm().await?;
        Ok(leadership)
    }

    /// The node that leads the group, as far as this one knows without asking.
    pub(crate) fn likely_leader(&self, group: GroupId) -> Option<NodeId> {
        let (leader, seats) = (
            self.member(group).and_then(|member| member.leader()),
            self.catalog.state().topology.seats(group),
        );
        let known = seats.iter().find(|seat| Some(seat.id) == leader).map(|seat| seat.node);
        known.or_else(|| self.leader_hints.0.lock().get(&group).copied())
    }

    /// Boxed, since one ask's answer is often made of others.
    pub(crate) fn ask_node<A: Ask + 'static>(
        &self,
        id: NodeId,
        ask: A,
    ) -> BoxFuture<'_, Result<A::Answer>> {
        if id == self.membership.node {
            return ask.answer(self).boxed();
        }
        match self.catalog.state().topology.members.get(&id) {
            Some(member) => self.peers.ask(&member.address, &ask),
            None => {
                future::ready(Err(error!(Unavailable, "the node has left the cluster"))).boxed()
            }
        }
    }

    /// Asks the group's replicas, the likeliest leader first, until one can answer.
    pub(crate) async fn ask_leader<A: Ask + 'static>(
        &self,
        group: GroupId,
        ask: A,
    ) -> Result<A::Answer> {
        self.ask_leader_with(group, || ask.clone()).await
    }

    /// Makes the ask anew for each attempt.
    pub(crate) async fn ask_leader_with<A: Ask + 'static>(
        &self,
        group: GroupId,
        mut ask: impl FnMut() -> A,
    ) -> Result<A::Answer> {
        let mut failing_since = None;
        loop {
            let error = match self.ask_leader_once(group, &ask()).await {
                Err(error) if error.reason == Reason::Unavailable => error,
                outcome => return outcome,
            };
            let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
            if failing_for >= self.patience() {
                return Err(error);
            }
            let beat = self.pace().beats(1);
            tokio::time::sleep((failing_for / 8).clamp(beat / 50, beat / 5)).await;
        }
    }

    /// For a caller that would rather go without this region than wait for it.
    pub(crate) async fn ask_region_within<A: Ask + 'static>(
        &self,
        beats: u32,
        region: usize,
        ask: &A,
    ) -> Result<A::Answer> {
        let group = GroupId::Region(region);
        let answer =
            tokio::time::timeout(self.pace().beats(beats), self.ask_leader_once(group, ask)).await;
        answer.map_err(|_| {
            error!(Unavailable, "{group} is unavailable: its leader does not answer")
        })?
    }

    pub(crate) async fn ask_leader_once<A: Ask + 'static>(
        &self,
        group: GroupId,
        ask: &A,
    ) -> Result<A::Answer> {
        let member = self.member(group);
        let leader = member.as_ref().and_then(|member| member.leader());
        let hint = self.leader_hints.0.lock().get(&group).copied();
        let seats = self.catalog.state().topology.seats(group).into_iter();
        let seats = seats.sorted_by_key(|seat| (Some(seat.id) != leader, Some(seat.node) != hint));

        let mut failures = Vec::new();
        for Seat { id, node } in seats {
            // A leader that is cut off answers nothing, but this node's replica hears of its successor.
            let succeeded = async {
                match &member {
                    Some(member) => {
                        member
                            .await_leader(|now| now.is_some_and(|it| it != id) && now != leader)
                            .await
                    }
                    None => future::pending().await,
                }
            };
            let outcome = tokio::select! {
                biased;
                outcome = self.ask_node(node, ask.clone()) => outcome,
                () = succeeded => return Err(error!(Unavailable, "{group} has changed its leader")),
            };
            match outcome {
                Err(error) if matches!(error.reason, Reason::Unavailable | Reason::Damaged) => {
                    failures.push(error)
                }
                outcome => {
                    self.leader_hints.0.lock().insert(group, node);
                    return outcome;
                }
            }
        }
        // Damage is final only if every replica has it.
        Err(match failures.first() {
            Some(first) if failures.iter().all(|it| it.reason == Reason::Damaged) => first.clone(),
            Some(first) => error!(Unavailable, "{group} is unavailable: {first}"),
            None => error!(Unavailable, "{group} is unavailable: no replica of it is known"),
        })
    }
}

/// Commands for the log, in order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Propose {
    pub(crate) group: GroupId,
    pub(crate) proposals: Vec<Encoded>,
}

impl Ask for Propose {
    type Answer = Vec<Verdict>;

    async fn answer(self, node: &Node) -> Result<Vec<Verdict>> {
        let (leadership, mut verdicts) = (node.leadership(self.group)?, Vec::new());
        for proposal in self.proposals {
            verdicts.push(leadership.submit(proposal).await);
        }
        Ok(try_join_all(verdicts).await?)
    }
}
