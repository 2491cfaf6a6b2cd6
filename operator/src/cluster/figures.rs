//! A StorageCluster's figures, from what its StatefulSet and its nodes report.

use k8s_openapi::{api::apps::v1::StatefulSet, apimachinery::pkg::apis::meta::v1::Time};
use kube::ResourceExt;
use runnel_crds::{ClusterFigures, NodeFigures, StorageCluster, whole_seconds};
use runnel_proto as proto;

use super::security::ClusterSecrets;
use crate::names::{self, ClusterName};

/// Builds the status fields. If no node has `reported`, the fields that describe the data keep
/// their last values, and the fields that describe health show the cluster as unavailable.
pub(super) fn build(
    cluster: &StorageCluster,
    set: &StatefulSet,
    secrets: &ClusterSecrets,
    storage_size: Option<String>,
    reported: Option<proto::ClusterFigures>,
) -> ClusterFigures {
    let name = cluster.name_any();
    let status = set.status.clone().unwrap_or_default();
    let old = cluster.status.as_ref().and_then(|status| status.figures.clone()).unwrap_or_default();
    let figures = ClusterFigures {
        replicas: status.replicas,
        ready_replicas: status.ready_replicas.unwrap_or(0),
        selector: names::selector(&name),
        endpoint: ClusterName::of(cluster).endpoint(),
        storage_size,
        certificate_expiry: Some(Time(secrets.certificate_expiry)),
        authority_expiry: Some(Time(secrets.authority.own.not_after)),
        ..old
    };
    let Some(reported) = reported else {
        let regions_unavailable = figures.cluster_id.as_ref().map(|_| cluster.spec.regions);
        let unreachable = |node: &NodeFigures| NodeFigures {
            state: "Unreachable".into(),
            leaders: 0,
            coordinator: false,
            ..node.clone()
        };
        let nodes = figures.nodes.iter().map(unreachable).collect();
        return ClusterFigures {
            regions_unavailable,
            regions_under_replicated: None,
            nodes,
            ..figures
        };
    };
    let node = |node: proto::NodeFigures| NodeFigures {
        name: format!("{name}-{}", node.ordinal),
        state: format!("{:?}", node.state()),
        regions: node.regions.cast_signed(),
        leaders: node.leaders.cast_signed(),
        coordinator: node.is_coordinator,
        version: node.version,
        problem: node.problem.map(|problem| problem.message),
        last_scrub: whole_seconds(node.last_scrub_nanos),
    };
    ClusterFigures {
        cluster_id: Some(reported.id),
        version: Some(reported.version),
        // The reported size omits unavailable regions, so the last complete value is kept instead.
        used_bytes: reported
            .used_bytes
            .try_into()
            .ok()
            .filter(|_| reported.regions_unavailable == 0)
            .or(figures.used_bytes),
        replication_factor: Some(reported.replication_factor.cast_signed()),
        regions_unavailable: Some(reported.regions_unavailable.cast_signed()),
        regions_under_replicated: Some(reported.regions_under_replicated.cast_signed()),
        regions_moving: Some(reported.regions_moving.cast_signed()),
        regions_sharing_a_zone: Some(reported.regions_sharing_a_zone.cast_signed()),
        last_backup: reported.last_backup.map(Into::into),
        nodes: reported.nodes.into_iter().map(node).collect(),
        ..figures
    }
}
