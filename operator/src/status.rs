//! Conditions, and the one place that writes status.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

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
use parking_lot::Mutex;
use runnel_crds::{API_VERSION, Reported, Status};
use runnel_proto as proto;
use serde_json::json;

use crate::controller::{Error, FIELD_MANAGER, Guarded, RETRY};

/// Figures that keep changing are written no more often than this. Conditions go at once.
const FIGURES_INTERVAL: Duration = Duration::from_secs(5);
const MESSAGE_BYTES: usize = 4_096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    WaitingForCluster,
    WaitingForNodes,
    WaitingForRestore,
    WaitingForSecret,
    WaitingForStream,
    WaitingForTopic,
    InUse,
    InvalidSpec,
    NameConflict,
    NamespaceNotAllowed,
    IncompatibleChange,
    DiskFull,
    Damaged,
    QuorumLost,
}

/// Why a resource is not ready.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Problem {
    reason: Reason,
    message: String,
}

impl Reason {
    pub(crate) fn because(self, message: impl Into<String>) -> Problem {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        Problem { reason: self, message }
    }

    /// Whether someone has to change something, as against wait.
    fn is_stalled(self) -> bool {
        matches!(
            self,
            Self::InvalidSpec
                | Self::NameConflict
                | Self::NamespaceNotAllowed
                | Self::IncompatibleChange
                | Self::DiskFull
                | Self::Damaged
        )
    }
}

impl Problem {
    pub(crate) fn and(self, other: &Self) -> Self {
        self.reason.because(format!("{}; {}", self.message, other.message))
    }
}

impl From<proto::Problem> for Problem {
    fn from(problem: proto::Problem) -> Self {
        Reason::from(problem.reason()).because(problem.message)
    }
}

impl From<proto::Reason> for Reason {
    fn from(given: proto::Reason) -> Self {
        match given {
            proto::Reason::Invalid => Self::InvalidSpec,
            proto::Reason::NameConflict => Self::NameConflict,
            proto::Reason::IncompatibleChange => Self::IncompatibleChange,
            proto::Reason::InUse => Self::InUse,
            proto::Reason::WaitingForStream => Self::WaitingForStream,
            proto::Reason::WaitingForTopic => Self::WaitingForTopic,
            proto::Reason::WaitingForSecret => Self::WaitingForSecret,
            proto::Reason::DiskFull => Self::DiskFull,
            proto::Reason::Damaged => Self::Damaged,
            proto::Reason::QuorumLost => Self::QuorumLost,
            proto::Reason::WaitingForNodes => Self::WaitingForNodes,
            _ => Self::WaitingForCluster,
        }
    }
}

pub(crate) struct StatusWriter {
    client: Client,
    /// By uid, and only for as long as it holds the next write back.
    written: Mutex<HashMap<Option<String>, Instant>>,
}

impl StatusWriter {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, written: Mutex::default() }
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
            && let Some(wait) = self.hold_back(meta)
        {
            return Ok(Action::requeue(wait));
        }
        self.patch::<K>(meta, &status).await?;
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

    fn hold_back(&self, meta: &ObjectMeta) -> Option<Duration> {
        FIGURES_INTERVAL.checked_sub(self.written.lock().get(&meta.uid)?.elapsed())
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

        let mut written = self.written.lock();
        written.retain(|_, at| at.elapsed() < FIGURES_INTERVAL);
        written.insert(meta.uid.clone(), Instant::now());
        Ok(())
    }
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
            reason: problem
                .map_or_else(|| "Reconciled".into(), |problem| format!("{:?}", problem.reason)),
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
