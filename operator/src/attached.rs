//! The controller of every kind that declares something inside a cluster.

use std::sync::Arc;

use futures::{StreamExt, stream};
use itertools::Itertools;
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller,
        controller::Action,
        reflector::{ObjectRef, Store},
    },
};
use runnel_crds::{Attached, DeletionPolicy};
use runnel_model::StreamName;
use runnel_proto::{
    self as proto, DeclareRequest, ReleaseRequest, ResourceStatus, declare_request::Declaration,
};
use serde_json::json;
use tonic::Status;

use crate::{
    controller::{self, Context, Error, Failure, Guarded, api_for, is_going, is_paused},
    events,
    links::{Connection, Event},
    names::ClusterName,
    orphans,
    scope::Scope,
    status::{Problem, Reason, readiness},
};

/// Added just before the first declaration, so a resource that never reached a cluster has none.
const FINALIZER: &str = "runnel.dev/release";

pub(crate) async fn run<K: Attached>(scope: &Scope, context: &Arc<Context>) {
    let controller = controller::new::<K>(&context.client, scope);
    let peers = controller.store();
    run_with(controller, scope, context, move |resource, context| {
        reconcile(resource, peers.clone(), context)
    })
    .await;
}

pub(crate) async fn run_with<K, F>(
    controller: Controller<Guarded<K>>,
    scope: &Scope,
    context: &Arc<Context>,
    reconcile: impl Fn(K, Arc<Context>) -> F + Clone + Send + 'static,
) where
    K: Attached,
    F: Future<Output = Result<Action, Error>> + Send + 'static,
{
    let (store, sweep) = (controller.store(), orphans::sweep(controller.store(), scope, context));
    let triggers =
        context.links.events().flat_map(move |event| stream::iter(affected(&store, &event)));
    tokio::select! {
        () = controller::run(controller.reconcile_on(triggers), context, cluster_of, reconcile) => {}
        () = sweep => {}
    }
}

fn affected<K: Attached>(store: &Store<Guarded<K>>, event: &Event) -> Vec<ObjectRef<Guarded<K>>> {
    let those = |is_affected: &dyn Fn(&K) -> bool| {
        let objects =
            store.state().into_iter().filter(|object| object.0.as_ref().is_ok_and(is_affected));
        objects.map(|object| ObjectRef::from_obj(&*object)).collect()
    };
    match event {
        Event::Overflow => those(&|_| true),
        Event::Connection(cluster) => those(&|resource| cluster_of(resource) == *cluster),
        Event::Figures(_) => Vec::new(),
        Event::Statuses(owners) => {
            let owners = owners.iter().filter(|owner| owner.kind == K::kind(&()));
            owners.map(|owner| ObjectRef::new(&owner.name).within(&owner.namespace)).collect()
        }
    }
}

async fn reconcile<K: Attached>(
    resource: K,
    peers: Store<Guarded<K>>,
    context: Arc<Context>,
) -> Result<Action, Error> {
    if is_going(&resource) {
        return finalize(&resource, &heirs(&resource, &peers, &context), &context).await;
    }
    match declare(&resource, resource.declaration(), &context).await {
        Ok(status) => {
            let (problem, figures) =
                (status.problem.map(Problem::from), status.figures.and_then(K::figures));
            let losses =
                figures.as_ref().and_then(|figures| events::new_losses(&resource, figures));
            let tell = async {
                if let Some(note) = losses {
                    events::warn(&context.client, &resource, "RowsLost", "Retain", note).await;
                }
            };
            context.status.write_and_then(&resource, problem, figures, tell).await
        }
        Err(Failure::Refused(problem)) => report(&resource, &context, problem).await,
        Err(Failure::Error(error)) => Err(error),
    }
}

pub(crate) async fn declare<K: Attached>(
    resource: &K,
    declaration: Declaration,
    context: &Context,
) -> Result<ResourceStatus, Failure> {
    let connection = admit(resource, context).and_then(|cluster| connect(&cluster, context));
    let mut node = connection.map_err(Failure::Refused)?.resources();
    set_finalizer(resource, context, true).await.map_err(Failure::Error)?;
    let request = DeclareRequest {
        owner: Some(resource.owner()),
        declaration: Some(declaration),
        instead_of: None,
    };
    let answer = node.declare(request).await;
    answer.map(tonic::Response::into_inner).map_err(|status| Failure::Refused(refusal(&status)))
}

/// The resources that may be waiting for a name that `leaving` has, the oldest first.
fn heirs<K: Attached>(leaving: &K, peers: &Store<Guarded<K>>, context: &Context) -> Vec<K> {
    let (cluster, declared) = (cluster_of(leaving), leaving.declaration());
    let is_heir = |it: &K| {
        readiness(it).is_none_or(|ready| {
            ready.status != "True" || ready.observed_generation != it.meta().generation
        }) && !is_going(it)
            && !is_paused(it)
            && may_overlap(&it.declaration(), &declared)
            && admit(it, context).is_ok_and(|it| it == cluster)
    };
    let found = peers.state_filter(|it| it.0.as_ref().is_ok_and(is_heir));
    let found = found.iter().filter_map(|it| it.0.as_ref().ok().cloned());
    found.sorted_by_key(ResourceExt::creation_timestamp).collect()
}

/// The node has the last word. This only spares it the questions that need not be asked.
fn may_overlap(one: &Declaration, other: &Declaration) -> bool {
    match (one, other) {
        (Declaration::Topic(one), Declaration::Topic(other)) => one.name == other.name,
        (Declaration::Group(one), Declaration::Group(other)) => one.name == other.name,
        (Declaration::Stream(one), Declaration::Stream(other)) => {
            StreamName::new(&one.database, &one.table).ok()
                == StreamName::new(&other.database, &other.table).ok()
        }
        _ => true,
    }
}

/// `heirs` are served first, so that what they take is neither deleted nor held to be in use.
pub(crate) async fn finalize<K: Attached>(
    resource: &K,
    heirs: &[K],
    context: &Context,
) -> Result<Action, Error> {
    let name = cluster_of(resource);
    let cluster = context.clusters.get(&name);
    let is_staying = cluster.is_some_and(|cluster| !is_going(&*cluster));
    if is_staying && has_finalizer(resource) {
        // A namespace that is no longer allowed can let go of data, but not destroy it.
        let delete = resource.deletion_policy() == DeletionPolicy::Delete
            && admit(resource, context).is_ok();
        for heir in heirs {
            set_finalizer(heir, context, true).await?;
        }
        let release = async {
            let (mut node, owner) = (connect(&name, context)?.resources(), Some(resource.owner()));
            for heir in heirs {
                let request = DeclareRequest {
                    owner: Some(heir.owner()),
                    declaration: Some(heir.declaration()),
                    instead_of: owner.clone(),
                };
                node.declare(request).await.map_err(|status| refusal(&status))?;
            }
            node.release(ReleaseRequest { owner, delete }).await.map_err(|status| refusal(&status))
        };
        if let Err(problem) = release.await {
            return report(resource, context, problem).await;
        }
    }
    set_finalizer(resource, context, false).await.map(|()| Action::await_change())
}

pub(crate) fn cluster_of(resource: &impl Attached) -> ClusterName {
    match resource.cluster().split_once('/') {
        Some((namespace, name)) => ClusterName { namespace: namespace.into(), name: name.into() },
        None => ClusterName { name: resource.cluster().into(), ..ClusterName::of(resource) },
    }
}

/// The resource's cluster, if it exists and takes resources from this namespace.
pub(crate) fn admit<K: Attached>(resource: &K, context: &Context) -> Result<ClusterName, Problem> {
    let (name, namespace) = (cluster_of(resource), resource.namespace().unwrap_or_default());
    if namespace != name.namespace && !K::MAY_BE_IN_ANOTHER_NAMESPACE {
        let message =
            format!("a {} must be in the namespace of StorageCluster {name}", K::kind(&()));
        return Err(Reason::NamespaceNotAllowed.because(message));
    }
    if !context.clusters.are_watched_in(&name.namespace) {
        let message = format!(
            "the operator does not watch the namespace of StorageCluster {name}; add it to watchNamespaces"
        );
        return Err(Reason::NamespaceNotAllowed.because(message));
    }
    let cluster = context.clusters.get(&name);
    let Some(Ok(cluster)) = cluster.as_ref().map(|cluster| &cluster.0) else {
        return Err(Reason::WaitingForCluster
            .because(format!("waiting for StorageCluster {name} to be created")));
    };
    if namespace != name.namespace && !cluster.spec.allowed_namespaces.contains(&namespace) {
        let message =
            format!("StorageCluster {name} does not list {namespace} in spec.allowedNamespaces");
        return Err(Reason::NamespaceNotAllowed.because(message));
    }
    Ok(name)
}

fn connect(cluster: &ClusterName, context: &Context) -> Result<Connection, Problem> {
    let silent = || {
        Reason::WaitingForCluster.because(format!("waiting for StorageCluster {cluster} to answer"))
    };
    context.links.connection(cluster).ok_or_else(silent)
}

/// Keeps the last figures, which say more than none.
pub(crate) async fn report<K: Attached>(
    resource: &K,
    context: &Context,
    problem: Problem,
) -> Result<Action, Error> {
    let figures = resource.status().and_then(|status| status.figures.clone());
    context.status.write(resource, Some(problem), figures).await
}

fn refusal(status: &Status) -> Problem {
    Reason::from(proto::Reason::of(status).unwrap_or_default()).because(status.message())
}

fn has_finalizer(resource: &impl Resource) -> bool {
    resource.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

async fn set_finalizer<K: Attached>(
    resource: &K,
    context: &Context,
    is_wanted: bool,
) -> Result<(), Error> {
    if has_finalizer(resource) == is_wanted {
        return Ok(());
    }
    let others = resource.finalizers().iter().map(String::as_str).filter(|it| *it != FINALIZER);
    let finalizers: Vec<&str> = others.chain(is_wanted.then_some(FINALIZER)).collect();
    // The version makes this fail, rather than undo another's change to the list.
    let patch = json!({ "metadata": { "finalizers": finalizers, "resourceVersion": resource.resource_version() } });
    let api = api_for::<K>(&context.client, resource);
    api.patch_metadata(&resource.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}
