//! Releases what a cluster holds for resources that are gone.
//!
//! A finalizer does not run for a resource that is deleted while its cluster is away, or by force.
//! A User would then keep its login when the volumes are opened again.

use std::time::Duration;

use kube::{
    Api,
    runtime::reflector::{ObjectRef, Store},
};
use runnel_crds::Attached;
use runnel_proto::{Owner, ReleaseRequest};

use super::cluster_of;
use crate::{
    controller::{Context, Guarded},
    names::ClusterName,
    scope::Scope,
};

const INTERVAL: Duration = Duration::from_secs(2);

pub(crate) async fn sweep<K: Attached>(store: Store<Guarded<K>>, scope: &Scope, context: &Context) {
    while store.wait_until_ready().await.is_ok() {
        tokio::time::sleep(INTERVAL).await;
        for (cluster, owner) in context.links.owners_of_kind(&K::kind(&())) {
            let cached = store.get(&ObjectRef::new(&owner.name).within(&owner.namespace));
            if scope.covers(&owner.namespace)
                && !belongs(cached.as_deref(), &cluster)
                && let Err(error) = release::<K>(&cluster, &owner, context).await
            {
                tracing::debug!(%cluster, %owner, %error, "cannot release what a deleted resource had");
            }
        }
    }
}

/// One that cannot be read is given the benefit of the doubt.
fn belongs<K: Attached>(resource: Option<&Guarded<K>>, cluster: &ClusterName) -> bool {
    resource.is_some_and(|it| it.0.as_ref().ok().is_none_or(|it| cluster_of(it) == *cluster))
}

/// No data is deleted, whatever the resource's policy may have been.
async fn release<K: Attached>(
    cluster: &ClusterName,
    owner: &Owner,
    context: &Context,
) -> anyhow::Result<()> {
    let Some(connection) = context.links.connection(cluster) else { return Ok(()) };
    // The cache may be behind.
    let api = Api::<Guarded<K>>::namespaced(context.client.clone(), &owner.namespace);
    if !belongs(api.get_opt(&owner.name).await?.as_ref(), cluster) {
        let request = ReleaseRequest { owner: Some(owner.clone()), delete: false };
        connection.resources().release(request).await?;
        context.links.forget(cluster, owner);
    }
    Ok(())
}
