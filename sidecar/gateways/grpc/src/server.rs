//! A storage node's two gRPC ports: one for clients, and one for its peers and the operator.

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock},
};

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::{Extension, Router, body::Body, extract::Request, middleware};
use runnel_auth::Security;
use runnel_catalog::Caller;
use runnel_cluster::{Joined, MESSAGE_BYTES, PeerServer};
use runnel_error::Result;
use runnel_listener::{Guard, Port, ResourceLimits, WINDOW_BYTES, accept, failed, server};
use runnel_model::limits;
use runnel_proto::{
    cluster_server::ClusterServer,
    connectors_server::ConnectorsServer,
    consumers_server::ConsumersServer,
    peers::{
        RpcRequest, RpcResponse,
        peers_server::{Peers, PeersServer},
    },
    resources_server::ResourcesServer,
    streams_server::StreamsServer,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status, service::Routes};
use tower::ServiceExt;

use crate::{
    call::CallResult,
    cluster::NodeApi,
    guard::guard_grpc,
    otlp,
    services::Services,
    standard::{GRPC_PORT, standard_services},
};

/// Serves clients until `closing` is cancelled, and then lets their calls finish.
pub async fn serve_clients(
    node: NodeApi,
    listener: TcpListener,
    guard: Guard,
    limits: Arc<ResourceLimits>,
    closing: CancellationToken,
) -> Result<()> {
    let connections = accept(listener, GRPC_PORT, guard.authenticator.security().clone(), limits);
    let always = standard_services()?.add_service(ClusterServer::new(node.clone()));
    let routes = once_joined(always, node.services, client_routes)
        .layer(middleware::from_fn_with_state(guard, guard_grpc));
    let served = server()
        .add_routes(routes.into())
        .serve_with_incoming_shutdown(connections, closing.cancelled());
    served.await.map_err(|cause| failed(&cause))
}

/// Serves other nodes and the operator. The TLS handshake is this port's only guard.
pub async fn serve_peers(
    node: NodeApi,
    peers: PeerServer,
    listener: TcpListener,
    security: Security,
    limits: Arc<ResourceLimits>,
) -> Result<()> {
    let peers = PeersServer::new(PeerApi(peers)).max_decoding_message_size(MESSAGE_BYTES);
    let always = Routes::new(peers).add_service(ClusterServer::new(node.clone()));
    let operator_routes = |services| Routes::new(ResourcesServer::new(services));
    let routes =
        once_joined(always, node.services, operator_routes).layer(Extension(Caller::trusted()));
    // One connection carries every group's messages, and a heartbeat must not wait behind rows.
    let mut server = server()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES * 4)
        .max_concurrent_streams(u32::MAX >> 1);
    let connections = accept(listener, Port::Peers, security, limits);
    server
        .add_routes(routes.into())
        .serve_with_incoming(connections)
        .await
        .map_err(|cause| failed(&cause))
}

fn client_routes(services: Services) -> Routes {
    let limit = limits::REQUEST_BYTES;
    Routes::from(
        otlp::routes(services.ingest.clone())
            .fallback(async || Status::unimplemented("").into_http::<Body>()),
    )
    .add_service(StreamsServer::new(services.clone()).max_decoding_message_size(limit))
    .add_service(ConsumersServer::new(services.clone()).max_decoding_message_size(limit))
    .add_service(ConnectorsServer::new(services.clone()))
    .add_service(ResourcesServer::new(services.clone()))
    .add_service(FlightServiceServer::new(services).max_decoding_message_size(limit))
}

/// Adds the routes that exist only once the node is in a cluster. They are built at the first call
/// after it has joined.
fn once_joined(
    always: Routes,
    services: Joined<Services>,
    routes: fn(Services) -> Routes,
) -> Router {
    let built = Arc::new(OnceLock::new());
    let router = move || match built.get() {
        Some(router) => Ok(Router::clone(router)),
        None => services.get().map(|services| {
            built.get_or_init(|| routes(services).prepare().into_axum_router()).clone()
        }),
    };
    always.into_axum_router().fallback(async move |request: Request| match router() {
        Ok(router) => router.oneshot(request).await,
        Err(error) => Ok::<_, Infallible>(Status::from(error).into_http()),
    })
}

/// The one gRPC method that carries every RPC between nodes.
struct PeerApi(PeerServer);

#[tonic::async_trait]
impl Peers for PeerApi {
    async fn call(&self, request: tonic::Request<RpcRequest>) -> CallResult<RpcResponse> {
        Ok(Response::new(RpcResponse { body: self.0.serve(request.into_inner()).await? }))
    }
}
