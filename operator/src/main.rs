//! Runnel's Kubernetes operator. It runs the storage nodes of each StorageCluster, declares the
//! other resources to those nodes, and injects sidecars into pods.
//!
//! ```text
//! StorageCluster ──► cluster ──► Secrets, StatefulSet, Services, PodDisruptionBudget
//!
//! Stream, Topic, ──► attached ── Declare, Release ──────────────► storage nodes
//! User, ...             ▲                                              │
//!                       └── connections ◄── one Watch stream for each ─┘
//!                           (which statuses have changed)     cluster
//!
//! Sink, Source ──► attached, and connector ──► Deployment
//!
//! Pod ──► webhook ──► the pod with a sidecar
//! ```
//!
//! Every replica serves the webhook. The replica that holds the Lease also runs the controllers.
//! Nodes never call the Kubernetes API, so data keeps flowing while the operator is down.
//!
//! The operator may use `runnel-crds`, `runnel-model`, `runnel-proto` and `runnel-telemetry`. It
//! reaches a node only through the public `runnel.v1` API, so it can also manage nodes of an older
//! version. To add a kind of resource, see `runnel_crds::visit_attached_kinds`.

mod apply;
mod attached;
mod cluster;
mod connections;
mod connector;
mod context;
mod controller;
mod election;
mod error;
mod events;
mod http;
mod metrics;
mod names;
mod pod;
mod quantity;
mod resource;
mod scope;
mod secrets;
mod settings;
mod status;
mod webhook;

use std::sync::Arc;

use anyhow::Context as _;
use clap::Parser;
use futures::future::join_all;
use kube::{Client, Config};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    context::Context,
    election::Election,
    metrics::Metrics,
    scope::{ClusterCache, Scope},
    settings::Settings,
    webhook::server::Webhook,
};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut settings = Settings::parse();
    settings.log_format.install("info");
    let mut terminate = signal(SignalKind::terminate())?;
    let config = Config::infer().await.context("cannot find a Kubernetes API server")?;
    let client = Client::try_from(config.clone())?;
    let groups =
        client.list_api_groups().await.context("cannot ask the API server what it serves")?;
    settings.is_openshift = groups.groups.iter().any(|group| group.name == "security.openshift.io");
    let settings = Arc::new(settings);
    let metrics = Arc::new(Metrics::new()?);
    let election = Election::new(config, &settings)?;
    let webhook = Webhook::new(client.clone(), settings.clone(), metrics.clone());

    // Every step of a reconcile is safe to repeat, so shutdown does not wait for running
    // reconciles.
    let outcome = tokio::select! {
        () = election.whenever_leading(|| run_controllers(&client, &settings, &metrics)) => Ok(()),
        failure = webhook.clone().run() => failure.context("cannot serve the webhook"),
        failure = http::serve(settings.listen_address(settings.http_port), webhook, metrics.clone()) => failure,
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    };
    election.resign().await;
    outcome
}

/// Runs the controller of every kind in every watched scope, until the future is dropped.
async fn run_controllers(client: &Client, settings: &Arc<Settings>, metrics: &Arc<Metrics>) {
    let _leading = metrics.start_leading();
    let scopes = Scope::each_of(&settings.namespaces);
    let controllers: Vec<_> =
        scopes.iter().map(|scope| (scope, controller::new(client, scope))).collect();
    let clusters: ClusterCache = controllers
        .iter()
        .map(|(scope, controller)| ((*scope).clone(), controller.store()))
        .collect();
    let context =
        &Arc::new(Context::new(client.clone(), clusters, settings.clone(), metrics.clone()));

    let cluster_controllers = controllers
        .into_iter()
        .map(|(scope, controller)| cluster::controller::run(controller, scope, context));
    let attached_controllers = scopes.iter().map(async |scope| {
        // These controllers treat a cluster that is missing from the cache as deleted.
        context.clusters.wait_until_ready().await;
        attached::all_kinds::run(scope, context).await;
    });
    tokio::join!(
        join_all(cluster_controllers),
        join_all(attached_controllers),
        cluster::controller::announce_changes(context),
    );
}
