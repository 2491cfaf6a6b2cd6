//! The HTTP port: writes and statements, probes and metrics.

mod body;
mod problem;
mod sql;
mod write;

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware,
    response::IntoResponse,
    routing::{get, post},
};
use problem::Problem;
use runnel_telemetry::Page;
use tokio::net::TcpListener;

use super::{
    capacity::Capacity,
    connection::{Port, accept},
    guard::guard_http,
    server::{failed, server},
};
use crate::{
    Forwarder, Gate, Node, Security,
    access::{Caller, Door},
    error::{Result, error},
};

const WRITE: &str = "/v1/write/{database}/{table}";
const SQL: &str = "/v1/sql";

pub(super) async fn serve_node(
    gate: &Gate,
    listener: TcpListener,
    capacity: Arc<Capacity>,
) -> Result<()> {
    let ready = async |State(gate): State<Gate>| match gate.member().and_then(Node::check_ready) {
        Ok(()) => Ok("ok\n"),
        Err(cause) if gate.settings().security.is_open() => Err(error!(Unavailable, "{cause}")),
        Err(_) => Err(error!(Unavailable, "not ready")),
    };
    let metrics = async |State(gate): State<Gate>, Extension(caller): Extension<Caller>| {
        exposition(gate.member()?.metrics(&caller).await?)
    };
    let routes = Router::new()
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route(
            WRITE,
            post(async |State(gate): State<Gate>, request| {
                write::answer(gate.member()?, request).await
            }),
        )
        .route(SQL, post(sql::on_node));
    serve(Door::Node(gate.clone()), routes.with_state(gate.clone()), listener, capacity).await
}

/// It is ready whether or not its cluster is.
pub(super) async fn serve_forwarder(
    forwarder: &Forwarder,
    listener: TcpListener,
    capacity: Arc<Capacity>,
) -> Result<()> {
    let routes = Router::new()
        .route("/readyz", get("ok\n"))
        .route(
            WRITE,
            post(async |State(it): State<Forwarder>, request| write::answer(&it, request).await),
        )
        .route(SQL, post(sql::on_forwarder));
    serve(
        forwarder.door(),
        routes.with_state(forwarder.clone()).merge(buffer_metrics(forwarder)),
        listener,
        capacity,
    )
    .await
}

/// A forwarder's metrics name nothing, so this needs no login.
pub(super) async fn serve_metrics(
    forwarder: &Forwarder,
    listener: Option<TcpListener>,
    capacity: Arc<Capacity>,
) -> Result<()> {
    let Some(listener) = listener else { return Ok(()) };
    listen(buffer_metrics(forwarder), Security::default(), listener, capacity).await
}

fn buffer_metrics(forwarder: &Forwarder) -> Router {
    let metrics = async |State(forwarder): State<Forwarder>| exposition(forwarder.metrics()?);
    Router::new().route("/metrics", get(metrics)).with_state(forwarder.clone())
}

/// A process exits if it fails, so to answer is to be alive. Liveness must not depend on the others,
/// or a cluster that starts from cold would have its first nodes killed while they wait.
async fn serve(
    door: Door,
    routes: Router,
    listener: TcpListener,
    capacity: Arc<Capacity>,
) -> Result<()> {
    let security = door.security().clone();
    let routes = routes
        .route("/healthz", get("ok\n"))
        .route_layer(middleware::from_fn_with_state(door, guard_http));
    let wrong_method = Problem(
        StatusCode::METHOD_NOT_ALLOWED,
        error!(Invalid, "the routes under /v1 take POST, and the others GET"),
    );
    let no_route =
        error!(NotFound, "the routes are {WRITE}, {SQL}, /healthz, /readyz and /metrics");
    listen(
        routes.method_not_allowed_fallback(async || wrong_method).fallback(async || no_route),
        security,
        listener,
        capacity,
    )
    .await
}

async fn listen(
    routes: Router,
    security: Security,
    listener: TcpListener,
    capacity: Arc<Capacity>,
) -> Result<()> {
    let connections = accept(listener, Port::Http, security, capacity);
    let served =
        server().accept_http1(true).add_routes(routes.into()).serve_with_incoming(connections);
    served.await.map_err(|cause| failed(&cause))
}

fn exposition(page: Page) -> Result<impl IntoResponse> {
    let text = page.render().map_err(|cause| error!(Internal, "{cause}"))?;
    Ok(([(CONTENT_TYPE, runnel_telemetry::CONTENT_TYPE)], text))
}
