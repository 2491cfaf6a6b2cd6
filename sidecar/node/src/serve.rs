//! A storage node's ports, from its start to its stop.

use std::time::Duration;

use futures::{
    FutureExt,
    future::{OptionFuture, try_join_all, try_join5},
};
use runnel_auth::Authenticator;
use runnel_error::Result;
use runnel_listener::{Guard, ResourceLimits, failed};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{node::Node, settings::Settings};

/// How long calls get to finish once the node has transferred its leaderships.
const GRACE: Duration = Duration::from_secs(5);

pub struct Listeners {
    /// For gRPC and Flight.
    pub grpc: TcpListener,
    pub http: TcpListener,
    /// Kafka clients are told the address in [`Settings::broker`].
    pub kafka: Option<TcpListener>,
    /// For the clients that are told the addresses in [`Settings::external_brokers`].
    pub external_kafka: Option<TcpListener>,
    pub postgres: Option<TcpListener>,
    pub mqtt: Option<TcpListener>,
    /// For the other nodes and the operator, if there may be any.
    pub peers: Option<TcpListener>,
}

/// Serves until `stop` ends, and then stops the node. Fails if the node does, as when its disk fails.
pub async fn serve(node: Node, listeners: Listeners, stop: impl Future<Output = ()>) -> Result<()> {
    let Settings { data, cluster, security, is_managed, .. } = node.settings().clone();
    let limits = ResourceLimits::new(cluster.storage.env, data);
    let catalog = node.joined(|services| services.cluster.handles.catalog.clone());
    let authenticator = Authenticator::Node { security: security.clone(), catalog };
    let guard = Guard { authenticator: authenticator.clone(), is_managed };
    let api = node.api();
    let closing = CancellationToken::new();

    let grpc = runnel_gateway_grpc::serve_clients(
        api.clone(),
        listeners.grpc,
        guard.clone(),
        limits.clone(),
        closing.clone(),
    );
    let grpc = AbortOnDropHandle::new(tokio::spawn(grpc))
        .map(|joined| joined.map_err(|cause| failed(&cause))?);
    let peers = listeners.peers.map(|listener| {
        runnel_gateway_grpc::serve_peers(
            api,
            node.peer_server(),
            listener,
            security,
            limits.clone(),
        )
    });
    let postgres = listeners.postgres.map(|listener| {
        let services = node.joined(|services| services.postgres.clone());
        runnel_gateway_postgres::serve(services, listener, authenticator.clone(), limits.clone())
    });
    let mqtt = listeners.mqtt.map(|listener| {
        let ingest = node.joined(|services| services.http.ingest.clone());
        runnel_gateway_mqtt::serve(ingest, listener, authenticator.clone(), limits.clone())
    });
    let kafka = listeners.kafka.into_iter().chain(listeners.external_kafka).map(|listener| {
        let services = node.joined(|services| services.kafka.clone());
        runnel_gateway_kafka::serve(services, listener, authenticator.clone(), limits.clone())
    });
    let kafka = try_join_all(kafka);
    let http = runnel_gateway_http::serve_node(
        node.joined(|services| services.http.clone()),
        listeners.http,
        guard,
        limits,
    );

    // Peers are served to the end, because the calls that are finishing need them.
    let leave = async {
        stop.await;
        node.leave().await;
        closing.cancel();
        tokio::time::sleep(GRACE).await;
    };
    let outcome = tokio::select! {
        served = grpc => served,
        served = try_join5(http, if_listening(peers), kafka, if_listening(postgres), if_listening(mqtt)) => served.map(drop),
        () = leave => Ok(()),
        failure = node.run() => Err(failure),
    };
    match node.cluster() {
        Some(cluster) => outcome.and(cluster.shut_down().await),
        None => outcome,
    }
}

/// Runs the gateway of an optional port, and succeeds at once if there is none.
pub(crate) async fn if_listening(gateway: Option<impl Future<Output = Result<()>>>) -> Result<()> {
    OptionFuture::from(gateway).await.unwrap_or(Ok(()))
}
