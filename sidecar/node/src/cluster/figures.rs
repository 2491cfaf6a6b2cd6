//! A survey, as a cluster's status shows it.

use std::collections::BTreeMap;

use itertools::Itertools;
use runnel_proto::{ClusterFigures, NodeFigures, NodeState};

use super::survey::{Survey, VERSION};
use crate::{Error, Node, catalog::GroupId, error::error};

impl Node {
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
