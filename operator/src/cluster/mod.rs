//! The StorageCluster controller: keep the Secrets, consult the nodes, build the children, apply them, and report.

mod children;
mod figures;
mod nodes;
mod rollout;
mod security;
mod stateful_set;

use std::{collections::HashMap, fmt::Debug, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{apps::v1::StatefulSet, core::v1::Service, policy::v1::PodDisruptionBudget},
    jiff::Timestamp,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{Controller, controller::Action, reflector::ObjectRef, watcher},
};
use rollout::Rollout;
use runnel_crds::StorageCluster;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    controller::{
        self, CLUSTER_LABEL, ClusterName, Context, Error, FIELD_MANAGER, Failure, Guarded,
    },
    links::Event,
    secrets,
    status::Reason,
};

const CACHE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// No event tells when a pod that is not ready starts to answer.
const UNLINKED_INTERVAL: Duration = Duration::from_secs(1);
/// A timer that is set for months would miss a change of the clock.
const RENEWAL_CHECK_INTERVAL: Duration = Duration::from_hours(1);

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
    let controller = secrets::follow(controller, client, security::secret_names)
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
    match converge(&cluster, &context).await {
        Ok(next) => Ok(next),
        Err(Failure::Refused(problem)) => {
            context.status.write(&cluster, Some(problem), figures::last_written(&cluster)).await
        }
        Err(Failure::Error(error)) => Err(error),
    }
}

async fn converge(cluster: &StorageCluster, context: &Context) -> Result<Action, Failure> {
    let (name, client) = (ClusterName::of(cluster), &context.client);
    let secured = security::provide(cluster, client).await?;
    let existing =
        Api::<StatefulSet>::namespaced(client.clone(), &name.namespace).get_opt(&name.name).await?;
    if existing
        .as_ref()
        .and_then(|it| it.annotations().get(security::VERSION_ANNOTATION))
        .is_some_and(|mounted| *mounted != secured.version)
    {
        security::hasten(&name, &secured.version, client).await?;
    }
    let running = existing.as_ref().and_then(|pods| pods.spec.as_ref()?.replicas).unwrap_or(0);
    let findings = nodes::consult(cluster, running, &secured.authority, context).await;
    let rollout = match &existing {
        Some(existing) => rollout::guard(existing, client).await?,
        None => Rollout::Free,
    };
    apply(children::client_service(cluster)?, context).await?;
    apply(children::headless_service(cluster)?, context).await?;
    apply(children::disruption_budget(cluster)?, context).await?;
    let mut pods = stateful_set::build(cluster, findings.pods, rollout, &context.node_image)?;
    pods.annotations_mut().insert(security::VERSION_ANNOTATION.into(), secured.version.clone());
    let pods = apply(pods, context).await?;

    let is_linked = context.links.connection(&name).is_some();
    let waiting = |message| Reason::WaitingForNodes.because(message);
    let problem = findings.problem().or(secured.problem.clone()).or_else(|| {
        if !stateful_set::is_rolled_out(&pods) {
            Some(waiting(format!(
                "waiting for the pods labelled {CLUSTER_LABEL}={} to be up to date and ready",
                name.name
            )))
        } else {
            (!is_linked)
                .then(|| waiting(format!("the operator cannot reach {}", name.peer_endpoint())))
        }
    });
    let figures = figures::build(cluster, &pods, &secured, findings.figures);
    let next = context.status.write(cluster, problem, Some(figures)).await?;
    Ok(if !is_linked {
        Action::requeue(UNLINKED_INTERVAL)
    } else if next == Action::await_change() {
        let left = secured.next_renewal.duration_since(Timestamp::now());
        Action::requeue(Duration::try_from(left).unwrap_or_default().min(RENEWAL_CHECK_INTERVAL))
    } else {
        next
    })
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
