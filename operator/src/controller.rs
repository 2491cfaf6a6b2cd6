//! What the controllers of all kinds share.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, Client, Resource, ResourceExt,
    core::DeserializeGuard,
    runtime::{Controller, controller, controller::Action, reflector::ObjectRef, watcher},
};
use runnel_crds::Reported;
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    Settings, certificates,
    links::Links,
    metrics::Metrics,
    names::ClusterName,
    scope::{Clusters, Scope},
    status::{Problem, Reason, StatusWriter},
};

/// How soon a resource is looked at again when no event is sure to come for it.
pub(crate) const RETRY: Duration = Duration::from_secs(5);

const PAUSED: &str = "runnel.dev/paused";
/// For each kind and cluster, so that a cluster that is slow to answer holds up no other.
const CONCURRENT_RECONCILES: usize = 16;
/// kube's client has no read timeout, and a call that hangs must not hold its place for ever.
const RECONCILE_TIMEOUT: Duration = Duration::from_mins(1);

/// One object that cannot be read must not stop the watch on all the others.
pub(crate) type Guarded<K> = DeserializeGuard<K>;

pub(crate) struct Context {
    pub(crate) client: Client,
    pub(crate) clusters: Clusters,
    pub(crate) links: Links,
    pub(crate) status: StatusWriter,
    pub(crate) settings: Arc<Settings>,
    metrics: Arc<Metrics>,
}

impl Context {
    pub(crate) fn new(
        client: Client,
        clusters: Clusters,
        settings: Arc<Settings>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (status, links) =
            (StatusWriter::new(client.clone(), metrics.clone()), Links::new(client.clone()));
        Self { client, clusters, links, status, settings, metrics }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
    #[error("cannot build a child: {0}")]
    Build(#[from] serde_json::Error),
    #[error(transparent)]
    Certificate(#[from] certificates::Error),
    #[error("it took longer than {RECONCILE_TIMEOUT:?}")]
    TimedOut,
}

pub(crate) enum Failure {
    /// Something that the user should see in the status.
    Refused(Problem),
    Error(Error),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(problem) => problem.fmt(f),
            Self::Error(error) => error.fmt(f),
        }
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        match error.into() {
            Error::Kubernetes(kube::Error::Api(status)) if status.is_invalid() => {
                Self::Refused(Reason::InvalidSpec.because(&status.message))
            }
            // A quota, an admission policy, or a namespace that is being deleted.
            Error::Kubernetes(kube::Error::Api(status)) if status.is_forbidden() => {
                Self::Refused(Reason::WaitingForNodes.because(&status.message))
            }
            error => Self::Error(error),
        }
    }
}

pub(crate) fn new<K: Reported>(client: &Client, scope: &Scope) -> Controller<Guarded<K>> {
    Controller::new(scope.api(client), watcher::Config::default())
}

pub(crate) async fn run<K, F>(
    controller: Controller<Guarded<K>>,
    context: &Arc<Context>,
    cluster_of: fn(&K) -> ClusterName,
    reconcile: impl Fn(K, Arc<Context>) -> F + Clone + Send + 'static,
) where
    K: Reported,
    F: Future<Output = Result<Action, Error>> + Send + 'static,
{
    let (cache, mut lanes) = (controller.store(), Lanes::default());
    context.metrics.count(cache.clone());
    let guarded = move |object: Arc<Guarded<K>>, context: Arc<Context>| {
        let lane =
            lanes.of(object.0.as_ref().map_or_else(|_| ClusterName::of(&*object), cluster_of));
        let (cache, reconcile, name) =
            (cache.clone(), reconcile.clone(), ObjectRef::from_obj(&*object));
        async move {
            let _turn = lane.acquire().await;
            match cache.get(&name) {
                // Boxed, so that the thousands which may be waiting for a turn are small.
                Some(latest) => Box::pin(reconcile_once(&latest, context, reconcile)).await,
                None => Ok(Action::await_change()),
            }
        }
    };
    let outcomes = controller.run(guarded, |_, _, _| Action::requeue(RETRY), context.clone());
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

async fn reconcile_once<K: Reported, F: Future<Output = Result<Action, Error>>>(
    object: &Guarded<K>,
    context: Arc<Context>,
    reconcile: impl FnOnce(K, Arc<Context>) -> F,
) -> Result<Action, Error> {
    // A finalizer must finish, or its namespace could never be deleted.
    if is_paused(object) && !is_going(object) {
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
    match timeout(RECONCILE_TIMEOUT, outcome).await.unwrap_or(Err(Error::TimedOut)) {
        // It has changed or gone meanwhile, which is no fault.
        Err(Error::Kubernetes(kube::Error::Api(status)))
            if status.is_conflict() || status.is_not_found() =>
        {
            Ok(Action::requeue(RETRY))
        }
        outcome => outcome.inspect_err(|_| errors.inc()),
    }
}

#[derive(Default)]
struct Lanes(HashMap<ClusterName, Weak<Semaphore>>);

impl Lanes {
    fn of(&mut self, cluster: ClusterName) -> Arc<Semaphore> {
        self.0.get(&cluster).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lane = Arc::new(Semaphore::new(CONCURRENT_RECONCILES));
            self.0.retain(|_, lane| lane.strong_count() > 0);
            self.0.insert(cluster, Arc::downgrade(&lane));
            lane
        })
    }
}

pub(crate) fn is_paused(resource: &impl Resource) -> bool {
    resource.annotations().get(PAUSED).is_some_and(|value| value == "true")
}

pub(crate) fn is_going(resource: &impl Resource) -> bool {
    resource.meta().deletion_timestamp.is_some()
}

pub(crate) fn api_for<K: Reported>(client: &Client, resource: &impl Resource) -> Api<K> {
    Api::namespaced(client.clone(), &resource.namespace().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_whose_reconciles_all_hang_takes_no_turn_from_another() {
        let (mut lanes, named) = (Lanes::default(), |name: &str| ClusterName {
            namespace: "n".into(),
            name: name.into(),
        });
        let _hanging: Vec<_> = (0..CONCURRENT_RECONCILES)
            .map(|_| lanes.of(named("silent")).try_acquire_owned().unwrap())
            .collect();
        assert!(lanes.of(named("silent")).try_acquire().is_err());
        assert!(lanes.of(named("healthy")).try_acquire().is_ok());
    }
}
