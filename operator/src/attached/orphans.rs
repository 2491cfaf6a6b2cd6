//! Releases orphans: declarations that a cluster still holds for resources that no longer exist.
//!
//! A resource is not released if it is deleted by force, or while its StorageCluster does not
//! exist. Without this sweep, a User deleted that way could log in again once a new StorageCluster
//! opens the retained volumes.

use std::time::Duration;

use kube::{
    Api,
    runtime::reflector::{ObjectRef, Store},
};
use runnel_crds::Attached;
use runnel_proto::{Owner, ReleaseRequest};

use super::admission::cluster_of;
use crate::{context::Context, names::ClusterName, resource::Guarded, scope::Scope};

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

/// Releases the orphans of kind `K` in `scope`, until the future is dropped.
pub(super) async fn sweep<K: Attached>(store: Store<Guarded<K>>, scope: &Scope, context: &Context) {
    while store.wait_until_ready().await.is_ok() {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        for (cluster, owner) in context.connections.owners_of_kind(&K::kind(&())) {
            let cached = store.get(&ObjectRef::new(&owner.name).within(&owner.namespace));
            if scope.covers(&owner.namespace)
                && !is_attached_to(cached.as_deref(), &cluster)
                && let Err(error) = release::<K>(&cluster, &owner, context).await
            {
                tracing::debug!(%cluster, %owner, %error, "cannot release what a deleted resource had");
            }
        }
    }
}

/// A resource that cannot be deserialized counts as attached, so that nothing is released by
/// mistake.
fn is_attached_to<K: Attached>(resource: Option<&Guarded<K>>, cluster: &ClusterName) -> bool {
    resource.is_some_and(|object| {
        object.0.as_ref().ok().is_none_or(|resource| cluster_of(resource) == *cluster)
    })
}

/// Never deletes data, because the resource's deletion policy is no longer known.
async fn release<K: Attached>(
    cluster: &ClusterName,
    owner: &Owner,
    context: &Context,
) -> anyhow::Result<()> {
    let Some(connection) = context.connections.get(cluster) else { return Ok(()) };
    // The cache may be stale, so the API server has to confirm that the resource is gone.
    let api = Api::<Guarded<K>>::namespaced(context.client.clone(), &owner.namespace);
    if !is_attached_to(api.get_opt(&owner.name).await?.as_ref(), cluster) {
        let request = ReleaseRequest { owner: Some(owner.clone()), ..ReleaseRequest::default() };
        connection.resources().release(request).await?;
        context.connections.forget(cluster, owner);
    }
    Ok(())
}
