//! The I/O around [`Rollout`]: observes a cluster's pods, and deletes those that it picks.

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};
use runnel_certificates::authority::Authority;
use runnel_proto::ClusterFigures;

use super::{
    rollout::{PodState, Rollout},
    stateful_set,
    survey::survey_nodes,
    version::PeerProtocol,
};
use crate::{
    names::{self, ClusterName},
    resource::is_being_deleted,
};

/// The label in which the StatefulSet controller records the revision of a pod's template.
const REVISION_LABEL: &str = "controller-revision-hash";

/// A cluster's pods at one moment. The default stands for a cluster in which no pod needs
/// attention.
#[derive(Default)]
pub(super) struct Pods {
    /// By ordinal, with `None` for a pod that does not exist.
    pods: Vec<Option<Pod>>,
    /// By ordinal.
    states: Vec<PodState>,
    is_updating: bool,
    /// The generation of the StatefulSet against which the pods were judged to be outdated or not.
    observed_generation: Option<i64>,
}

impl Pods {
    /// Lists the pods of `set`. `figures` are the cluster's latest, if any node answers.
    pub(super) async fn observe(
        set: &StatefulSet,
        figures: Option<&ClusterFigures>,
        authority: &Authority,
        client: &Client,
    ) -> kube::Result<Self> {
        let count = stateful_set::replicas(set);
        let status = set.status.clone().unwrap_or_default();
        let is_updating = status.current_revision != status.update_revision;
        if status.ready_replicas == Some(count) && !is_updating {
            return Ok(Self::default());
        }

        // The StatefulSet has the name of its cluster.
        let cluster = ClusterName::of(set);
        let api = Api::<Pod>::namespaced(client.clone(), &cluster.namespace);
        let listed =
            api.list(&ListParams::default().labels(&names::selector(&cluster.name))).await?;
        let find = |ordinal| {
            let name = format!("{}-{ordinal}", cluster.name);
            listed.iter().find(|pod| pod.name_any() == name).cloned()
        };
        let pods: Vec<_> = (0..count).map(find).collect();
        let state = |pod: &Pod| PodState {
            is_ready: is_ready(pod),
            is_outdated: pod.labels().get(REVISION_LABEL) != status.update_revision.as_ref(),
            is_terminating: is_being_deleted(pod),
            protocol: None,
        };
        let mut states: Vec<_> =
            pods.iter().map(|pod| pod.as_ref().map(state).unwrap_or_default()).collect();

        // Each node is asked directly, because it cannot report the version of a peer with another
        // protocol. That takes seconds when a node is down, so ordinary updates skip it.
        if may_have_legacy_nodes(&states, figures) {
            let answers = survey_nodes(&cluster, count, authority).await;
            for (state, answer) in states.iter_mut().zip(answers) {
                state.protocol = answer.version().and_then(PeerProtocol::of);
            }
        }
        Ok(Self { pods, states, is_updating, observed_generation: status.observed_generation })
    }

    pub(super) fn rollout(&self) -> Rollout {
        Rollout::decide(&self.states, self.is_updating)
    }

    /// Deletes the pods that `rollout` replaces. `applied` is the StatefulSet after this
    /// reconcile's apply.
    ///
    /// Nothing is deleted until the StatefulSet controller has observed that spec, and its status
    /// update then triggers the next reconcile. Until then the template may differ from the one
    /// that the pods were judged against, and the strategy may still be `RollingUpdate`, under
    /// which a deleted pod can be recreated from its old template.
    pub(super) async fn delete_for(
        &self,
        rollout: Rollout,
        applied: &StatefulSet,
        client: &Client,
    ) -> kube::Result<()> {
        if self.observed_generation != applied.metadata.generation {
            return Ok(());
        }
        let api = Api::<Pod>::namespaced(client.clone(), &applied.namespace().unwrap_or_default());
        let replaced =
            self.pods.iter().zip(&self.states).filter(|(_, state)| rollout.deletes(state));
        for pod in replaced.filter_map(|(pod, _)| pod.as_ref()) {
            tracing::info!(pod = pod.name_any(), ?rollout, "deleting an outdated pod");
            // The uid keeps this from deleting a replacement that has the same name.
            let preconditions = Some(Preconditions { uid: pod.uid(), resource_version: None });
            api.delete(&pod.name_any(), &DeleteParams { preconditions, ..DeleteParams::default() })
                .await?;
        }
        Ok(())
    }
}

/// Whether some pod is still to be replaced, and `figures` do not show that it runs 0.2.0 or later.
fn may_have_legacy_nodes(states: &[PodState], figures: Option<&ClusterFigures>) -> bool {
    let reported_protocol = |ordinal: u32| {
        let node = figures?.nodes.iter().find(|node| node.ordinal == ordinal)?;
        PeerProtocol::of(node.version.as_ref()?)
    };
    (0..).zip(states).any(|(ordinal, state)| {
        state.awaits_update() && reported_protocol(ordinal) != Some(PeerProtocol::Current)
    })
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    !is_being_deleted(pod)
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

#[cfg(test)]
mod tests {
    use runnel_proto::NodeFigures;

    use super::*;

    #[test]
    fn nodes_are_surveyed_unless_every_outdated_one_is_known_to_be_recent() {
        let outdated = PodState { is_outdated: true, ..PodState::default() };
        let states = [outdated, outdated, PodState::default()];
        let is_surveyed = |versions: [Option<&str>; 3]| {
            let node = |(ordinal, version): (u32, Option<&str>)| NodeFigures {
                ordinal,
                version: version.map(Into::into),
                ..NodeFigures::default()
            };
            let nodes = (0..).zip(versions).map(node).collect();
            may_have_legacy_nodes(
                &states,
                Some(&ClusterFigures { nodes, ..ClusterFigures::default() }),
            )
        };
        assert!(is_surveyed([Some("0.1.0"), Some("0.1.0"), None]));
        assert!(is_surveyed([None, Some("0.2.0"), Some("0.2.0")]));
        assert!(!is_surveyed([Some("0.2.0"), Some("0.2.0"), None]));
        assert!(may_have_legacy_nodes(&states, None));
        assert!(!may_have_legacy_nodes(&[PodState::default(); 3], None));
    }
}
