//! Letting go of what a deleted resource has declared.

use itertools::Itertools;
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{controller::Action, reflector::Store},
};
use runnel_crds::{Attached, DeletionPolicy};
use runnel_model::StreamName;
use runnel_proto::{DeclareRequest, ReleaseRequest, declare_request::Declaration};
use serde_json::json;

use super::{admit, cluster_of, connect, refusal, report};
use crate::{
    controller::{Context, Error, Guarded, api_for, is_going, is_paused},
    status::readiness,
};

/// Added just before the first declaration, so a resource that never reached a cluster has none.
const FINALIZER: &str = "runnel.dev/release";

/// The resources that may be waiting for a name that `leaving` has, the oldest first.
pub(super) fn heirs<K: Attached>(
    leaving: &K,
    peers: &Store<Guarded<K>>,
    context: &Context,
) -> Vec<K> {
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
/// They are sought only if a node can be told, since without one every resource is a candidate.
pub(super) async fn finalize<K: Attached>(
    resource: &K,
    heirs: impl FnOnce() -> Vec<K>,
    context: &Context,
) -> Result<Action, Error> {
    let name = cluster_of(resource);
    let cluster = context.clusters.get(&name);
    let is_staying = cluster.is_some_and(|cluster| !is_going(&*cluster));
    if is_staying && has_finalizer(resource) {
        // A namespace that is no longer allowed can let go of data, but not destroy it.
        let delete = resource.deletion_policy() == DeletionPolicy::Delete
            && admit(resource, context).is_ok();
        let mut node = match connect(&name, context) {
            Ok(connection) => connection.resources(),
            Err(problem) => return report(resource, context, problem).await,
        };
        let heirs = heirs();
        for heir in &heirs {
            set_finalizer(heir, context, true).await?;
        }
        let release = async {
            let owner = Some(resource.owner());
            for heir in &heirs {
                let request = DeclareRequest {
                    owner: Some(heir.owner()),
                    declaration: Some(heir.declaration()),
                    instead_of: owner.clone(),
                };
                node.declare(request).await?;
            }
            node.release(ReleaseRequest { owner, delete }).await
        };
        if let Err(status) = release.await {
            return report(resource, context, refusal(&status)).await;
        }
    }
    set_finalizer(resource, context, false).await.map(|()| Action::await_change())
}

fn has_finalizer(resource: &impl Resource) -> bool {
    resource.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

pub(super) async fn set_finalizer<K: Attached>(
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
