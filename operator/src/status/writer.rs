//! The only code that writes a status.

use std::{sync::Arc, time::Instant};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    core::error_boundary::InvalidObject,
    runtime::controller::Action,
};
use parking_lot::Mutex;
use runnel_crds::{API_VERSION, RunnelResource, Status};
use serde_json::json;

use super::{
    conditions::{build_status, reason_name},
    problem::{Problem, Reason},
    rate_limiter::RateLimiter,
};
use crate::{
    error::{Error, RETRY_INTERVAL},
    events,
    metrics::Metrics,
    names::FIELD_MANAGER,
    resource::{Guarded, ready_condition},
};

/// Writes statuses, and publishes an Event when a serious problem starts or ends.
pub(crate) struct StatusWriter {
    client: Client,
    metrics: Arc<Metrics>,
    rate_limiter: Mutex<RateLimiter>,
}

impl StatusWriter {
    pub(crate) fn new(client: Client, metrics: Arc<Metrics>) -> Self {
        Self { client, metrics, rate_limiter: Mutex::default() }
    }

    /// Writes the status if it has changed, and returns when to reconcile again. A write that
    /// changes only the figures may be postponed by the rate limiter.
    pub(crate) async fn write<K: RunnelResource>(
        &self,
        resource: &K,
        problem: Option<Problem>,
        figures: Option<K::Figures>,
    ) -> Result<Action, Error> {
        self.write_and_then(resource, problem, figures, async {}).await
    }

    /// Writes `problem`, and keeps the last figures, which are more useful than none.
    pub(crate) async fn write_problem<K: RunnelResource>(
        &self,
        resource: &K,
        problem: Problem,
    ) -> Result<Action, Error> {
        let figures = resource.status().and_then(|status| status.figures.clone());
        self.write(resource, Some(problem), figures).await
    }

    /// Like [`Self::write`], but also runs `once_written` if this call did write the status.
    pub(crate) async fn write_and_then<K: RunnelResource>(
        &self,
        resource: &K,
        problem: Option<Problem>,
        figures: Option<K::Figures>,
        once_written: impl Future<Output = ()>,
    ) -> Result<Action, Error> {
        let meta = resource.meta();
        let old = resource.status();
        let old_conditions = old.map_or(&[][..], |old| &old.conditions);
        let status =
            build_status(meta, problem.as_ref(), figures, old_conditions, Timestamp::now());
        let next = if problem.is_some() {
            Action::requeue(RETRY_INTERVAL)
        } else {
            Action::await_change()
        };
        if old == Some(&status) {
            return Ok(next);
        }
        if status.conditions == old_conditions
            && let Some(wait) = self.rate_limiter.lock().delay(uid(meta), Instant::now())
        {
            return Ok(Action::requeue(wait));
        }
        self.patch::<K>(meta, &status).await?;
        self.publish_transition(resource, problem).await;
        once_written.await;
        Ok(next)
    }

    /// Writes the status of an object that passed the CRD's schema, but that this version cannot
    /// deserialize.
    pub(crate) async fn write_unreadable<K: RunnelResource>(
        &self,
        object: &InvalidObject,
    ) -> Result<Action, Error> {
        let problem = Reason::InvalidSpec.because(&object.error);
        // The old conditions are unreadable too. With a fixed transition time every write is the
        // same, and so does not trigger another reconcile.
        let since =
            object.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
        let status = build_status(&object.metadata, Some(&problem), None, &[], since);
        self.patch::<K>(&object.metadata, &status).await.map(|()| Action::await_change())
    }

    async fn publish_transition<K: RunnelResource>(&self, resource: &K, problem: Option<Problem>) {
        let old = ready_condition(resource);
        let new = reason_name(problem.as_ref());
        let generation = resource.meta().generation;
        match (old, problem) {
            (Some(old), _) if old.reason == new && old.observed_generation == generation => {}
            (_, Some(problem)) if Reason::raises_event(&new) => {
                events::warn(&self.client, resource, &new, "Reconcile", problem.message).await
            }
            // An unreachable cluster hides the earlier problem, which does not mean that it is
            // over.
            (_, Some(Problem { reason: Reason::WaitingForCluster, .. })) => {}
            (Some(old), _) if Reason::raises_event(&old.reason) => {
                events::recovered(&self.client, resource, &old.reason).await
            }
            _ => {}
        }
    }

    async fn patch<K: RunnelResource>(
        &self,
        meta: &ObjectMeta,
        status: &Status<K::Figures>,
    ) -> Result<(), Error> {
        let namespace = meta.namespace.as_deref().unwrap_or_default();
        let name = meta.name.as_deref().unwrap_or_default();
        let api = Api::<Guarded<K>>::namespaced(self.client.clone(), namespace);
        let patch = Patch::Apply(
            json!({ "apiVersion": API_VERSION, "kind": K::kind(&()), "status": status }),
        );
        api.patch_status(name, &PatchParams::apply(FIELD_MANAGER).force(), &patch).await?;

        self.rate_limiter.lock().record_write(uid(meta), Instant::now());
        self.metrics.status_writes.with_label_values(&[K::kind(&())]).inc();
        Ok(())
    }
}

fn uid(meta: &ObjectMeta) -> &str {
    meta.uid.as_deref().unwrap_or_default()
}
