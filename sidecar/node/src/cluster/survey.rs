//! Asking every node how it is, and what follows for the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::join_all;
use runnel_consensus::SeatId;
use runnel_storage::FORMAT_VERSION;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Ask;
use crate::{
    Error, Node,
    catalog::{GroupId, Member, NodeId, Seat, Topology},
    error::{Result, error},
};

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SendReport {
    /// Another node may have taken over its address.
    node: NodeId,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) is_ready: bool,
    pub(super) version: String,
    pub(super) room_bytes: u64,
    pub(super) problem: Option<Error>,
    pub(super) led: BTreeMap<GroupId, Led>,
    /// The newest format that it reads. A node of format 1 does not say, which gives 0.
    #[serde(default)]
    format: u32,
}

/// A group, as a leader that a majority follows sees it.
#[derive(Serialize, Deserialize)]
pub(super) struct Led {
    term: u64,
    /// Two sets while one is taking over from the other. Each needs its own majority.
    voters: Vec<BTreeSet<SeatId>>,
    in_sync: BTreeSet<SeatId>,
    /// Of one copy of its rows, as stored.
    pub(super) bytes: u64,
}

impl Ask for SendReport {
    type Answer = Report;

    async fn answer(self, node: &Node) -> Result<Report> {
        if self.node != node.membership.node {
            return Err(error!(Unavailable, "another node has taken its place"));
        }
        let led = join_all(node.members().into_iter().map(async |(group, member)| {
            let leadership = member.leadership().ok().filter(|_| member.has_majority())?;
            let bytes = match group {
                GroupId::Catalog => 0,
                GroupId::Region(region) => node.regions[region]
                    .replica()?
                    .state()
                    .logs()
                    .map(|(_, log)| log.stored_bytes)
                    .sum(),
            };
            let in_sync = leadership.in_sync().await;
            Some((
                group,
                Led { term: leadership.term(), voters: leadership.voter_sets(), in_sync, bytes },
            ))
        }));
        Ok(Report {
            led: led.await.into_iter().flatten().collect(),
            is_ready: node.check_ready().is_ok(),
            version: VERSION.into(),
            room_bytes: node.store.room_bytes()?,
            problem: node.problem(),
            format: FORMAT_VERSION,
        })
    }
}

/// Succeeds if every group would still have an up-to-date majority with the node's folder emptied.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CheckRebuild {
    pub(super) node: NodeId,
}

impl Ask for CheckRebuild {
    type Answer = ();

    async fn answer(self, node: &Node) -> Result<()> {
        let mut survey = node.survey(node.current_catalog().await?.topology.clone()).await;
        // A node that knows of damage may be about to empty its folder too, and a full one takes no copy.
        survey.reports.retain(|id, it| *id == self.node || it.problem.is_none());
        survey.check_dispensable(self.node)
    }
}

pub(super) struct Survey {
    pub(super) topology: Arc<Topology>,
    /// Of the nodes that answered.
    pub(super) reports: BTreeMap<NodeId, Report>,
}

impl Node {
    async fn report_of(&self, node: NodeId) -> Option<Report> {
        timeout(self.pace().beats(4), self.ask_node(node, SendReport { node })).await.ok()?.ok()
    }

    /// Fails if a node that answers is too old for `feature`, whose records would stop its replica.
    pub(crate) async fn check_all_read_format(&self, format: u32, feature: &str) -> Result<()> {
        self.survey(self.catalog.state().topology.clone()).await.check_format(format, feature)
    }

    pub(super) async fn survey(&self, topology: Arc<Topology>) -> Survey {
        let reports =
            topology.members.keys().map(async |node| Some((*node, self.report_of(*node).await?)));
        Survey { reports: join_all(reports).await.into_iter().flatten().collect(), topology }
    }
}

impl Survey {
    pub(super) fn leader(&self, group: GroupId) -> Option<&Led> {
        self.reports.values().filter_map(|report| report.led.get(&group)).max_by_key(|led| led.term)
    }

    /// A node that is down does not count, so that its outage holds up no edit.
    fn check_format(&self, format: u32, feature: &str) -> Result<()> {
        let is_outdated =
            |node| self.reports.get(node).is_some_and(|report| report.format < format);
        match self.topology.members.iter().find(|(node, _)| is_outdated(*node)) {
            Some((_, Member { ordinal, .. })) => Err(error!(
                WaitingForNodes,
                "node {ordinal} runs a version that does not know {feature}; finish the upgrade first"
            )),
            None => Ok(()),
        }
    }

    /// Fails unless every group that the node holds has an up-to-date majority without it.
    pub(super) fn check_dispensable(&self, node: NodeId) -> Result<()> {
        for (group, _) in
            self.topology.placements.iter().filter(|(_, it)| it.seat_on(node).is_some())
        {
            let others: BTreeSet<_> =
                self.copies(*group).filter(|it| it.node != node).map(|it| it.id).collect();
            let is_majority =
                |voters: &BTreeSet<_>| voters.intersection(&others).count() * 2 > voters.len();
            if !self.leader(*group).is_some_and(|led| led.voters.iter().all(is_majority)) {
                return Err(error!(Unavailable, "{group} has too few other copies"));
            }
        }
        Ok(())
    }

    /// The seats that vote and are up to date, on nodes that answer.
    pub(super) fn copies(&self, group: GroupId) -> impl Iterator<Item = Seat> {
        let is_current = move |seat| {
            self.leader(group).is_some_and(|led| {
                led.voters.iter().any(|it| it.contains(&seat)) && led.in_sync.contains(&seat)
            })
        };
        let seats = self.topology.seats(group).into_iter();
        seats.filter(move |seat| is_current(seat.id) && self.reports.contains_key(&seat.node))
    }
}

#[cfg(test)]
mod tests {
    use runnel_proto::Reason;
    use runnel_storage::codec;
    use uuid::Uuid;

    use super::*;

    fn report_of_format_1() -> Report {
        let without_format = (true, "0.1.0", 0, (), BTreeMap::<GroupId, Led>::new());
        codec::decode(&codec::encode(&without_format).unwrap()).unwrap()
    }

    #[test]
    fn a_new_format_waits_for_every_node_that_answers() {
        let member = |ordinal| Member { token: Uuid::new_v4(), ordinal, address: String::new() };
        let upgraded = || Report { format: 2, ..report_of_format_1() };
        let (mut topology, first) = Topology::founded_by(member(0), 1);
        let second = topology.admit(member(1));
        let reports = BTreeMap::from([(first, upgraded()), (second, report_of_format_1())]);
        let mut survey = Survey { topology: topology.into(), reports };

        let refusal = survey.check_format(2, "spec.input").unwrap_err();
        assert_eq!(refusal.reason, Reason::WaitingForNodes);
        assert!(refusal.message.starts_with("node 1 runs a version"), "{}", refusal.message);
        survey.reports.insert(second, upgraded());
        assert!(survey.check_format(2, "spec.input").is_ok());
        survey.reports.remove(&second);
        assert!(survey.check_format(2, "spec.input").is_ok());
    }
}
