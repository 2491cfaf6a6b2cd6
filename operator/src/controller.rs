//! The control loop that every kind shares. It adds concurrency limits, pausing, a timeout,
//! metrics and a tracing span around the kind's own `reconcile`.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Client, Resource, ResourceExt,
    runtime::{
        Controller, WatchStreamExt, controller,
        controller::Action,
        reflector::{self, ObjectRef},
        watcher,
    },
};
use runnel_crds::RunnelResource;
use tokio::{sync::Semaphore, time::timeout};
use tracing::Instrument;

use crate::{
    context::Context,
    error::{Error, RETRY_INTERVAL},
    names::ClusterName,
    resource::{Guarded, is_being_deleted, is_paused},
    scope::Scope,
};

/// The limit applies separately to each cluster, for each kind and watched scope, so that a
/// cluster which is slow to answer does not delay any other.
const CONCURRENT_RECONCILES: usize = 16;
/// kube's client has no read timeout, so without this a hung call would hold its permit for ever.
const RECONCILE_TIMEOUT: Duration = Duration::from_mins(1);

/// Creates a controller that watches kind `K` in `scope`. Add its other triggers, then pass it to
/// [`run`].
pub(crate) fn new<K: RunnelResource>(client: &Client, scope: &Scope) -> Controller<Guarded<K>> {
    let (cache, writer) = reflector::store();
    let changes =
        watcher(scope.api(client), watcher::Config::default()).modify(|object: &mut Guarded<K>| {
            // These take more memory than all the rest of a small resource.
            if !K::NEEDS_FIELD_MANAGERS {
                object.meta_mut().managed_fields = None;
                object.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
            }
        });
    Controller::for_stream(changes.default_backoff().reflect(writer).applied_objects(), cache)
}

/// Runs `controller` until the future is dropped. `cluster_of` says whose concurrency limit a
/// resource counts against.
pub(crate) async fn run<K, F>(
    controller: Controller<Guarded<K>>,
    context: &Arc<Context>,
    cluster_of: fn(&K) -> ClusterName,
    reconcile: impl Fn(K, Arc<Context>) -> F + Clone + Send + 'static,
) where
    K: RunnelResource,
    F: Future<Output = Result<Action, Error>> + Send + 'static,
{
    let cache = controller.store();
    let mut semaphores = ClusterSemaphores::default();
    context.metrics.count_resources_in(cache.clone());
    let limited = move |object: Arc<Guarded<K>>, context: Arc<Context>| {
        let cluster = object.0.as_ref().map_or_else(|_| ClusterName::of(&*object), cluster_of);
        let semaphore = semaphores.get(cluster);
        let cache = cache.clone();
        let reconcile = reconcile.clone();
        let name = ObjectRef::from_obj(&*object);
        async move {
            let _permit = semaphore.acquire().await;
            // The object may have changed during the wait for a permit.
            let Some(latest) = cache.get(&name) else { return Ok(Action::await_change()) };
            let span = tracing::info_span!(
                "reconcile",
                kind = %K::kind(&()),
                namespace = latest.namespace(),
                name = latest.name_any(),
            );
            // Boxing keeps this future small, since thousands of them may be waiting for a permit.
            Box::pin(reconcile_once(&latest, context, reconcile).instrument(span)).await
        }
    };
    let outcomes =
        controller.run(limited, |_, _, _| Action::requeue(RETRY_INTERVAL), context.clone());
    outcomes
        .for_each(async |outcome| match outcome {
            Ok(_) | Err(controller::Error::ObjectNotFound(_)) => {}
            Err(controller::Error::ReconcilerFailed(error, object)) => {
                tracing::warn!(%object, %error, "cannot reconcile")
            }
            Err(error) => tracing::warn!(kind = %K::kind(&()), ?error, "cannot watch"),
        })
        .await;
}

async fn reconcile_once<K: RunnelResource, F: Future<Output = Result<Action, Error>>>(
    object: &Guarded<K>,
    context: Arc<Context>,
    reconcile: impl FnOnce(K, Arc<Context>) -> F,
) -> Result<Action, Error> {
    // A paused resource still runs its finalizer, or its namespace could never be deleted.
    if is_paused(object) && !is_being_deleted(object) {
        return Ok(Action::await_change());
    }
    let kind = [K::kind(&())];
    let errors = context.metrics.reconcile_errors.with_label_values(&kind);
    let _timer = context.metrics.reconcile_seconds.with_label_values(&kind).start_timer();
    let outcome = async {
        match &object.0 {
            Ok(resource) => reconcile(resource.clone(), context).await,
            Err(unreadable) => context.status.write_unreadable::<K>(unreadable).await,
        }
    };
    match timeout(RECONCILE_TIMEOUT, outcome)
        .await
        .unwrap_or(Err(Error::TimedOut(RECONCILE_TIMEOUT)))
    {
        // An object was changed or deleted during the reconcile. That is normal, and not counted as
        // an error.
        Err(Error::Kubernetes(kube::Error::Api(status)))
            if status.is_conflict() || status.is_not_found() =>
        {
            Ok(Action::requeue(RETRY_INTERVAL))
        }
        outcome => outcome.inspect_err(|_| errors.inc()),
    }
}

/// One semaphore for each cluster. It lives only while a reconcile holds it or waits for it.
#[derive(Default)]
struct ClusterSemaphores(HashMap<ClusterName, Weak<Semaphore>>);

impl ClusterSemaphores {
    fn get(&mut self, cluster: ClusterName) -> Arc<Semaphore> {
        self.0.get(&cluster).and_then(Weak::upgrade).unwrap_or_else(|| {
            let semaphore = Arc::new(Semaphore::new(CONCURRENT_RECONCILES));
            self.0.retain(|_, semaphore| semaphore.strong_count() > 0);
            self.0.insert(cluster, Arc::downgrade(&semaphore));
            semaphore
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_whose_reconciles_all_hang_takes_no_permit_from_another() {
        let mut semaphores = ClusterSemaphores::default();
        let named = |name: &str| ClusterName { namespace: "n".into(), name: name.into() };
        let _hanging: Vec<_> = (0..CONCURRENT_RECONCILES)
            .map(|_| semaphores.get(named("silent")).try_acquire_owned().unwrap())
            .collect();
        assert!(semaphores.get(named("silent")).try_acquire().is_err());
        assert!(semaphores.get(named("healthy")).try_acquire().is_ok());
    }
}
