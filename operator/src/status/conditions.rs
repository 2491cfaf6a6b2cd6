//! Builds a status. Exactly one of its conditions `Ready`, `Reconciling` and `Stalled` is true.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time},
    jiff::Timestamp,
};
use runnel_crds::Status;

use super::problem::Problem;

/// The `reason` that all three conditions carry.
pub(super) fn reason_name(problem: Option<&Problem>) -> String {
    problem.map_or_else(|| "Reconciled".into(), |problem| problem.reason.name())
}

/// A condition keeps its `lastTransitionTime` from `old` unless its truth changes.
pub(super) fn build_status<F>(
    meta: &ObjectMeta,
    problem: Option<&Problem>,
    figures: Option<F>,
    old: &[Condition],
    now: Timestamp,
) -> Status<F> {
    let condition = |type_: &str, is_true: bool| {
        let status = if is_true { "True" } else { "False" };
        let unchanged = old.iter().find(|old| old.type_ == type_ && old.status == status);
        let is_explained = is_true || type_ == "Ready";
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason_name(problem),
            message: problem
                .filter(|_| is_explained)
                .map(|problem| problem.message.clone())
                .unwrap_or_default(),
            observed_generation: meta.generation,
            last_transition_time: unchanged
                .map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    let is_stalled = problem.map(|problem| problem.reason.is_stalled());
    let conditions = vec![
        condition("Ready", is_stalled.is_none()),
        condition("Reconciling", is_stalled == Some(false)),
        condition("Stalled", is_stalled == Some(true)),
    ];
    Status { observed_generation: meta.generation.unwrap_or_default(), conditions, figures }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::problem::Reason;

    fn conditions(reason: Option<Reason>, old: &[Condition], second: i64) -> Vec<Condition> {
        let problem = reason.map(|reason| reason.because("why"));
        let now = Timestamp::from_second(second).unwrap();
        build_status::<()>(&ObjectMeta::default(), problem.as_ref(), None, old, now).conditions
    }

    #[test]
    fn exactly_one_condition_holds() {
        for (reason, expected) in [
            (None, "Ready"),
            (Some(Reason::WaitingForTopic), "Reconciling"),
            (Some(Reason::InvalidSpec), "Stalled"),
        ] {
            let holding = conditions(reason, &[], 0)
                .into_iter()
                .filter(|condition| condition.status == "True");
            assert_eq!(holding.map(|condition| condition.type_).collect::<Vec<_>>(), [expected]);
        }
    }

    #[test]
    fn a_transition_time_moves_only_with_its_status() {
        let waiting = conditions(Some(Reason::WaitingForTopic), &[], 1);
        assert_eq!(conditions(Some(Reason::WaitingForTopic), &waiting, 2), waiting);
        let seconds = conditions(None, &waiting, 3)
            .into_iter()
            .map(|condition| condition.last_transition_time.0.as_second());
        assert_eq!(seconds.collect::<Vec<_>>(), [3, 3, 1]);
    }
}
