//! The listeners, from a node's start to its stop.

use std::{
    convert::Infallible,
    fmt::Display,
    sync::{Arc, OnceLock},
    time::Duration,
};

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::{Extension, Router, extract::Request, middleware};
use futures::{FutureExt, future};
use runnel_model::limits;
use runnel_proto::{
    cluster_server::ClusterServer, consumers_server::ConsumersServer,
    peers::peers_server::PeersServer, resources_server::ResourcesServer,
    streams_server::StreamsServer,
};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Status, service::Routes, transport::Server};
use tonic_health::{
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use tower::ServiceExt;

use super::{
    capacity::Capacity,
    connection::{Port, accept},
    guard::guard_grpc,
    http, kafka,
};
use crate::{
    Error, Gate, Node,
    access::{Caller, Door},
    cluster::MESSAGE_BYTES,
    error::{Result, error},
};

/// How long calls get to finish once the node has handed over its leaderships.
const GRACE: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(20);
/// The default of 64 KiB would stall a writer after every batch.
const WINDOW_BYTES: u32 = 4 << 20;
/// A call that waits for room has this much in memory all the same.
const CALL_WINDOW_BYTES: u32 = WINDOW_BYTES / 4;
const FRAME_BYTES: u32 = 1 << 20;
/// Anyone may send one.
const HEALTH_REQUEST_BYTES: usize = 1 << 10;

pub struct Listeners {
    /// For gRPC and Flight.
    pub grpc: TcpListener,
    pub http: TcpListener,
    /// It takes [`Settings::broker`](crate::Settings::broker) for its address.
    pub kafka: Option<TcpListener>,
    /// For the other nodes and the operator, if there may be any.
    pub peers: Option<TcpListener>,
}

/// Serves until `stop` ends, and then stops the node. Fails if the node does, as when its disk fails.
pub async fn serve(gate: Gate, listeners: Listeners, stop: impl Future<Output = ()>) -> Result<()> {
    let (closing, capacity) = (CancellationToken::new(), Arc::new(Capacity::default()));
    let clients = AbortOnDropHandle::new(tokio::spawn(serve_clients(
        gate.clone(),
        listeners.grpc,
        capacity.clone(),
        closing.clone(),
    )));
    let clients = clients.map(|joined| joined.map_err(|cause| failed(&cause))?);
    let others = future::try_join3(
        serve_peers(&gate, listeners.peers, capacity.clone()),
        http::serve_node(&gate, listeners.http, capacity.clone()),
        kafka::serve(&gate, listeners.kafka, capacity),
    );
    let failure = async {
        match gate.enter().await {
            Ok(node) => node.failure.wait().await.clone(),
            Err(error) => error,
        }
    };
    // Peers are served to the end, since the calls that are finishing need them.
    let leaving = async {
        stop.await;
        if let Some(node) = gate.node() {
            node.leave().await;
            node.stopping.cancel();
        }
        closing.cancel();
        tokio::time::sleep(GRACE).await;
    };
    let outcome = tokio::select! {
        served = clients => served,
        served = others => served.map(drop),
        () = leaving => Ok(()),
        failure = failure => Err(failure),
    };
    match gate.node() {
        Some(node) => outcome.and(node.shut_down().await),
        None => outcome,
    }
}

async fn serve_clients(
    gate: Gate,
    listener: TcpListener,
    capacity: Arc<Capacity>,
    closing: CancellationToken,
) -> Result<()> {
    let always = standard_services()?.add_service(ClusterServer::new(gate.clone()));
    let routes = once_member(always, &gate, member_routes)
        .layer(middleware::from_fn_with_state(Door::Node(gate.clone()), guard_grpc));
    let connections = accept(listener, Port::Grpc, gate.settings().security.clone(), capacity);
    let served = server()
        .add_routes(routes.into())
        .serve_with_incoming_shutdown(connections, closing.cancelled());
    served.await.map_err(|cause| failed(&cause))
}

/// Health and reflection.
pub(super) fn standard_services() -> Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(runnel_proto::FILE_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let health = HealthServer::new(HealthService::from_health_reporter(HealthReporter::new()));
    Ok(Routes::new(health.max_decoding_message_size(HEALTH_REQUEST_BYTES))
        .add_service(reflection().build_v1().map_err(|cause| failed(&cause))?)
        .add_service(reflection().build_v1alpha().map_err(|cause| failed(&cause))?))
}

/// Adds the services that need the node to be in a cluster.
fn once_member(always: Routes, gate: &Gate, services: fn(&Node) -> Routes) -> Router {
    let (gate, built) = (gate.clone(), Arc::new(OnceLock::new()));
    always.into_axum_router().fallback(async move |request: Request| match gate.member() {
        Ok(node) => {
            let router = built.get_or_init(|| services(node).prepare().into_axum_router());
            router.clone().oneshot(request).await
        }
        Err(error) => Ok::<_, Infallible>(Status::from(error).into_http()),
    })
}

fn member_routes(node: &Node) -> Routes {
    let limit = limits::REQUEST_BYTES;
    Routes::new(StreamsServer::new(node.clone()).max_decoding_message_size(limit))
        .add_service(ConsumersServer::new(node.clone()).max_decoding_message_size(limit))
        .add_service(ResourcesServer::new(node.clone()))
        .add_service(FlightServiceServer::new(node.clone()).max_decoding_message_size(limit))
}

/// The handshake is this port's only guard.
async fn serve_peers(
    gate: &Gate,
    listener: Option<TcpListener>,
    capacity: Arc<Capacity>,
) -> Result<()> {
    let Some(listener) = listener else { return Ok(()) };
    let peers = PeersServer::new(gate.clone()).max_decoding_message_size(MESSAGE_BYTES);
    let always = Routes::new(peers).add_service(ClusterServer::new(gate.clone()));
    let routes = once_member(always, gate, |node| Routes::new(ResourcesServer::new(node.clone())))
        .layer(Extension(Caller::trusted()));
    let connections = accept(listener, Port::Peers, gate.settings().security.clone(), capacity);
    // One connection carries every group's messages, and a heartbeat must not wait behind rows.
    let mut server = server()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES * 4)
        .max_concurrent_streams(u32::MAX >> 1);
    server
        .add_routes(routes.into())
        .serve_with_incoming(connections)
        .await
        .map_err(|cause| failed(&cause))
}

pub(super) fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .http2_keepalive_interval(Some(KEEPALIVE))
}

pub(super) fn failed(cause: &dyn Display) -> Error {
    error!(Internal, "a listener failed: {cause}")
}
