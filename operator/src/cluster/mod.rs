//! The StorageCluster controller: build the children, apply them, and report.

mod children;
mod stateful_set;

use std::{collections::HashMap, fmt::Debug, sync::Arc, time::Duration};

use children::CLUSTER_LABEL;
use futures::{StreamExt, stream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{apps::v1::StatefulSet, core::v1::Service, policy::v1::PodDisruptionBudget},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{Controller, controller::Action, reflector::ObjectRef, watcher},
};
use runnel_crds::{ClusterFigures, Reported, StorageCluster};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    controller::{self, ClusterName, Context, Error, FIELD_MANAGER, Guarded},
    links::Event,
    status::{Problem, Reason},
};

const CACHE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) async fn run(controller: Controller<Guarded<StorageCluster>>, context: &Arc<Context>) {
    let (client, store) = (&context.client, controller.store());
    let triggers = context.links.events().flat_map(move |event| {
        stream::iter(match event {
            Event::Connection(cluster) | Event::Figures(cluster) => vec![cluster.object()],
            Event::Overflow => {
                store.state().iter().map(|cluster| ObjectRef::from_obj(&**cluster)).collect()
            }
            Event::Statuses(_) => Vec::new(),
        })
    });
    let children = watcher::Config::default().labels(CLUSTER_LABEL);
    let controller = controller
        .owns(Api::<StatefulSet>::all(client.clone()), children.clone())
        .owns(Api::<Service>::all(client.clone()), children.clone())
        .owns(Api::<PodDisruptionBudget>::all(client.clone()), children)
        .reconcile_on(triggers);
    tokio::select! {
        () = controller::run(controller, context, reconcile) => {}
        () = follow_cache(context) => {}
    }
}

/// Tells attached resources when their cluster's spec changes or it goes. A controller is not
/// called for a deleted object, so the cache is where that shows.
async fn follow_cache(context: &Context) {
    let mut known = HashMap::new();
    loop {
        tokio::time::sleep(CACHE_CHECK_INTERVAL).await;
        let clusters = context.clusters.state().into_iter();
        let present: HashMap<_, _> =
            clusters.map(|it| (ClusterName::of(&*it), it.meta().generation)).collect();
        context.links.retain(|cluster| present.contains_key(cluster));
        let changed =
            present.iter().filter(|(name, generation)| known.get(*name) != Some(*generation));
        changed.for_each(|(name, _)| context.links.touch(name.clone()));
        known = present;
    }
}

async fn reconcile(cluster: StorageCluster, context: Arc<Context>) -> Result<Action, Error> {
    if cluster.meta().deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let old = cluster.status().and_then(|status| status.figures.clone());
    let nodes = match apply_children(&cluster, &context).await {
        Ok(nodes) => nodes,
        Err(Failure::Refused(problem)) => {
            return context.status.write(&cluster, Some(problem), old).await;
        }
        Err(Failure::Error(error)) => return Err(error),
    };

    let name = ClusterName::of(&cluster);
    let reported = context.links.connection(&name).map(|connection| connection.figures);
    let (version, used_bytes) = match &reported {
        Some(figures) => (Some(figures.version.clone()), figures.used_bytes.try_into().ok()),
        None => old.map(|old| (old.version, old.used_bytes)).unwrap_or_default(),
    };
    let ready_replicas =
        nodes.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0);
    let waiting = |message| Some(Reason::WaitingForNodes.because(message));
    let problem = match reported {
        _ if !stateful_set::is_rolled_out(&nodes) => {
            let (wanted, pods) = (cluster.spec.replicas, format!("{CLUSTER_LABEL}={}", name.name));
            waiting(format!(
                "{ready_replicas} of {wanted} nodes are ready; see the pods labelled {pods}"
            ))
        }
        None => waiting(format!("the operator cannot reach {}", name.endpoint())),
        Some(figures) => figures.problem.map(Problem::from),
    };
    let figures = ClusterFigures { ready_replicas, endpoint: name.endpoint(), version, used_bytes };
    context.status.write(&cluster, problem, Some(figures)).await
}

enum Failure {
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

async fn apply_children(
    cluster: &StorageCluster,
    context: &Context,
) -> Result<StatefulSet, Failure> {
    apply(children::client_service(cluster)?, context).await?;
    apply(children::headless_service(cluster)?, context).await?;
    apply(children::disruption_budget(cluster)?, context).await?;
    apply(stateful_set::build(cluster, &context.node_image)?, context).await
}

async fn apply<K>(child: K, context: &Context) -> Result<K, Failure>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned,
{
    let api = Api::<K>::namespaced(context.client.clone(), &child.namespace().unwrap_or_default());
    let name = child.name_any();
    // Applying by force would take over whatever has the name.
    if let Some(existing) = api.get_metadata_opt(&name).await?
        && existing.labels().get(CLUSTER_LABEL) != child.labels().get(CLUSTER_LABEL)
        && existing.owner_references() != child.owner_references()
    {
        let message = format!("{} {name} exists and is not this cluster's", K::kind(&()));
        return Err(Failure::Refused(Reason::NameConflict.because(message)));
    }
    Ok(api.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(child)).await?)
}
