//! A forwarder's ports, from its start to its stop.

use futures::future::try_join4;
use runnel_cluster::Joined;
use runnel_error::Result;
use runnel_forwarder::Forwarder;
use runnel_listener::ResourceLimits;
use runnel_write::Destination;
use tokio::net::TcpListener;

use crate::serve::if_listening;

pub struct ForwarderListeners {
    /// For gRPC and Flight.
    pub grpc: TcpListener,
    pub http: TcpListener,
    pub mqtt: Option<TcpListener>,
    /// For `/metrics` alone, with no TLS and no login.
    pub metrics: Option<TcpListener>,
}

/// Serves until `stop` ends, and then drains the buffer. Fails if rows are still waiting after that.
pub async fn serve_forwarder(
    forwarder: Forwarder,
    listeners: ForwarderListeners,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let limits = ResourceLimits::new(forwarder.env().clone(), forwarder.folder().into());
    let metrics = listeners.metrics.map(|listener| {
        runnel_gateway_http::serve_forwarder_metrics(&forwarder, listener, limits.clone())
    });
    let has_mqtt = listeners.mqtt.is_some();
    let mqtt = listeners.mqtt.map(|listener| {
        runnel_gateway_mqtt::serve(
            Joined::always(forwarder.clone()),
            listener,
            forwarder.authenticator(),
            limits.clone(),
        )
    });
    let served = try_join4(
        runnel_gateway_grpc::serve_forwarder(&forwarder, listeners.grpc, limits.clone()),
        runnel_gateway_http::serve_forwarder(&forwarder, listeners.http, limits),
        if_listening(metrics),
        if_listening(mqtt),
    );
    tokio::select! {
        served = served => served.map(drop),
        () = forwarder.follow_mqtt_routes(), if has_mqtt => Ok(()),
        outcome = forwarder.run(stop) => outcome,
    }
}
