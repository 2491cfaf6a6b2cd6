//! Keeps a rolling update from stopping a second node.
//!
//! A StatefulSet replaces its pods from the highest down, and waits only for those that it has
//! replaced. So while a lower one is not ready, its own updating is switched off, and that pod is
//! replaced first: the update may be the very thing that repairs it.

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};

use crate::names;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Rollout {
    Free,
    Held,
}

#[derive(Clone, Copy)]
struct PodState {
    is_ready: bool,
    is_outdated: bool,
}

pub(super) async fn guard(set: &StatefulSet, client: &Client) -> kube::Result<Rollout> {
    let (count, status) = (
        set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0),
        set.status.clone().unwrap_or_default(),
    );
    if status.ready_replicas == Some(count) {
        return Ok(Rollout::Free);
    }
    let api = Api::<Pod>::namespaced(client.clone(), &set.namespace().unwrap_or_default());
    let pods =
        api.list(&ListParams::default().labels(&names::selector(&set.name_any()))).await?.items;
    let pods: Vec<_> = (0..count)
        .map(|ordinal| {
            pods.iter().find(|it| it.name_any() == format!("{}-{ordinal}", set.name_any()))
        })
        .collect();
    let state = |pod: Option<&Pod>| PodState {
        is_ready: pod.is_some_and(is_ready),
        is_outdated: pod.is_some_and(|it| {
            it.labels().get("controller-revision-hash") != status.update_revision.as_ref()
        }),
    };
    let states: Vec<_> = pods.iter().map(|pod| state(*pod)).collect();
    let rollout = decide(&states, status.current_revision != status.update_revision);

    if rollout == Rollout::Held && status.observed_generation == set.metadata.generation {
        let stuck = pods.iter().zip(&states).filter(|(_, it)| it.is_outdated && !it.is_ready);
        for pod in
            stuck.filter_map(|(pod, _)| *pod).filter(|it| it.metadata.deletion_timestamp.is_none())
        {
            let preconditions = Some(Preconditions { uid: pod.uid(), resource_version: None });
            api.delete(&pod.name_any(), &DeleteParams { preconditions, ..DeleteParams::default() })
                .await?;
        }
    }
    Ok(rollout)
}

/// With no update under way, one could start at any moment, and would begin with the highest pod.
fn decide(pods: &[PodState], is_under_way: bool) -> Rollout {
    let next = pods.iter().rposition(|pod| pod.is_outdated || !is_under_way);
    match pods[..next.unwrap_or(0)].iter().all(|pod| pod.is_ready) {
        true => Rollout::Free,
        false => Rollout::Held,
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `o` is an outdated pod and `n` a new one, in capitals if it is ready.
    fn decided(pods: &str, is_under_way: bool) -> Rollout {
        let state =
            |pod: char| PodState { is_ready: pod.is_uppercase(), is_outdated: "oO".contains(pod) };
        decide(&pods.chars().map(state).collect::<Vec<_>>(), is_under_way)
    }

    #[test]
    fn an_update_is_held_only_for_a_pod_that_the_stateful_set_would_not_wait_for() {
        for pods in ["OOo", "OOn", "OoN", "OnN", "nNN", "o"] {
            assert_eq!(decided(pods, true), Rollout::Free, "{pods}");
        }
        for pods in ["oOO", "nOO", "OnO", "ooo"] {
            assert_eq!(decided(pods, true), Rollout::Held, "{pods}");
        }
        assert_eq!([decided("NNn", false), decided("nNN", false)], [Rollout::Free, Rollout::Held]);
    }
}
