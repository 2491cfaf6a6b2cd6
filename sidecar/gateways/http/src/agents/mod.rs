//! The routes that monitoring agents write to: line protocol, OTLP and Prometheus remote write.

mod influx;
mod otlp;
mod remote_write;
mod writer;

use axum::{
    Router,
    routing::{get, post},
};
pub(crate) use influx::{PING, login_in_query};
use runnel_agents::otlp::Signal;
use runnel_cluster::Joined;
use runnel_write::{Destination, WriterPool};

use self::{influx::Version, writer::Writer};

pub(crate) fn routes(destination: Joined<impl Destination>) -> Router {
    let writer = Writer { destination, writers: WriterPool::default() };
    Router::new()
        .route(PING, get(influx::ping))
        .route("/query", post(influx::create_database))
        .route("/write", post(|writer, request| influx::write(Version::One, writer, request)))
        .route(
            "/api/v2/write",
            post(|writer, request| influx::write(Version::Two, writer, request)),
        )
        .route(
            "/api/v3/write_lp",
            post(|writer, request| influx::write(Version::Three, writer, request)),
        )
        .route(
            "/v1/metrics",
            post(|writer, request| otlp::export(Signal::Metrics, writer, request)),
        )
        .route("/v1/logs", post(|writer, request| otlp::export(Signal::Logs, writer, request)))
        .route("/api/v1/write", post(remote_write::write))
        .with_state(writer)
}
