//! The operator's probes and metrics endpoint.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio::net::TcpListener;

use crate::{metrics::Metrics, webhook::server::Webhook};

/// Serves `/healthz`, `/readyz` and `/metrics`. Returns only if that fails.
pub(crate) async fn serve(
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
