//! Founds a cluster, tells it its size, and learns how many pods it needs.
//!
//! A pod never founds a cluster by itself, because it cannot tell a new cluster from one whose
//! other nodes are unreachable. The operator has node 0 do so, and only when every pod has said
//! that it is empty. The StatefulSet shrinks only to the size that the cluster says it needs, so a
//! node is never stopped before it has been drained.

use std::collections::BTreeMap;

use runnel_certificates::authority::Authority;
use runnel_crds::StorageCluster;
use runnel_model::time::parse_duration;
use runnel_proto::{
    self as proto, ClusterFigures, FoundRequest, ScaleRequest, ScaleResponse,
    cluster_client::ClusterClient,
};
use tokio::time::timeout;
use tonic::transport::Channel;

use super::{
    backup,
    survey::{Answer, CALL_TIMEOUT, survey_nodes},
    zones,
};
use crate::{
    context::Context,
    error::Failure,
    events,
    names::ClusterName,
    status::problem::{Problem, Reason},
};

/// What the nodes answered.
pub(super) struct Membership {
    /// The number of pods that the StatefulSet should have.
    pub(super) replicas: i32,
    /// `None` if no member of the cluster answered.
    pub(super) figures: Option<ClusterFigures>,
    /// What keeps the spec from taking effect.
    blocker: Option<Problem>,
}

impl Membership {
    /// The most serious problem. A lost quorum comes first, since it causes any other.
    pub(super) fn problem(&self) -> Option<Problem> {
        let reported = self.figures.as_ref().and_then(|figures| figures.problem.clone());
        match reported {
            Some(lost) if lost.reason() == proto::Reason::QuorumLost => {
                Some(self.blocker.iter().fold(lost.into(), Problem::and))
            }
            reported => self.blocker.clone().or(reported.map(Problem::from)),
        }
    }
}

/// Founds or scales the cluster as its spec asks. `current_replicas` is the StatefulSet's present
/// size.
pub(super) async fn reconcile(
    cluster: &StorageCluster,
    current_replicas: i32,
    authority: &Authority,
    context: &Context,
) -> Result<Membership, Failure> {
    let name = ClusterName::of(cluster);
    let wanted = cluster.spec.replicas;
    let (channel, figures) = match context.connections.get(&name) {
        Some(connection) => (connection.channel, connection.figures),
        // The Service routes only to ready pods, and without a majority none is ready. So each pod
        // is asked directly.
        None => {
            let answers = survey_nodes(&name, current_replicas, authority).await;
            match best_member(&answers) {
                Some(member) => member,
                None => return found_if_empty(cluster, &answers, context).await,
            }
        }
    };
    let zones = zones::of_pods(&name, &context.client).await?;
    let needed = |count: u32| wanted.max(count.try_into().unwrap_or(current_replicas));
    let (replicas, blocker) = match scale(cluster, channel, &figures, zones).await {
        Some(answer) => (needed(answer.nodes_needed), answer.refusal.map(Problem::from)),
        None => {
            let blocker = (wanted < current_replicas).then(|| {
                Reason::WaitingForNodes.because(format!("cannot scale down to {wanted} nodes until the cluster has a majority that can drain the others"))
            });
            (needed(figures.nodes_needed).max(current_replicas), blocker)
        }
    };
    Ok(Membership { replicas, figures: Some(figures), blocker })
}

/// Sends the spec's size to the cluster. Returns `None` if the catalog has no leader, or the call
/// fails.
async fn scale(
    cluster: &StorageCluster,
    channel: Channel,
    figures: &ClusterFigures,
    zones: BTreeMap<u32, String>,
) -> Option<ScaleResponse> {
    if !figures.nodes.iter().any(|node| node.is_coordinator) {
        return None;
    }
    let Ok(replace_after) = parse_duration(&cluster.spec.replace_after) else {
        let message = "replaceAfter must be a duration like 10m or 1h30m".into();
        let refusal = Some(proto::Problem { reason: proto::Reason::Invalid.into(), message });
        return Some(ScaleResponse { refusal, nodes_needed: figures.nodes_needed });
    };
    let request = ScaleRequest {
        replace_after_ms: Some(replace_after.as_millis() as u64),
        replicas: cluster.spec.replicas.cast_unsigned(),
        replication_factor: cluster.spec.replication_factor.map(i32::cast_unsigned),
        zones,
    };
    let response = timeout(CALL_TIMEOUT, ClusterClient::new(channel).scale(request)).await.ok()?;
    Some(response.ok()?.into_inner())
}

/// Picks the member that sees the fewest unavailable regions.
fn best_member(answers: &[Answer]) -> Option<(Channel, ClusterFigures)> {
    let members = answers.iter().filter_map(|answer| match answer {
        Answer::Member(channel, figures) => Some((channel.clone(), figures.clone())),
        Answer::Silent | Answer::Empty(..) => None,
    });
    members.min_by_key(|(_, figures)| figures.regions_unavailable)
}

/// Founds the cluster if every pod has said that it is empty. A silent pod blocks this, since it
/// may hold the data.
async fn found_if_empty(
    cluster: &StorageCluster,
    answers: &[Answer],
    context: &Context,
) -> Result<Membership, Failure> {
    let name = ClusterName::of(cluster).name;
    let spec = &cluster.spec;
    let earlier_id =
        cluster.status.as_ref().and_then(|status| status.figures.as_ref()?.cluster_id.as_deref());
    let silent = answers.iter().position(|answer| matches!(answer, Answer::Silent));
    let blocker = match (silent, answers.first()) {
        (None, Some(Answer::Empty(..))) if let Some(from) = &spec.restore_from => {
            Reason::WaitingForRestore.because(backup::restore(cluster, from, context).await?)
        }
        (None, Some(Answer::Empty(..))) if spec.await_restore => {
            let command = format!("kubectl exec -i {name}-0 -- runnel restore - < BACKUP");
            Reason::WaitingForRestore
                .because(format!("the nodes are empty; run {command}, or remove awaitRestore"))
        }
        (None, Some(Answer::Empty(first, _))) if answers.len() >= spec.replicas as usize => {
            Reason::WaitingForNodes
                .because(found(cluster, first.clone(), earlier_id, context).await)
        }
        _ => {
            let ordinal = silent.unwrap_or(answers.len());
            Reason::WaitingForNodes.because(format!("waiting for pod {name}-{ordinal} to answer"))
        }
    };
    // Once a cluster has existed, any of its pods may hold data, so none is removed.
    let pods_to_keep = if earlier_id.is_some() { answers.len() as i32 } else { 0 };
    Ok(Membership {
        replicas: spec.replicas.max(pods_to_keep),
        figures: None,
        blocker: Some(blocker),
    })
}

/// Has node 0 found the cluster, and returns a message for the status.
async fn found(
    cluster: &StorageCluster,
    first_node: Channel,
    earlier_id: Option<&str>,
    context: &Context,
) -> String {
    let name = ClusterName::of(cluster);
    let founded = match ClusterClient::new(first_node).found(FoundRequest {}).await {
        Ok(response) => response.into_inner(),
        Err(status) => return format!("cannot found the cluster: {}", status.message()),
    };
    tracing::info!(cluster = %name, id = founded.id, "founded a cluster");
    if let Some(earlier_id) = earlier_id {
        let note = format!(
            "every volume was empty, so the data of cluster {earlier_id} is gone, and a new one was founded"
        );
        tracing::warn!(cluster = %name, note);
        events::warn(&context.client, cluster, "CameBackEmpty", "Found", note).await;
    }
    "the cluster has just been founded".into()
}
