//! Releases what a deleted resource has declared, or hands it to a successor.
//!
//! A successor is another resource that declares the same name inside the cluster, as happens when
//! a resource is renamed. It has a name conflict until the first resource is deleted.

use itertools::Itertools;
use kube::{
    ResourceExt,
    runtime::{controller::Action, reflector::Store},
};
use runnel_crds::{Attached, DeletionPolicy};
use runnel_model::StreamName;
use runnel_proto::{DeclareRequest, ReleaseRequest, declare_request::Declaration};

use super::{
    admission::{admit, cluster_of, connect, databases_of},
    finalizer::{has_finalizer, set_finalizer},
};
use crate::{
    context::Context,
    error::Error,
    resource::{Guarded, is_being_deleted, is_paused, ready_condition},
    status::problem::{Problem, Reason},
};

/// Returns the resources in `store` that may be waiting for a name that `deleted` holds, oldest
/// first.
pub(super) fn successors<K: Attached>(
    deleted: &K,
    store: &Store<Guarded<K>>,
    context: &Context,
) -> Vec<K> {
    let cluster = cluster_of(deleted);
    let declared = deleted.declaration();
    let is_successor = |candidate: &K| {
        let is_waiting = ready_condition(candidate).is_none_or(|ready| {
            ready.status != "True" || ready.observed_generation != candidate.meta().generation
        });
        is_waiting
            && !is_being_deleted(candidate)
            && !is_paused(candidate)
            && may_overlap(&candidate.declaration(), &declared)
            && admit(candidate, context).is_ok_and(|admitted_to| admitted_to == cluster)
    };
    let found = store.state_filter(|object| object.0.as_ref().is_ok_and(is_successor));
    let found = found.iter().filter_map(|object| object.0.as_ref().ok().cloned());
    found.sorted_by_key(ResourceExt::creation_timestamp).collect()
}

/// Returns false only if the two certainly declare different names. The node makes the real
/// decision, and this check only saves calls to it.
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

/// Releases `resource` in its cluster, and removes its finalizer.
///
/// The successors are declared first, so that whatever they take over is neither deleted nor
/// reported as in use. `successors` is called only once the cluster is connected, because until
/// then no resource is ready, and every one would be a candidate.
pub(super) async fn finalize<K: Attached>(
    resource: &K,
    successors: impl FnOnce() -> Vec<K>,
    context: &Context,
) -> Result<Action, Error> {
    let name = cluster_of(resource);
    let cluster = context.clusters.get(&name);
    let is_cluster_kept = cluster.is_some_and(|cluster| !is_being_deleted(&*cluster));
    if is_cluster_kept && has_finalizer(resource) {
        // A resource whose namespace is no longer allowed may release its data, but not delete it.
        let delete = resource.deletion_policy() == DeletionPolicy::Delete
            && admit(resource, context).is_ok();
        let mut node = match connect(&name, context) {
            Ok(connection) => connection.resources(),
            Err(problem) => return context.status.write_problem(resource, problem).await,
        };
        let successors = successors();
        for successor in &successors {
            set_finalizer(successor, context, true).await?;
        }
        let release = async {
            let owner = Some(resource.owner());
            for successor in &successors {
                let request = DeclareRequest {
                    owner: Some(successor.owner()),
                    declaration: Some(successor.declaration()),
                    instead_of: owner.clone(),
                    databases: databases_of(successor, context),
                };
                match node.declare(request).await {
                    // A successor that its confinement keeps out takes nothing over.
                    Err(status)
                        if matches!(
                            Problem::from(status.clone()).reason,
                            Reason::NamespaceNotAllowed | Reason::WaitingForTopic
                        ) => {}
                    outcome => drop(outcome?),
                }
            }
            node.release(ReleaseRequest {
                owner,
                delete,
                databases: databases_of(resource, context),
            })
            .await
        };
        if let Err(status) = release.await {
            return context.status.write_problem(resource, status.into()).await;
        }
    }
    set_finalizer(resource, context, false).await.map(|()| Action::await_change())
}
