//! The HTTP port: probes and metrics.

use axum::{
    Extension, Router, extract::State, http::header::CONTENT_TYPE, middleware,
    response::IntoResponse, routing::get,
};
use runnel_telemetry::Page;
use tokio::net::TcpListener;
use tonic::transport::Server;

use super::{
    connection::{Port, accept},
    guard::guard_http,
    server::failed,
};
use crate::{
    Forwarder, Gate, Node,
    access::{Caller, Door},
    error::{Result, error},
};

pub(super) async fn serve_node(gate: &Gate, listener: TcpListener) -> Result<()> {
    let ready = async |State(gate): State<Gate>| match gate.member().and_then(Node::check_ready) {
        Ok(()) => Ok("ok\n"),
        Err(cause) if gate.settings().security.is_open() => Err(error!(Unavailable, "{cause}")),
        Err(_) => Err(error!(Unavailable, "not ready")),
    };
    let metrics = async |State(gate): State<Gate>, Extension(caller): Extension<Caller>| {
        exposition(gate.member()?.metrics(&caller).await?)
    };
    let routes = Router::new().route("/readyz", get(ready)).route("/metrics", get(metrics));
    serve(Door::Node(gate.clone()), routes.with_state(gate.clone()), listener).await
}

/// It is ready whether or not its cluster is.
pub(super) async fn serve_forwarder(forwarder: &Forwarder, listener: TcpListener) -> Result<()> {
    serve(forwarder.door(), buffer_metrics(forwarder).route("/readyz", get("ok\n")), listener).await
}

/// A forwarder's metrics name nothing, so this needs no login.
pub(super) async fn serve_metrics(
    forwarder: &Forwarder,
    listener: Option<TcpListener>,
) -> Result<()> {
    let Some(listener) = listener else { return Ok(()) };
    axum::serve(listener, buffer_metrics(forwarder)).await.map_err(|cause| failed(&cause))
}

fn buffer_metrics(forwarder: &Forwarder) -> Router {
    let metrics = async |State(forwarder): State<Forwarder>| exposition(forwarder.metrics()?);
    Router::new().route("/metrics", get(metrics)).with_state(forwarder.clone())
}

/// A process exits if it fails, so to answer is to be alive. Liveness must not depend on the others,
/// or a cluster that starts from cold would have its first nodes killed while they wait.
async fn serve(door: Door, routes: Router, listener: TcpListener) -> Result<()> {
    let connections = accept(listener, Port::Clients, door.security().clone());
    let routes = routes
        .route("/healthz", get("ok\n"))
        .route_layer(middleware::from_fn_with_state(door, guard_http));
    let served = Server::builder()
        .accept_http1(true)
        .add_routes(routes.into())
        .serve_with_incoming(connections);
    served.await.map_err(|cause| failed(&cause))
}

fn exposition(page: Page) -> Result<impl IntoResponse> {
    let text = page.render().map_err(|cause| error!(Internal, "{cause}"))?;
    Ok(([(CONTENT_TYPE, runnel_telemetry::CONTENT_TYPE)], text))
}
