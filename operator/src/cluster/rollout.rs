//! Decides how a cluster's outdated pods are replaced. Nothing here does I/O.
//!
//! Normally the StatefulSet's rolling update replaces them one at a time, from the highest ordinal
//! down. The operator switches the StatefulSet to `OnDelete` and takes over in two cases.
//!
//! **A pod is down.** A rolling update waits only for the pods that it has already replaced. If a
//! lower pod is not ready, the update would stop a second node, and the cluster could lose its
//! majority. So the unready pod is replaced first, since the update may be what repairs it. The
//! operator deletes it even where the StatefulSet should, which early Kubernetes 1.35 never does
//! (kubernetes/kubernetes#137409).
//!
//! **The upgrade from 0.1.0.** A newer node cannot talk to 0.1.0 nodes, so the first pod to be
//! replaced never becomes ready, and the rolling update stalls. That pod serves as a canary: once
//! it answers with a newer version, the new image has been pulled, has started and has migrated
//! real data. Only then are all the other pods deleted together. If the image is broken, the canary
//! never answers, and the remaining 0.1.0 nodes keep serving if they are a majority.
//!
//! The decision uses the versions that nodes report, because an image tag can be anything. It
//! depends on no memory of earlier reconciles, so the operator can restart at any point. It deletes
//! only outdated pods, so it replaces a pod at most once for each change of the template.

use super::version::PeerProtocol;
use crate::status::problem::{Problem, Reason};

/// What the decision needs to know about a pod. The default stands for a pod that does not exist.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct PodState {
    pub(super) is_ready: bool,
    /// The pod was created from another template than the StatefulSet's current one.
    pub(super) is_outdated: bool,
    pub(super) is_terminating: bool,
    /// `None` if the node was not asked, or did not report a version.
    pub(super) protocol: Option<PeerProtocol>,
}

impl PodState {
    /// Whether the pod is outdated, and its replacement has not begun.
    pub(super) fn awaits_update(&self) -> bool {
        self.is_outdated && !self.is_terminating
    }
}

/// How outdated pods are replaced at the moment.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Rollout {
    /// The StatefulSet's rolling update is in charge.
    Rolling,
    /// The operator replaces the outdated pods that are not ready, and the others wait.
    UnreadyFirst,
    /// No more 0.1.0 pods are replaced until a pod with the new template has answered.
    AwaitCanary,
    /// The operator replaces all outdated pods at once.
    AllAtOnce,
}

impl Rollout {
    /// `pods` are in order of ordinal. `is_updating` says whether the StatefulSet has an update
    /// under way.
    pub(super) fn decide(pods: &[PodState], is_updating: bool) -> Self {
        let has_legacy_nodes = pods
            .iter()
            .any(|pod| pod.awaits_update() && pod.protocol == Some(PeerProtocol::Legacy));
        let has_canary = pods.iter().any(|pod| !pod.awaits_update());
        let canary_protocols: Vec<_> =
            pods.iter().filter(|pod| !pod.is_outdated).filter_map(|pod| pod.protocol).collect();

        if has_legacy_nodes && canary_protocols.contains(&PeerProtocol::Current) {
            Self::AllAtOnce
        } else if is_safe_to_roll(pods, is_updating) {
            Self::Rolling
        } else if has_legacy_nodes && has_canary && canary_protocols.is_empty() {
            // With the canary down, a brief fault of one more node makes all the others unready.
            // Replacing them then would move the whole cluster to an image that has never started.
            Self::AwaitCanary
        } else {
            Self::UnreadyFirst
        }
    }

    /// The `updateStrategy.type` that the StatefulSet must have.
    pub(super) fn update_strategy(self) -> &'static str {
        if self == Self::Rolling { "RollingUpdate" } else { "OnDelete" }
    }

    /// Whether the operator should delete `pod` now.
    pub(super) fn deletes(self, pod: &PodState) -> bool {
        match self {
            Self::Rolling | Self::AwaitCanary => false,
            Self::UnreadyFirst => pod.awaits_update() && !pod.is_ready,
            Self::AllAtOnce => pod.awaits_update(),
        }
    }

    /// Returns the problem to show in the status, given the cluster's other `problem`.
    ///
    /// A full restart loses the majority on purpose, so it is shown as `RestartingAllNodes`. That
    /// lasts until every pod is ready, or until a problem appears that the user has to fix.
    /// `last_reason` is the reason in the current status.
    pub(super) fn explain(
        self,
        problem: Option<Problem>,
        last_reason: Option<&str>,
        is_rolled_out: bool,
    ) -> Option<Problem> {
        let is_still_restarting = last_reason == Some(&Reason::RestartingAllNodes.name())
            && !is_rolled_out
            && !problem.as_ref().is_some_and(|problem| problem.reason.is_stalled());
        if self != Self::AllAtOnce && !is_still_restarting {
            return problem;
        }
        let restart = Reason::RestartingAllNodes.because(
            "restarting all nodes at once, because 0.1.0 nodes cannot talk to newer ones; clients wait until a majority is back",
        );
        Some(problem.iter().fold(restart, Problem::and))
    }
}

/// Whether every outdated pod is ready, as is every pod below the one that a rolling update would stop next.
///
/// If no update is under way, one could start at any moment, and would begin with the highest pod.
fn is_safe_to_roll(pods: &[PodState], is_updating: bool) -> bool {
    let next = pods.iter().rposition(|pod| pod.is_outdated || !is_updating);
    pods[..next.unwrap_or(0)].iter().all(|pod| pod.is_ready)
        && pods.iter().all(|pod| pod.is_ready || !pod.awaits_update())
}

#[cfg(test)]
mod tests {
    use super::{Rollout::*, *};

    /// Parses one word for each pod. `o` is an outdated pod and `n` a new one, in capitals if it is
    /// ready. `1` or `2` follows if it answers as 0.1.0 or 0.2.0, and `x` if it is terminating.
    /// `-` is a pod that does not exist.
    fn parse(pods: &str) -> Vec<PodState> {
        let state = |word: &str| PodState {
            is_ready: word.contains(['O', 'N']),
            is_outdated: word.contains(['o', 'O']),
            is_terminating: word.contains('x'),
            protocol: word
                .matches(char::is_numeric)
                .find_map(|minor| PeerProtocol::of(&format!("0.{minor}.0"))),
        };
        pods.split(' ').map(state).collect()
    }

    /// Checks the decision during an update, and the ordinals of the pods that it deletes.
    #[track_caller]
    fn check(pods: &str, expected: Rollout, expected_deletions: &[usize]) {
        let states = parse(pods);
        let rollout = Rollout::decide(&states, true);
        let deletions: Vec<_> =
            (0..states.len()).filter(|ordinal| rollout.deletes(&states[*ordinal])).collect();
        assert_eq!((rollout, &deletions[..]), (expected, expected_deletions), "{pods}");
    }

    #[test]
    fn an_unready_old_pod_is_replaced_first_and_never_left_to_the_stateful_set() {
        for pods in ["O O O", "O O n", "O O ox", "O n N", "n N N"] {
            check(pods, Rolling, &[]);
        }
        check("O O o", UnreadyFirst, &[2]);
        check("O o N", UnreadyFirst, &[1]);
        check("o", UnreadyFirst, &[0]);
        check("o O O", UnreadyFirst, &[0]);
        check("n O O", UnreadyFirst, &[]);
        check("O n O", UnreadyFirst, &[]);
        check("o o o", UnreadyFirst, &[0, 1, 2]);
        assert_eq!(Rollout::decide(&parse("N N n"), false), Rolling);
        assert_eq!(Rollout::decide(&parse("n N N"), false), UnreadyFirst);
        assert_eq!(Rollout::decide(&[], false), Rolling);
    }

    #[test]
    fn legacy_nodes_restart_together_once_a_newer_one_answers() {
        check("O1 O1 O1", Rolling, &[]);
        check("O1 O1 n2", AllAtOnce, &[0, 1]);
        check("n2 O1 O1", AllAtOnce, &[1, 2]);
        check("o1 n2", AllAtOnce, &[0]);
        check("O1 o O1 O1 n2", AllAtOnce, &[0, 1, 2, 3]);
    }

    #[test]
    fn an_interrupted_restart_is_finished_and_not_repeated() {
        check("o1x O1 n2", AllAtOnce, &[1]);
        check("- o1 n2", AllAtOnce, &[1]);
        check("N2 N2 o1 o1 N2", AllAtOnce, &[2, 3]);
        check("o1x o1x n2", UnreadyFirst, &[]);
        check("n n n2", Rolling, &[]);
    }

    #[test]
    fn an_image_that_has_never_started_costs_a_legacy_cluster_one_pod() {
        check("O1 O1 n", Rolling, &[]);
        for pods in ["o1 n", "n O1 O1", "o O1 n", "o o1 n", "o1 o1 -", "o1 o1 o1x"] {
            check(pods, AwaitCanary, &[]);
        }
        check("o O1 O1", UnreadyFirst, &[0]);
    }

    #[test]
    fn a_single_node_is_left_to_the_stateful_set() {
        for pods in ["O1", "o1x", "-", "n", "n2", "N2"] {
            check(pods, Rolling, &[]);
        }
    }

    #[test]
    fn an_update_that_keeps_the_protocol_rolls() {
        for pods in ["O1 O1 n1", "O1 O1 N1", "O1 n1 N1", "O2 O2 n2", "O2 N2 N2"] {
            check(pods, Rolling, &[]);
        }
        check("o1 O1 N1", UnreadyFirst, &[0]);
    }

    #[test]
    fn going_back_to_the_old_image_restarts_no_legacy_node() {
        check("N1 N1 o2", UnreadyFirst, &[2]);
        check("O1 O1 o2", UnreadyFirst, &[2]);
    }

    #[test]
    fn the_status_shows_a_full_restart_until_it_is_over_or_needs_the_user() {
        let shown = |rollout: Rollout, other: Reason, last_reason, is_rolled_out| {
            rollout.explain(Some(other.because("why")), Some(last_reason), is_rolled_out).unwrap()
        };
        let restarting = "RestartingAllNodes";
        let at_start = shown(AllAtOnce, Reason::WaitingForNodes, "WaitingForNodes", false);
        assert_eq!(at_start.reason, Reason::RestartingAllNodes);
        assert!(at_start.to_string().ends_with("; why"));
        assert_eq!(
            shown(Rolling, Reason::QuorumLost, restarting, false).reason,
            Reason::RestartingAllNodes
        );
        assert_eq!(shown(Rolling, Reason::Damaged, restarting, false).reason, Reason::Damaged);
        assert_eq!(
            shown(Rolling, Reason::QuorumLost, "Reconciled", false).reason,
            Reason::QuorumLost
        );
        assert!(Rolling.explain(None, Some(restarting), true).is_none());
    }
}
