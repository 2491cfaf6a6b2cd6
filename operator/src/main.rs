//! The operator.
//!
//! ```text
//! StorageCluster ──► cluster ──► Secrets, StatefulSet, Services, PodDisruptionBudget
//!                       └──► links ◄── one Watch stream per cluster ──┐
//! Stream, Pipeline,            │ what changed                         │
//! Topic, ConsumerGroup ──► attached ── Declare, Release ──► storage node
//! User ──► user ──► Secret ──┘
//! ```
//!
//! Nodes never call the Kubernetes API, so data keeps flowing while the operator is down.

mod attached;
mod certificates;
mod cluster;
mod controller;
mod events;
mod links;
mod orphans;
mod secrets;
mod status;
mod user;

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    sync::Arc,
};

use anyhow::Context as _;
use axum::routing::get;
use clap::Parser;
use controller::Context;
use kube::Client;
use runnel_crds::{ConsumerGroup, Pipeline, Stream, Topic};
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

/// Reconciles Runnel's custom resources in all namespaces.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The image of storage nodes whose StorageCluster names none
    #[arg(long, env = "RUNNEL_NODE_IMAGE")]
    node_image: String,
    /// Where /readyz answers, once the StorageClusters have been listed
    #[arg(long, default_value = "0.0.0.0:8080")]
    http: SocketAddr,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(io::stdout().is_terminal()).init();

    let client = Client::try_default().await.context("cannot find a Kubernetes API server")?;
    let clusters = controller::new(&client);
    let context = Arc::new(Context::new(client, clusters.store(), arguments.node_image));

    // An attached resource takes a cluster that is not in the cache for one that is gone.
    let attached = async {
        context.clusters.wait_until_ready().await?;
        let listener =
            TcpListener::bind(arguments.http).await.context("cannot listen for probes")?;
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/readyz", get("ok\n"))).into_future(),
        );
        tracing::info!("reconciling");
        tokio::join!(
            attached::run::<Stream>(&context),
            attached::run::<Pipeline>(&context),
            attached::run::<Topic>(&context),
            attached::run::<ConsumerGroup>(&context),
            user::run(&context),
        );
        Ok(())
    };
    // Every step of a reconcile is safe to repeat, so whichever ends first on a signal ends all.
    tokio::select! {
        () = cluster::run(clusters, &context) => Ok(()),
        outcome = attached => outcome,
    }
}
