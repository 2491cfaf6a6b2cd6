//! The routes of a node's and of a forwarder's HTTP port.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware,
    response::IntoResponse,
    routing::{get, post},
};
use runnel_auth::Security;
use runnel_catalog::Caller;
use runnel_cluster::{Health, Joined};
use runnel_error::{Result, error};
use runnel_forwarder::Forwarder;
use runnel_ingest::Ingest;
use runnel_listener::{Guard, Port, ResourceLimits, accept, failed, server};
use runnel_query::Queries;
use runnel_status::Reporter;
use runnel_telemetry::Page;
use runnel_write::{Destination, WriterPool};
use tokio::net::TcpListener;

use crate::{agents, console, guard::guard_http, problem::Problem, sql, write};

const WRITE: &str = "/v1/write/{database}/{table}";
const SQL: &str = "/v1/sql";

/// HTTP/1.1 is preferred, because over HTTP/2, curl 7 drops a response that arrives before it has
/// sent its whole body.
const HTTP_PORT: Port = Port::Clients { alpn: &["http/1.1", "h2"] };

/// The services that a node's routes reach. Cheap to clone.
#[derive(Clone)]
pub struct Services {
    pub ingest: Ingest,
    pub queries: Queries,
    pub reporter: Reporter,
    pub health: Health,
}

type Node = State<Joined<Services>>;

/// Serves a storage node's HTTP port. The probes work before the node has joined a cluster.
pub async fn serve_node(
    services: Joined<Services>,
    listener: TcpListener,
    guard: Guard,
    limits: Arc<ResourceLimits>,
) -> Result<()> {
    // The probe needs no login, so a node that has passwords does not say why it is not ready.
    let may_explain = guard.authenticator.security().is_open();
    let ready = async move |State(services): Node| match services
        .get()
        .and_then(|services| services.health.check_ready())
    {
        Ok(()) => Ok("ok\n"),
        Err(cause) if may_explain => Err(Problem::from(error!(Unavailable, "{cause}"))),
        Err(_) => Err(error!(Unavailable, "not ready").into()),
    };
    let metrics = async |State(services): Node, Extension(caller): Extension<Caller>| {
        exposition(services.get()?.reporter.metrics(&caller).await?)
    };
    let writers = WriterPool::default();
    let write = async move |State(services): Node, request| {
        write::handle(&services.get()?.ingest, &writers, request).await
    };
    let sql = async |State(services): Node, request| {
        sql::on_node(services.get().map(|services| services.queries), request).await
    };
    let routes = Router::new()
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route(WRITE, post(write))
        .route(SQL, post(sql));
    let agents = agents::routes(services.map(|services| services.ingest));
    let console = console::routes(services.map(|services| (services.reporter, services.queries)));
    serve(guard, routes.with_state(services).merge(agents).merge(console), listener, limits).await
}

/// Serves a forwarder's HTTP port. A forwarder is ready whether or not its cluster is.
pub async fn serve_forwarder(
    forwarder: &Forwarder,
    listener: TcpListener,
    limits: Arc<ResourceLimits>,
) -> Result<()> {
    let writers = WriterPool::default();
    let write = async move |State(forwarder): State<Forwarder>, request| {
        write::handle(&forwarder, &writers, request).await
    };
    let routes = Router::new()
        .route("/readyz", get("ok\n"))
        .route(WRITE, post(write))
        .route(SQL, post(sql::on_forwarder))
        .with_state(forwarder.clone())
        .merge(agents::routes(Joined::always(forwarder.clone())))
        .merge(forwarder_metrics(forwarder));
    let guard = Guard { authenticator: forwarder.authenticator(), is_managed: false };
    serve(guard, routes, listener, limits).await
}

/// Serves only `/metrics`, with no TLS and no login. A forwarder's metrics name no stream or user.
pub async fn serve_forwarder_metrics(
    forwarder: &Forwarder,
    listener: TcpListener,
    limits: Arc<ResourceLimits>,
) -> Result<()> {
    listen(forwarder_metrics(forwarder), Security::none(forwarder.env()), listener, limits).await
}

fn forwarder_metrics(forwarder: &Forwarder) -> Router {
    let metrics = async |State(forwarder): State<Forwarder>| exposition(forwarder.metrics().await?);
    Router::new().route("/metrics", get(metrics)).with_state(forwarder.clone())
}

/// Adds the guard, the liveness probe, and the responses for unknown routes, and serves them.
///
/// A process exits if it fails, so any response means that it is alive. Liveness must not depend on
/// other nodes, or a cluster that starts from cold would have its first nodes killed while they
/// wait.
async fn serve(
    guard: Guard,
    routes: Router,
    listener: TcpListener,
    limits: Arc<ResourceLimits>,
) -> Result<()> {
    let security = guard.authenticator.security().clone();
    let wrong_method = Problem(
        StatusCode::METHOD_NOT_ALLOWED,
        error!(Invalid, "the routes for writes and statements take POST, and the others GET"),
    );
    let no_route = Problem::from(error!(
        NotFound,
        "the routes are {WRITE}, {SQL}, /ui, /healthz, /readyz and /metrics, and those of line protocol, OTLP and remote write"
    ));
    let routes = routes
        .route("/healthz", get("ok\n"))
        .route_layer(middleware::from_fn_with_state(guard, guard_http))
        .method_not_allowed_fallback(async || wrong_method)
        .fallback(async || no_route);
    listen(routes, security, listener, limits).await
}

async fn listen(
    routes: Router,
    security: Security,
    listener: TcpListener,
    limits: Arc<ResourceLimits>,
) -> Result<()> {
    let connections = accept(listener, HTTP_PORT, security, limits);
    let served =
        server().accept_http1(true).add_routes(routes.into()).serve_with_incoming(connections);
    served.await.map_err(|cause| failed(&cause))
}

/// Renders metrics in Prometheus's text format.
fn exposition(page: Page) -> Result<impl IntoResponse, Problem> {
    let text = page.render().map_err(|cause| error!(Internal, "{cause}"))?;
    Ok(([(CONTENT_TYPE, runnel_telemetry::CONTENT_TYPE)], text))
}
