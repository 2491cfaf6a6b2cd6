//! What the controllers of all kinds share.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, Resource, ResourceExt,
    core::DeserializeGuard,
    runtime::{
        Controller, controller,
        controller::Action,
        reflector::{ObjectRef, Store},
        watcher,
    },
};
use runnel_crds::{Reported, StorageCluster};

use runnel_proto::{GRPC_PORT, PEER_PORT};

use crate::{
    certificates,
    links::Links,
    status::{Problem, Reason, StatusWriter},
};

pub(crate) const FIELD_MANAGER: &str = "runnel-operator";
pub(crate) const CLUSTER_LABEL: &str = "runnel.dev/cluster";
/// How soon a resource is looked at again when no event is sure to come for it.
pub(crate) const RETRY: Duration = Duration::from_secs(5);

const PAUSED: &str = "runnel.dev/paused";
const CONCURRENT_RECONCILES: u16 = 16;
/// kube's client has no read timeout, and a call that hangs must not hold its place for ever.
const RECONCILE_TIMEOUT: Duration = Duration::from_mins(1);

/// One object that cannot be read must not stop the watch on all the others.
pub(crate) type Guarded<K> = DeserializeGuard<K>;

pub(crate) struct Context {
    pub(crate) client: Client,
    pub(crate) clusters: Store<Guarded<StorageCluster>>,
    pub(crate) links: Links,
    pub(crate) status: StatusWriter,
    pub(crate) node_image: String,
}

impl Context {
    pub(crate) fn new(
        client: Client,
        clusters: Store<Guarded<StorageCluster>>,
        node_image: String,
    ) -> Self {
        Self {
            status: StatusWriter::new(client.clone()),
            links: Links::new(client.clone()),
            client,
            clusters,
            node_image,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ClusterName {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl ClusterName {
    pub(crate) fn of(cluster: &impl Resource) -> Self {
        Self { namespace: cluster.namespace().unwrap_or_default(), name: cluster.name_any() }
    }

    pub(crate) fn object(&self) -> ObjectRef<Guarded<StorageCluster>> {
        ObjectRef::new(&self.name).within(&self.namespace)
    }

    /// None of the cluster's own: a GitOps tool would take a child that had them for its own.
    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        let labels = [
            (CLUSTER_LABEL, &*self.name),
            ("app.kubernetes.io/name", "runnel"),
            ("app.kubernetes.io/managed-by", FIELD_MANAGER),
        ];
        labels.map(|(key, value)| (key.into(), value.into())).into()
    }

    pub(crate) fn endpoint(&self) -> String {
        format!("https://{}.{}.svc:{GRPC_PORT}", self.name, self.namespace)
    }

    pub(crate) fn peer_endpoint(&self) -> String {
        format!("https://{}.{}.svc:{PEER_PORT}", self.name, self.namespace)
    }

    pub(crate) fn headless_service(&self) -> String {
        format!("{}-nodes", self.name)
    }

    pub(crate) fn node_endpoint(&self, ordinal: i32) -> String {
        let (Self { namespace, name }, service) = (self, self.headless_service());
        format!("https://{name}-{ordinal}.{service}.{namespace}.svc:{PEER_PORT}")
    }

    pub(crate) fn root_secret(&self) -> String {
        format!("{}-root", self.name)
    }

    pub(crate) fn authority_secret(&self) -> String {
        format!("{}-authority", self.name)
    }

    pub(crate) fn nodes_secret(&self) -> String {
        format!("{}-nodes", self.name)
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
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

pub(crate) fn new<K: Reported>(client: &Client) -> Controller<Guarded<K>> {
    Controller::new(Api::all(client.clone()), watcher::Config::default())
        .with_config(controller::Config::default().concurrency(CONCURRENT_RECONCILES))
        .shutdown_on_signal()
}

pub(crate) async fn run<K, F>(
    controller: Controller<Guarded<K>>,
    context: &Arc<Context>,
    reconcile: fn(K, Arc<Context>) -> F,
) where
    K: Reported,
    F: Future<Output = Result<Action, Error>> + Send + 'static,
{
    let guarded = move |object: Arc<Guarded<K>>, context: Arc<Context>| async move {
        let is_paused = object.annotations().get(PAUSED).is_some_and(|value| value == "true");
        // A finalizer must finish, or its namespace could never be deleted.
        if is_paused && object.meta().deletion_timestamp.is_none() {
            return Ok(Action::await_change());
        }
        let outcome = async {
            match &object.0 {
                Ok(resource) => reconcile(resource.clone(), context).await,
                Err(unreadable) => context.status.write_unreadable::<K>(unreadable).await,
            }
        };
        tokio::time::timeout(RECONCILE_TIMEOUT, outcome).await.unwrap_or(Err(Error::TimedOut))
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

pub(crate) fn api_for<K: Reported>(client: &Client, resource: &impl Resource) -> Api<K> {
    Api::namespaced(client.clone(), &resource.namespace().unwrap_or_default())
}
