//! The operator.
//!
//! ```text
//! StorageCluster ──► cluster ──► Secrets, StatefulSet, Services, PodDisruptionBudget
//!                       └──► links ◄── one Watch stream per cluster ──┐
//! Stream, Pipeline,            │ what changed                         │
//! Topic, ConsumerGroup ──► attached ── Declare, Release ──► storage node
//! User ──► user ──► Secret ──┘
//! Pod ──► webhook ──► the pod with a sidecar
//! ```
//!
//! Every replica serves the webhook, and the one that holds the lease does the rest. Nodes never
//! call the Kubernetes API, so data keeps flowing while the operator is down.

mod attached;
mod certificates;
mod cluster;
mod controller;
mod election;
mod events;
mod links;
mod metrics;
mod names;
mod quantity;
mod scope;
mod secrets;
mod status;
mod webhook;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context as _;
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use clap::Parser;
use controller::Context;
use election::Election;
use futures::future::join_all;
use k8s_openapi::api::core::v1::ResourceRequirements;
use kube::{Client, Config};
use metrics::Metrics;
use runnel_crds::{ConsumerGroup, Pipeline, Stream, Topic};
use runnel_telemetry::LogFormat;
use scope::{Clusters, Scope};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use webhook::Webhook;

/// Reconciles Runnel's custom resources, and adds sidecars to the pods that ask for one.
#[derive(Parser)]
#[command(version)]
struct Settings {
    /// The image of storage nodes and sidecars whose StorageCluster names none
    #[arg(long, env = "RUNNEL_NODE_IMAGE")]
    node_image: String,
    /// The name of the Lease, and of the webhook's Service and configuration
    #[arg(long, default_value = "runnel-operator")]
    name: String,
    /// The namespaces to watch [default: all]
    #[arg(long, value_delimiter = ',')]
    namespaces: Vec<String>,
    /// What tells this replica from the others in the Lease
    #[arg(long, env = "HOSTNAME")]
    identity: String,
    /// Where /healthz, /readyz and /metrics answer
    #[arg(long, default_value = "0.0.0.0:8080")]
    http: SocketAddr,
    /// Where to serve the webhook that injects sidecars [default: nowhere]
    #[arg(long)]
    webhook: Option<SocketAddr>,
    /// A sidecar's requests and limits, in JSON
    #[arg(long, default_value = "{}", value_parser = |text: &str| serde_json::from_str::<ResourceRequirements>(text))]
    sidecar_resources: ResourceRequirements,
    /// The form of its own logs, and of those of nodes and sidecars
    #[arg(long, env = LogFormat::VARIABLE, value_enum, default_value_t)]
    log_format: LogFormat,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let settings = Arc::new(Settings::parse());
    settings.log_format.install("info");
    let mut terminate = signal(SignalKind::terminate())?;
    let config = Config::infer().await.context("cannot find a Kubernetes API server")?;
    let (client, metrics) = (Client::try_from(config.clone())?, Arc::new(Metrics::new()?));
    let election = Election::new(config, &settings)?;
    let webhook = Webhook::new(client.clone(), settings.clone(), metrics.clone());

    // Every step of a reconcile is safe to repeat, so none is waited for.
    let outcome = tokio::select! {
        () = election.whenever_leading(|| reconcile(&client, &settings, &metrics)) => Ok(()),
        failure = webhook.clone().run() => failure.context("cannot serve the webhook"),
        failure = serve_http(settings.http, webhook, metrics.clone()) => failure,
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    };
    election.resign().await;
    outcome
}

async fn reconcile(client: &Client, settings: &Arc<Settings>, metrics: &Arc<Metrics>) {
    let _leading = metrics.lead();
    let scopes = Scope::each_of(&settings.namespaces);
    let controllers: Vec<_> =
        scopes.iter().map(|scope| (scope, controller::new(client, scope))).collect();
    let clusters =
        controllers.iter().map(|(scope, it)| ((*scope).clone(), it.store())).collect::<Clusters>();
    let context =
        &Arc::new(Context::new(client.clone(), clusters, settings.clone(), metrics.clone()));

    let of_clusters = controllers.into_iter().map(|(scope, it)| cluster::run(it, scope, context));
    let of_attached = scopes.iter().map(async |scope| {
        // An attached resource takes a cluster that is not in the cache for one that is gone.
        context.clusters.until_listed().await;
        tokio::join!(
            attached::run::<Stream>(scope, context),
            attached::run::<Pipeline>(scope, context),
            attached::run::<Topic>(scope, context),
            attached::run::<ConsumerGroup>(scope, context),
            attached::user::run(scope, context),
        );
    });
    tokio::join!(join_all(of_clusters), join_all(of_attached), cluster::follow_cache(context));
}

async fn serve_http(
    address: SocketAddr,
    webhook: Arc<Webhook>,
    metrics: Arc<Metrics>,
) -> anyhow::Result<()> {
    let ready = async move || match webhook.is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the webhook has no certificate yet\n"),
    };
    let scrape = async move || {
        let page = metrics.page().render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        page.map(|text| ([(CONTENT_TYPE, runnel_telemetry::CONTENT_TYPE)], text))
    };
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    Ok(axum::serve(listener, routes).await?)
}
