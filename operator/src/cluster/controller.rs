//! What triggers the reconcile of a StorageCluster.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::{
    apps::v1::StatefulSet, batch::v1::CronJob, core::v1::Service, policy::v1::PodDisruptionBudget,
};
use kube::{
    Resource,
    runtime::{Controller, reflector::ObjectRef, watcher},
};
use runnel_crds::StorageCluster;

use super::{reconcile::reconcile, security};
use crate::{
    connections::Change,
    context::Context,
    controller,
    names::{CLUSTER_LABEL, ClusterName},
    resource::Guarded,
    scope::Scope,
    secrets::watch::watch_secrets,
};

const CACHE_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Runs the controller. A cluster is reconciled when it, a child, a Secret or its nodes' report
/// changes.
pub(crate) async fn run(
    controller: Controller<Guarded<StorageCluster>>,
    scope: &Scope,
    context: &Arc<Context>,
) {
    let client = &context.client;
    let store = controller.store();
    let triggers = context.connections.changes().flat_map(move |change| {
        stream::iter(match change {
            Change::Cluster(cluster) | Change::Figures(cluster) => vec![cluster.object()],
            Change::Overflow => {
                store.state().iter().map(|cluster| ObjectRef::from_obj(&**cluster)).collect()
            }
            Change::Statuses(_) => Vec::new(),
        })
    });
    let children = watcher::Config::default().labels(CLUSTER_LABEL);
    let controller = watch_secrets(controller, scope.api(client), security::secret_names)
        .owns(scope.api::<StatefulSet>(client), children.clone())
        .owns(scope.api::<Service>(client), children.clone())
        .owns(scope.api::<CronJob>(client), children.clone())
        .owns(scope.api::<PodDisruptionBudget>(client), children)
        .reconcile_on(triggers);
    controller::run(controller, context, ClusterName::of, reconcile).await;
}

/// Triggers a reconcile of a cluster's attached resources when its spec changes or it is deleted.
///
/// This polls the cache, because a controller is not called for an object that has been deleted.
pub(crate) async fn announce_changes(context: &Context) {
    let mut known = HashMap::new();
    loop {
        tokio::time::sleep(CACHE_POLL_INTERVAL).await;
        let clusters = context.clusters.all();
        let present: HashMap<_, _> = clusters
            .map(|cluster| (ClusterName::of(&*cluster), cluster.meta().generation))
            .collect();
        context.connections.retain(|cluster| present.contains_key(cluster));
        let changed =
            present.iter().filter(|(name, generation)| known.get(*name) != Some(*generation));
        changed.for_each(|(name, _)| context.connections.reconcile_all(name.clone()));
        known = present;
    }
}
