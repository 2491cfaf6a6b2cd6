//! Talking to a cluster's nodes: founding it when all are empty, and telling it its size.

use std::time::Duration;

use futures::future::join_all;
use runnel_crds::StorageCluster;
use runnel_proto::{
    self as proto, ClusterFigures, FoundRequest, ScaleRequest, ScaleResponse, SurveyRequest,
    cluster_client::ClusterClient,
};
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::{
    certificates::Authority,
    controller::Context,
    events,
    links::connect,
    names::ClusterName,
    status::{Problem, Reason},
};

/// A node needs two seconds to give up on a silent peer.
const PATIENCE: Duration = Duration::from_secs(8);

/// What the nodes had to say.
pub(super) struct Findings {
    /// The number of pods that the StatefulSet should have.
    pub(super) pods: i32,
    pub(super) figures: Option<ClusterFigures>,
    /// What keeps the spec from taking effect.
    pub(super) obstacle: Option<Problem>,
}

enum Answer {
    Silent,
    Empty(Channel),
    Member(Channel, ClusterFigures),
}

/// `running` is the number of pods that the StatefulSet has now. Only the cluster's own word lowers it.
pub(super) async fn consult(
    cluster: &StorageCluster,
    running: i32,
    authority: &Authority,
    context: &Context,
) -> Findings {
    let (name, wanted) = (ClusterName::of(cluster), cluster.spec.replicas);
    let (channel, figures) = match context.links.connection(&name) {
        Some(connection) => (connection.channel, connection.figures),
        // The Service leads only to pods that are ready, which none is without a majority.
        None => {
            let answers =
                join_all((0..running).map(|ordinal| survey(&name, ordinal, authority))).await;
            match best_member(&answers) {
                Some(member) => member,
                None => return without_members(cluster, &answers, context).await,
            }
        }
    };
    let needed = |count: u32| wanted.max(count.try_into().unwrap_or(running));
    let (pods, obstacle) = match scale(cluster, channel, &figures).await {
        Some(answer) => (needed(answer.nodes_needed), answer.refusal.map(Problem::from)),
        None => {
            let held = (wanted < running).then(|| {
                Reason::WaitingForNodes.because(format!("cannot scale down to {wanted} nodes until the cluster has a majority that can drain the others"))
            });
            (needed(figures.nodes_needed).max(running), held)
        }
    };
    Findings { pods, figures: Some(figures), obstacle }
}

async fn scale(
    cluster: &StorageCluster,
    channel: Channel,
    figures: &ClusterFigures,
) -> Option<ScaleResponse> {
    if !figures.nodes.iter().any(|node| node.is_coordinator) {
        return None;
    }
    let request = ScaleRequest {
        replicas: cluster.spec.replicas.cast_unsigned(),
        replication_factor: cluster.spec.replication_factor.map(i32::cast_unsigned),
    };
    Some(
        timeout(PATIENCE, ClusterClient::new(channel).scale(request))
            .await
            .ok()?
            .ok()?
            .into_inner(),
    )
}

async fn survey(cluster: &ClusterName, ordinal: i32, authority: &Authority) -> Answer {
    let ask = async {
        let channel = connect(cluster.node_endpoint(ordinal), authority).await?;
        let answer = ClusterClient::new(channel.clone()).survey(SurveyRequest {}).await?;
        anyhow::Ok(match answer.into_inner().cluster {
            Some(figures) => Answer::Member(channel, figures),
            None => Answer::Empty(channel),
        })
    };
    timeout(PATIENCE, ask).await.ok().and_then(Result::ok).unwrap_or(Answer::Silent)
}

/// The one that sees most of the cluster.
fn best_member(answers: &[Answer]) -> Option<(Channel, ClusterFigures)> {
    let members = answers.iter().filter_map(|answer| match answer {
        Answer::Member(channel, figures) => Some((channel.clone(), figures.clone())),
        Answer::Silent | Answer::Empty(_) => None,
    });
    members.min_by_key(|(_, figures)| figures.regions_unavailable)
}

/// Founds the cluster only if every pod has said that it is empty. A silent one may hold the data.
async fn without_members(
    cluster: &StorageCluster,
    answers: &[Answer],
    context: &Context,
) -> Findings {
    let (name, spec) = (ClusterName::of(cluster), &cluster.spec);
    let earlier =
        cluster.status.as_ref().and_then(|status| status.figures.as_ref()?.cluster_id.as_ref());
    let silent = answers.iter().position(|answer| matches!(answer, Answer::Silent));
    let obstacle = match (silent, answers.first()) {
        (None, Some(Answer::Empty(_))) if spec.await_restore => Reason::WaitingForRestore.because(format!(
            "the nodes are empty; run kubectl exec -i {}-0 -- runnel restore - < BACKUP, or remove awaitRestore",
            name.name
        )),
        (None, Some(Answer::Empty(first))) if answers.len() >= spec.replicas as usize => {
            match ClusterClient::new(first.clone()).found(FoundRequest {}).await {
                Ok(founded) => {
                    tracing::info!(cluster = %name, id = founded.into_inner().id, "founded a cluster");
                    if let Some(earlier) = earlier {
                        tell_of_loss(cluster, earlier, context).await;
                    }
Reason::WaitingForNodes.because("the cluster has just been founded")
                }
                Err(status) => Reason::WaitingForNodes.because(format!("cannot found the cluster: {}", status.message())),
            }
        }
        _ => Reason::WaitingForNodes.because(format!("waiting for pod {}-{} to answer", name.name, silent.unwrap_or(answers.len()))),
    };
    let running = if earlier.is_some() { answers.len() as i32 } else { 0 };
    Findings { pods: spec.replicas.max(running), figures: None, obstacle: Some(obstacle) }
}

async fn tell_of_loss(cluster: &StorageCluster, earlier: &str, context: &Context) {
    let note = format!(
        "every volume was empty, so the data of cluster {earlier} is gone, and a new one was founded"
    );
    tracing::warn!(cluster = %ClusterName::of(cluster), note);
    events::warn(&context.client, cluster, "CameBackEmpty", "Found", note).await;
}

impl Findings {
    /// The gravest problem. Lost quorum comes first, since it is the cause of any other.
    pub(super) fn problem(&self) -> Option<Problem> {
        let reported = self.figures.as_ref().and_then(|figures| figures.problem.clone());
        match reported {
            Some(lost) if lost.reason() == proto::Reason::QuorumLost => {
                Some(match &self.obstacle {
                    Some(obstacle) => Problem::from(lost).and(obstacle),
                    None => lost.into(),
                })
            }
            reported => self.obstacle.clone().or(reported.map(Problem::from)),
        }
    }
}
