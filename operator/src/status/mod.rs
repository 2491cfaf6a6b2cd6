//! Conditions, and the one place that writes status.

mod pace;
mod problem;

use std::{sync::Arc, time::Instant};

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    core::error_boundary::InvalidObject,
    runtime::controller::Action,
};
use pace::Pace;
use parking_lot::Mutex;
pub(crate) use problem::{Problem, Reason};
use runnel_crds::{API_VERSION, Reported, Status};

use serde_json::json;

use crate::{
    controller::{Error, Guarded, RETRY},
    events,
    metrics::Metrics,
    names::FIELD_MANAGER,
};

pub(crate) struct StatusWriter {
    client: Client,
    metrics: Arc<Metrics>,
    pace: Mutex<Pace>,
}

impl StatusWriter {
    pub(crate) fn new(client: Client, metrics: Arc<Metrics>) -> Self {
        Self { client, metrics, pace: Mutex::default() }
    }

    /// Writes the status if it has changed, and says when to reconcile again.
    pub(crate) async fn write<K: Reported>(
        &self,
        resource: &K,
        problem: Option<Problem>,
        figures: Option<K::Figures>,
    ) -> Result<Action, Error> {
        self.write_and_then(resource, problem, figures, async {}).await
    }

    /// `once_written` is left out unless the status is written now.
    pub(crate) async fn write_and_then<K: Reported>(
        &self,
        resource: &K,
        problem: Option<Problem>,
        figures: Option<K::Figures>,
        once_written: impl Future<Output = ()>,
    ) -> Result<Action, Error> {
        let (meta, old) = (resource.meta(), resource.status());
        let old_conditions = old.map_or(&[][..], |old| &old.conditions);
        let status = status(meta, problem.as_ref(), figures, old_conditions, Timestamp::now());
        let next = if problem.is_some() { Action::requeue(RETRY) } else { Action::await_change() };
        if old == Some(&status) {
            return Ok(next);
        }
        if status.conditions == old_conditions
            && let Some(wait) = self.pace.lock().hold_back(uid(meta), Instant::now())
        {
            return Ok(Action::requeue(wait));
        }
        self.patch::<K>(meta, &status).await?;
        self.tell_of_change(resource, problem).await;
        once_written.await;
        Ok(next)
    }

    /// For an object that passed the schema, but that this version cannot read.
    pub(crate) async fn write_unreadable<K: Reported>(
        &self,
        object: &InvalidObject,
    ) -> Result<Action, Error> {
        let problem = Reason::InvalidSpec.because(&object.error);
        // The old conditions cannot be read either. A fixed time keeps the write from repeating.
        let since =
            object.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
        let status = status(&object.metadata, Some(&problem), None, &[], since);
        self.patch::<K>(&object.metadata, &status).await.map(|()| Action::await_change())
    }

    async fn tell_of_change<K: Reported>(&self, resource: &K, problem: Option<Problem>) {
        let (old, new) = (readiness(resource), reason(problem.as_ref()));
        let generation = resource.meta().generation;
        match (old, problem) {
            (Some(old), _) if old.reason == new && old.observed_generation == generation => {}
            (_, Some(problem)) if Reason::is_news(&new) => {
                events::warn(&self.client, resource, &new, "Reconcile", problem.message).await
            }
            // A cluster that is away hides the problem, and does not end it.
            (_, Some(Problem { reason: Reason::WaitingForCluster, .. })) => {}
            (Some(old), _) if Reason::is_news(&old.reason) => {
                events::tell_of_recovery(&self.client, resource, &old.reason).await
            }
            _ => {}
        }
    }

    async fn patch<K: Reported>(
        &self,
        meta: &ObjectMeta,
        status: &Status<K::Figures>,
    ) -> Result<(), Error> {
        let (namespace, name) = (meta.namespace.as_deref(), meta.name.as_deref());
        let api = Api::<Guarded<K>>::namespaced(self.client.clone(), namespace.unwrap_or_default());
        let patch = Patch::Apply(
            json!({ "apiVersion": API_VERSION, "kind": K::kind(&()), "status": status }),
        );
        api.patch_status(
            name.unwrap_or_default(),
            &PatchParams::apply(FIELD_MANAGER).force(),
            &patch,
        )
        .await?;

        self.pace.lock().note_write(uid(meta), Instant::now());
        self.metrics.status_writes.with_label_values(&[K::kind(&())]).inc();
        Ok(())
    }
}

/// The resource's `Ready` condition.
pub(crate) fn readiness(resource: &impl Reported) -> Option<&Condition> {
    resource.status()?.conditions.iter().find(|condition| condition.type_ == "Ready")
}

fn uid(meta: &ObjectMeta) -> &str {
    meta.uid.as_deref().unwrap_or_default()
}

fn reason(problem: Option<&Problem>) -> String {
    problem.map_or_else(|| "Reconciled".into(), |problem| format!("{:?}", problem.reason))
}

fn status<F>(
    meta: &ObjectMeta,
    problem: Option<&Problem>,
    figures: Option<F>,
    old: &[Condition],
    now: Timestamp,
) -> Status<F> {
    let condition = |type_: &str, holds: bool| {
        let status = if holds { "True" } else { "False" };
        let unchanged = old.iter().find(|old| old.type_ == type_ && old.status == status);
        let is_explained = holds || type_ == "Ready";
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason(problem),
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

    fn conditions(reason: Option<Reason>, old: &[Condition], second: i64) -> Vec<Condition> {
        let (problem, now) =
            (reason.map(|it| it.because("why")), Timestamp::from_second(second).unwrap());
        status::<()>(&ObjectMeta::default(), problem.as_ref(), None, old, now).conditions
    }

    #[test]
    fn exactly_one_condition_holds() {
        for (reason, expected) in [
            (None, "Ready"),
            (Some(Reason::WaitingForTopic), "Reconciling"),
            (Some(Reason::InvalidSpec), "Stalled"),
        ] {
            let holding = conditions(reason, &[], 0).into_iter().filter(|it| it.status == "True");
            assert_eq!(holding.map(|it| it.type_).collect::<Vec<_>>(), [expected]);
        }
    }

    #[test]
    fn a_transition_time_moves_only_with_its_status() {
        let waiting = conditions(Some(Reason::WaitingForTopic), &[], 1);
        assert_eq!(conditions(Some(Reason::WaitingForTopic), &waiting, 2), waiting);
        let seconds = conditions(None, &waiting, 3)
            .into_iter()
            .map(|it| it.last_transition_time.0.as_second());
        assert_eq!(seconds.collect::<Vec<_>>(), [3, 3, 1]);
    }
}
