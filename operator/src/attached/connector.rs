//! The controller of Sinks and Sources. It declares a connector's group like any attached resource, and
//! then runs its pods.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    ResourceExt,
    runtime::{controller::Action, watcher},
};
use runnel_crds::{Connector, PodSettings};
use runnel_model::credentials;
use runnel_proto::{GroupDeclaration, declare_request::Declaration, resource_status::Figures};

use super::{
    admission::{cluster_of, databases_of},
    controller::{run_with, write_status},
    declare::declare,
    release::finalize,
};
use crate::{
    apply::apply,
    connector::{
        deployment::{self, Manifest},
        health,
    },
    context::Context,
    controller,
    error::{Error, Failure},
    names::CONNECTOR_LABEL,
    resource::is_being_deleted,
    scope::Scope,
    secrets::{reader::SecretReader, watch::watch_secrets},
    status::problem::{Problem, Reason},
};

pub(super) async fn run<K: Connector>(scope: &Scope, context: &Arc<Context>) {
    let client = &context.client;
    let children = watcher::Config::default().labels(CONNECTOR_LABEL);
    let controller =
        watch_secrets(controller::new(client, scope), scope.api(client), secret_names::<K>)
            .owns(scope.api::<Deployment>(client), children);
    run_with(controller, scope, context, reconcile::<K>).await;
}

/// The login to Runnel comes first.
fn secret_names<K: Connector>(connector: &K) -> Vec<String> {
    let workload = connector.workload();
    [workload.credentials].into_iter().chain(workload.secret_name).map(Into::into).collect()
}

async fn reconcile<K: Connector>(connector: K, context: Arc<Context>) -> Result<Action, Error> {
    if is_being_deleted(&connector) {
        return finalize(&connector, Vec::new, &context).await;
    }
    let problem = match converge(&connector, &context).await {
        Ok(next) => return Ok(next),
        Err(Failure::Refused(problem)) => problem,
        Err(Failure::Error(error)) => return Err(error),
    };
    // Other problems leave the pods as they are, so that a bad edit or a restarting cluster stops no delivery.
    let is_barred = matches!(problem.reason, Reason::NameConflict | Reason::NamespaceNotAllowed);
    if (is_barred || connector.workload().replicas == 0)
        && let Err(Failure::Error(error)) =
            run_pods(&connector, &Manifest::of(&connector, &[]), 0, &context).await
    {
        return Err(error);
    }
    context.status.write_problem(&connector, problem).await
}

async fn converge<K: Connector>(connector: &K, context: &Context) -> Result<Action, Failure> {
    let workload = connector.workload();
    let checked = connector.check().and_then(|()| workload.pod.map_or(Ok(()), PodSettings::check));
    checked.map_err(|cause| Failure::Refused(Reason::InvalidSpec.because(cause)))?;

    let databases = databases_of(connector, context);
    if let Some(stream) = connector.written_stream().filter(|_| !databases.is_empty())
        && !databases.iter().any(|database| database.to_lowercase() == **stream.database())
    {
        let message = format!(
            "the namespace is confined to the databases {}, and {stream} is in another",
            databases.join(", ")
        );
        return Err(Failure::Refused(Reason::NamespaceNotAllowed.because(message)));
    }

    let namespace = connector.namespace().unwrap_or_default();
    let mut secrets = Vec::new();
    for name in secret_names(connector) {
        secrets.push(SecretReader::fetch(&context.client, &namespace, &name).await?);
    }
    let versions: Result<Vec<_>, _> = secrets.iter().map(SecretReader::version).collect();
    let manifest = Manifest::of(connector, &versions.map_err(Failure::Refused)?);
    secrets[0].require(credentials::USERNAME).map_err(Failure::Refused)?;
    let group = GroupDeclaration {
        user: secrets[0].text(credentials::USERNAME).trim().into(),
        ..connector.group()
    };

    let status = declare(connector, Declaration::Group(group), context).await?;
    if let Some(problem) = status.problem {
        return Err(Failure::Refused(Problem::from(problem)));
    }
    run_pods(connector, &manifest, workload.replicas, context).await?;

    let reported =
        if let Some(Figures::Group(group)) = status.figures { group } else { Default::default() };
    let problem = health::problem(connector, &reported.reports, &manifest.revision);
    Ok(write_status(connector, problem, Some(health::figures(connector, reported)), context)
        .await?)
}

async fn run_pods<K: Connector>(
    connector: &K,
    manifest: &Manifest,
    replicas: i32,
    context: &Context,
) -> Result<(), Failure> {
    let cluster = context.clusters.get(&cluster_of(connector));
    let spec = cluster.as_ref().and_then(|cluster| Some(&cluster.0.as_ref().ok()?.spec));
    let deployment = deployment::build(connector, manifest, replicas, spec, &context.settings)?;
    apply(deployment, &context.client).await.map(drop)
}
