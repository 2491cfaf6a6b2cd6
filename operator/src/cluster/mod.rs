//! The StorageCluster controller: keep the Secrets, consult the nodes, build the children, apply them, and report.

mod apply;
mod children;
mod claims;
mod figures;
mod nodes;
mod rollout;
mod security;
mod stateful_set;

use std::{collections::HashMap, sync::Arc, time::Duration};

use apply::apply;
use futures::{StreamExt, stream};
use k8s_openapi::{
    api::{apps::v1::StatefulSet, core::v1::Service, policy::v1::PodDisruptionBudget},
    jiff::Timestamp,
};
use kube::{
    Api, Resource, ResourceExt,
    runtime::{Controller, controller::Action, reflector::ObjectRef, watcher},
};
use rollout::Rollout;
use runnel_crds::StorageCluster;

use crate::{
    controller::{self, Context, Error, Failure, Guarded, is_going},
    links::Event,
    names::{CLUSTER_LABEL, ClusterName},
    scope::Scope,
    secrets,
    status::Reason,
};

const CACHE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// No event tells when a pod that is not ready starts to answer.
const UNLINKED_INTERVAL: Duration = Duration::from_secs(1);
/// A timer that is set for months would miss a change of the clock.
const RENEWAL_CHECK_INTERVAL: Duration = Duration::from_hours(1);

pub(crate) async fn run(
    controller: Controller<Guarded<StorageCluster>>,
    scope: &Scope,
    context: &Arc<Context>,
) {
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
    let controller = secrets::follow(controller, scope.api(client), security::secret_names)
        .owns(scope.api::<StatefulSet>(client), children.clone())
        .owns(scope.api::<Service>(client), children.clone())
        .owns(scope.api::<PodDisruptionBudget>(client), children)
        .reconcile_on(triggers);
    controller::run(controller, context, ClusterName::of, reconcile).await;
}

/// Tells attached resources when their cluster's spec changes or it goes. A controller is not
/// called for a deleted object, so the cache is where that shows.
pub(crate) async fn follow_cache(context: &Context) {
    let mut known = HashMap::new();
    loop {
        tokio::time::sleep(CACHE_CHECK_INTERVAL).await;
        let clusters = context.clusters.all();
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
    if is_going(&cluster) {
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
    apply(children::client_service(cluster)?, client).await?;
    apply(children::headless_service(cluster)?, client).await?;
    apply(children::disruption_budget(cluster)?, client).await?;
    let mut pods = stateful_set::build(cluster, findings.pods, rollout, &context.settings)?;
    pods.annotations_mut().insert(security::VERSION_ANNOTATION.into(), secured.version.clone());
    if let Some(existing) = &existing {
        stateful_set::keep_claim_templates(&mut pods, existing);
    }
    let pods = apply(pods, client).await?;
    let claims = claims::grow(cluster, findings.pods, client).await?;

    let is_linked = context.links.connection(&name).is_some();
    let waiting = |message| Reason::WaitingForNodes.because(message);
    // A full disk may be why growth was asked for, so neither hides the other.
    let problem = [findings.problem(), claims.refusal]
        .into_iter()
        .flatten()
        .reduce(|first, next| first.and(&next));
    let problem = problem.or(secured.problem.clone()).or_else(|| {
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
    let figures = figures::build(cluster, &pods, &secured, claims.size, findings.figures);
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
