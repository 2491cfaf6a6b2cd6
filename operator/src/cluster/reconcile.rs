//! One reconcile of a StorageCluster.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::apps::v1::StatefulSet, jiff::Timestamp};
use kube::{Api, ResourceExt, runtime::controller::Action};
use runnel_crds::StorageCluster;

use super::{
    backup, children, claims, external, figures, membership,
    pods::Pods,
    security::{self, SECRET_VERSION_ANNOTATION},
    stateful_set,
};
use crate::{
    apply::apply,
    context::Context,
    error::{Error, Failure},
    names::{self, ClusterName},
    resource::{is_being_deleted, ready_condition},
    status::problem::{Problem, Reason},
};

/// A cluster without a connection is polled, because no event says when an unready pod starts to
/// answer.
const DISCONNECTED_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Certificates are checked this often, because a timer set for months would miss a change of the
/// clock.
const RENEWAL_CHECK_INTERVAL: Duration = Duration::from_hours(1);

pub(super) async fn reconcile(
    cluster: StorageCluster,
    context: Arc<Context>,
) -> Result<Action, Error> {
    if is_being_deleted(&cluster) {
        return Ok(Action::await_change());
    }
    match converge(&cluster, &context).await {
        Ok(next) => Ok(next),
        Err(Failure::Refused(problem)) => context.status.write_problem(&cluster, problem).await,
        Err(Failure::Error(error)) => Err(error),
    }
}

async fn converge(cluster: &StorageCluster, context: &Context) -> Result<Action, Failure> {
    let name = ClusterName::of(cluster);
    let client = &context.client;

    cluster.spec.check().map_err(|cause| Failure::Refused(Reason::InvalidSpec.because(cause)))?;

    // Maintain the Secrets, whose certificate names the addresses outside Kubernetes.
    let existing =
        Api::<StatefulSet>::namespaced(client.clone(), &name.namespace).get_opt(&name.name).await?;
    let replicas = existing.as_ref().map_or(0, stateful_set::replicas);
    let external =
        external::reconcile(cluster, replicas.max(cluster.spec.replicas), client).await?;
    let secrets = security::ensure_secrets(cluster, &external, client).await?;
    let mounted_version =
        existing.as_ref().and_then(|set| set.annotations().get(SECRET_VERSION_ANNOTATION));
    if mounted_version.is_some_and(|mounted| *mounted != secrets.version) {
        security::refresh_mounts(&name, &secrets.version, client).await?;
    }

    // Ask the nodes how many pods they need, and decide how to replace outdated pods.
    let membership = membership::reconcile(cluster, replicas, &secrets.authority, context).await?;
    let pods = match &existing {
        Some(set) => {
            Pods::observe(set, membership.figures.as_ref(), &secrets.authority, client).await?
        }
        None => Pods::default(),
    };
    let rollout = pods.rollout();

    // Apply the children.
    apply(children::client_service(cluster)?, client).await?;
    apply(children::headless_service(cluster)?, client).await?;
    apply(children::disruption_budget(cluster)?, client).await?;
    let mut set = stateful_set::build(cluster, membership.replicas, rollout, &context.settings)?;
    set.annotations_mut().insert(SECRET_VERSION_ANNOTATION.into(), secrets.version.clone());
    if let Some(existing) = &existing {
        stateful_set::keep_claim_templates(&mut set, existing);
    }
    let set = apply(set, client).await?;
    let claims = claims::grow(cluster, membership.replicas, client).await?;
    backup::schedule(cluster, context).await?;

    // Write the status. A full disk may be the reason for growing the claims, so both problems are
    // shown.
    let is_connected = context.connections.get(&name).is_some();
    let is_rolled_out = stateful_set::is_rolled_out(&set);
    let problem = [membership.problem(), claims.problem]
        .into_iter()
        .flatten()
        .reduce(|first, next| first.and(&next));
    let problem = problem
        .or(secrets.problem.clone())
        .or_else(|| waiting_for_pods(&name, is_rolled_out, is_connected))
        .or(external.problem);
    let last_reason = ready_condition(cluster).map(|ready| ready.reason.as_str());
    let problem = rollout.explain(problem, last_reason, is_rolled_out);
    let mut figures = figures::build(cluster, &set, &secrets, claims.size, membership.figures);
    figures.external = external.ports;
    if is_rolled_out && is_connected {
        figures.image = Some(context.settings.image_for(Some(&cluster.spec)).into());
    }
    let next = context.status.write(cluster, problem, Some(figures)).await?;

    // Pods are deleted last, so that a full restart is announced even if the operator dies during
    // it.
    pods.delete_for(rollout, &set, client).await?;

    Ok(if !is_connected {
        Action::requeue(DISCONNECTED_POLL_INTERVAL)
    } else if next == Action::await_change() {
        let until_renewal = secrets.next_renewal.duration_since(Timestamp::now());
        Action::requeue(
            Duration::try_from(until_renewal).unwrap_or_default().min(RENEWAL_CHECK_INTERVAL),
        )
    } else {
        next
    })
}

fn waiting_for_pods(
    cluster: &ClusterName,
    is_rolled_out: bool,
    is_connected: bool,
) -> Option<Problem> {
    let message = if !is_rolled_out {
        format!(
            "waiting for the pods labelled {} to be up to date and ready",
            names::selector(&cluster.name)
        )
    } else if !is_connected {
        format!("the operator cannot reach {}", cluster.peer_endpoint())
    } else {
        return None;
    };
    Some(Reason::WaitingForNodes.because(message))
}
