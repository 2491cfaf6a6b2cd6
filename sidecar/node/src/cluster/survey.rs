//! Asking every node how it is, and what follows for the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::join_all;
use itertools::Itertools;
use runnel_consensus::SeatId;
use runnel_proto::{ClusterFigures, NodeFigures, NodeState};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Ask;
use crate::{
    Error, Node,
    catalog::{GroupId, NodeId, Seat, Topology},
    error::{Result, error},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SendReport {
    /// Another node may have taken over its address.
    node: NodeId,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    is_ready: bool,
    version: String,
    pub(super) room_bytes: u64,
    problem: Option<Error>,
    led: BTreeMap<GroupId, Led>,
}

/// A group, as a leader that a majority follows sees it.
#[derive(Serialize, Deserialize)]
pub(super) struct Led {
    term: u64,
    /// Two sets while one is taking over from the other. Each needs its own majority.
    voters: Vec<BTreeSet<SeatId>>,
    in_sync: BTreeSet<SeatId>,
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
                GroupId::Region(region) => {
                    node.regions[region].replica()?.state().logs().map(|(_, log)| log.bytes).sum()
                }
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
        // A node that knows of damage may be about to empty its folder too.
        survey.reports.retain(|id, it| *id == self.node || it.problem.is_none());
        survey.check_dispensable(self.node)
    }
}

pub(super) struct Survey {
    topology: Arc<Topology>,
    /// Of the nodes that answered.
    pub(super) reports: BTreeMap<NodeId, Report>,
}

impl Node {
    async fn report_of(&self, node: NodeId) -> Option<Report> {
        timeout(self.pace().beats(4), self.ask_node(node, SendReport { node })).await.ok()?.ok()
    }

    pub(super) async fn survey(&self, topology: Arc<Topology>) -> Survey {
        let reports =
            topology.members.keys().map(async |node| Some((*node, self.report_of(*node).await?)));
        Survey { reports: join_all(reports).await.into_iter().flatten().collect(), topology }
    }

    /// Needs no majority, so that it can report the loss of one.
    pub(crate) async fn cluster_figures(&self) -> ClusterFigures {
        let survey = self.survey(self.catalog.state().topology.clone()).await;
        let topology = &survey.topology;
        let (available, unavailable): (Vec<_>, Vec<_>) =
            (0..self.regions.len()).partition(|it| survey.leader(GroupId::Region(*it)).is_some());
        let is_short = |region: &&usize| {
            survey.copies(GroupId::Region(**region)).count() < topology.replication_factor.into()
        };
        let mut figures = ClusterFigures {
            id: self.membership.cluster.id.to_string(),
            version: VERSION.into(),
            used_bytes: topology
                .regions()
                .filter_map(|(group, _)| Some(survey.leader(group)?.bytes))
                .sum(),
            replication_factor: topology.replication_factor.into(),
            regions_unavailable: unavailable.len() as u32,
            regions_under_replicated: available.iter().filter(is_short).count() as u32,
            regions_moving: topology.regions().filter(|(_, it)| !it.is_settled).count() as u32,
            nodes_needed: topology.nodes_needed().into(),
            nodes: survey.nodes(),
            problem: None,
        };
        figures.problem = survey.problem(&figures, &unavailable).map(Into::into);
        figures
    }
}

impl Survey {
    pub(super) fn leader(&self, group: GroupId) -> Option<&Led> {
        self.reports.values().filter_map(|report| report.led.get(&group)).max_by_key(|led| led.term)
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
    fn copies(&self, group: GroupId) -> impl Iterator<Item = Seat> {
        let is_current = move |seat| {
            self.leader(group).is_some_and(|led| {
                led.voters.iter().any(|it| it.contains(&seat)) && led.in_sync.contains(&seat)
            })
        };
        let seats = self.topology.seats(group).into_iter();
        seats.filter(move |seat| is_current(seat.id) && self.reports.contains_key(&seat.node))
    }

    fn nodes(&self) -> Vec<NodeFigures> {
        let topology = &self.topology;
        let absent = |ordinal: u16| NodeFigures {
            ordinal: ordinal.into(),
            state: NodeState::NotJoined.into(),
            ..NodeFigures::default()
        };
        let mut nodes: BTreeMap<_, _> =
            (0..topology.size).map(|ordinal| (ordinal, absent(ordinal))).collect();
        for (id, member) in &topology.members {
            let report = self.reports.get(id);
            let state = match report {
                None if topology.is_spare(*id) => continue,
                None => NodeState::Unreachable,
                Some(_) if topology.is_spare(*id) => NodeState::Spare,
                Some(_) if member.ordinal >= topology.size => NodeState::Draining,
                Some(report) if report.is_ready => NodeState::Ready,
                Some(_) => NodeState::CatchingUp,
            };
            let leads = |group| report.is_some_and(|it| it.led.contains_key(&group));
            let figures = NodeFigures {
                ordinal: member.ordinal.into(),
                state: state.into(),
                regions: topology.regions().filter(|(_, it)| it.seat_on(*id).is_some()).count()
                    as u32,
                leaders: topology.regions().filter(|(group, _)| leads(*group)).count() as u32,
                is_coordinator: leads(GroupId::Catalog),
                version: report.map(|it| it.version.clone()),
                problem: report.and_then(|it| it.problem.clone()).map(Into::into),
            };
            nodes.insert(member.ordinal, figures);
        }
        nodes.into_values().collect()
    }

    fn problem(&self, figures: &ClusterFigures, unavailable: &[usize]) -> Option<Error> {
        let unready = figures
            .nodes
            .iter()
            .filter(|it| ![NodeState::Ready, NodeState::Spare].contains(&it.state()));
        let unready =
            unready.map(|it| format!("; node {} is {:?}", it.ordinal, it.state())).join("");
        let troubled = figures.nodes.iter().find_map(|it| Some((it.ordinal, it.problem.as_ref()?)));
        let ClusterFigures { regions_moving: moving, regions_under_replicated: short, .. } =
            figures;
        if self.leader(GroupId::Catalog).is_none() {
            Some(error!(
                QuorumLost,
                "the catalog has no majority, so no request is served{unready}"
            ))
        } else if !unavailable.is_empty() {
            Some(error!(
                QuorumLost,
                "there is no majority for region {}{unready}",
                unavailable.iter().join(", ")
            ))
        } else if let Some((ordinal, problem)) = troubled {
            Some(Error {
                reason: problem.reason(),
                message: format!("node {ordinal}: {}", problem.message),
            })
        } else if *moving > 0
            || *short > 0
            || !unready.is_empty()
            || self.topology.placements.values().any(|it| !it.is_settled)
        {
            Some(error!(
                WaitingForNodes,
                "{moving} regions are moving, and {short} are under-replicated{unready}"
            ))
        } else {
            None
        }
    }
}
