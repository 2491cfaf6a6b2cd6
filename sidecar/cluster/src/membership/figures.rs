//! Turns a survey into the figures of a cluster's status.

use std::collections::BTreeMap;

use itertools::Itertools;
use runnel_catalog::{GroupId, Member, NodeId, StoredBackup};
use runnel_error::{Error, error};
use runnel_proto::{BackupFigures, ClusterFigures, NodeFigures, NodeState, RegionFigures};

use crate::membership::survey::{Survey, Surveyor, VERSION};

impl Surveyor {
    /// The cluster's status. It needs no majority, so that it can report the loss of one.
    pub async fn cluster_figures(&self) -> ClusterFigures {
        let survey = self.survey(self.handles.catalog.local().topology.clone()).await;
        ClusterFigures { id: self.cluster_id.to_string(), ..survey.figures() }
    }
}

impl Survey {
    pub(crate) fn figures(&self) -> ClusterFigures {
        let topology = &self.topology;
        let regions = || topology.regions().map(|(group, _)| group);
        let available = || regions().filter(|group| self.leader(*group).is_some());
        let is_under_replicated = |group: &GroupId| {
            self.in_sync_replicas(*group).count() < topology.replication_factor.into()
        };
        let moving = topology.regions().filter(|(_, placement)| !placement.is_settled);
        let figures = ClusterFigures {
            version: VERSION.into(),
            used_bytes: regions().filter_map(|group| Some(self.leader(group)?.bytes)).sum(),
            replication_factor: topology.replication_factor.into(),
            regions_unavailable: self.unavailable_regions().count() as u32,
            regions_under_replicated: available().filter(is_under_replicated).count() as u32,
            regions_moving: moving.count() as u32,
            nodes_needed: topology.nodes_needed().into(),
            nodes: self.nodes(),
            regions: regions().map(|group| self.region(group)).collect(),
            regions_sharing_a_zone: topology.regions_sharing_a_zone() as u32,
            last_backup: topology.last_backup.clone().map(
                |StoredBackup { name, bytes, new_bytes, nanos }| BackupFigures {
                    name: name.to_string(),
                    bytes,
                    new_bytes,
                    nanos,
                },
            ),
            ..ClusterFigures::default()
        };
        ClusterFigures { problem: self.worst_problem(&figures).map(Into::into), ..figures }
    }

    fn region(&self, group: GroupId) -> RegionFigures {
        let ordinal = |node: NodeId| Some(u32::from(self.topology.members.get(&node)?.ordinal));
        let leaders = self
            .reports
            .iter()
            .filter_map(|(node, report)| Some((report.led.get(&group)?.term, *node)));
        RegionFigures {
            leader: leaders.max().and_then(|(_, node)| ordinal(node)),
            nodes: self
                .topology
                .replicas(group)
                .into_iter()
                .filter_map(|replica| ordinal(replica.node))
                .sorted()
                .collect(),
            in_sync: self
                .in_sync_replicas(group)
                .filter_map(|replica| ordinal(replica.node))
                .sorted()
                .collect(),
            bytes: self.leader(group).map_or(0, |leader| leader.bytes),
        }
    }

    fn unavailable_regions(&self) -> impl Iterator<Item = usize> {
        let regions = 0..self.topology.regions().count();
        regions.filter(|region| self.leader(GroupId::Region(*region)).is_none())
    }

    /// By ordinal. It includes the nodes that the cluster's size calls for but that have not joined.
    fn nodes(&self) -> Vec<NodeFigures> {
        let not_joined = |ordinal: u16| NodeFigures {
            ordinal: ordinal.into(),
            state: NodeState::NotJoined.into(),
            ..NodeFigures::default()
        };
        let mut nodes: BTreeMap<_, _> =
            (0..self.topology.size).map(|ordinal| (ordinal, not_joined(ordinal))).collect();
        for (node, member) in &self.topology.members {
            nodes.extend(self.node(*node, member).map(|figures| (member.ordinal, figures)));
        }
        nodes.into_values().collect()
    }

    /// `None` for a spare node that has been stopped.
    fn node(&self, node: NodeId, member: &Member) -> Option<NodeFigures> {
        let topology = &self.topology;
        let report = self.reports.get(&node);
        let state = match report {
            None if topology.is_spare(node) => return None,
            None => NodeState::Unreachable,
            Some(_) if topology.is_spare(node) => NodeState::Spare,
            Some(_) if member.ordinal >= topology.size => NodeState::Draining,
            Some(report) if report.is_ready => NodeState::Ready,
            Some(_) => NodeState::CatchingUp,
        };
        let leads = |group| report.is_some_and(|report| report.led.contains_key(&group));
        let held = topology.regions().filter(|(_, placement)| placement.replica_on(node).is_some());
        Some(NodeFigures {
            ordinal: member.ordinal.into(),
            state: state.into(),
            regions: held.count() as u32,
            leaders: topology.regions().filter(|(group, _)| leads(*group)).count() as u32,
            is_coordinator: leads(GroupId::Catalog),
            version: report.map(|report| report.version.clone()),
            last_scrub_nanos: report.and_then(|report| report.last_scrub_nanos),
            problem: report.and_then(|report| report.problem.clone()).map(Into::into),
        })
    }

    fn worst_problem(&self, figures: &ClusterFigures) -> Option<Error> {
        let ClusterFigures { nodes, regions_moving, regions_under_replicated, .. } = figures;
        let unready = nodes
            .iter()
            .filter(|node| ![NodeState::Ready, NodeState::Spare].contains(&node.state()))
            .map(|node| format!("; node {} is {:?}", node.ordinal, node.state()))
            .join("");
        let unavailable = self.unavailable_regions().join(", ");
        let troubled = nodes.iter().find_map(|node| Some((node.ordinal, node.problem.as_ref()?)));
        let cause = troubled
            .map(|(ordinal, problem)| format!("; node {ordinal}: {}", problem.message))
            .unwrap_or_default();
        let is_moving = self.topology.placements.values().any(|placement| !placement.is_settled);

        if self.leader(GroupId::Catalog).is_none() {
            Some(error!(
                QuorumLost,
                "the catalog has no majority, so no request is served{unready}{cause}"
            ))
        } else if !unavailable.is_empty() {
            Some(error!(
                QuorumLost,
                "there is no majority for region {unavailable}{unready}{cause}"
            ))
        } else if let Some((ordinal, problem)) = troubled {
            let message = format!("node {ordinal}: {}", problem.message);
            Some(Error { reason: problem.reason(), message })
        } else if is_moving || *regions_under_replicated > 0 || !unready.is_empty() {
            Some(error!(
                WaitingForNodes,
                "{regions_moving} regions are moving, and {regions_under_replicated} are under-replicated{unready}"
            ))
        } else {
            None
        }
    }
}
