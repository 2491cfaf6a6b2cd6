//! Decides who may call each gRPC service.

use std::sync::Arc;

use axum::{
    extract::{Extension, Request, State},
    middleware::Next,
    response::Response,
};
use runnel_listener::{Audience, ConnectionState, Guard};
use tonic::Status;
use tracing::Instrument;

use crate::messages::limit_memory;

/// Who may call a method. One that is not named here is only for the operator, so a new service is
/// closed by default.
fn audience_of(path: &str) -> Audience {
    match path.trim_start_matches('/').split_once('/').unwrap_or_default() {
        ("grpc.health.v1.Health", _) => Audience::Anyone,
        (
            "runnel.v1.Streams"
            | "runnel.v1.Consumers"
            | "runnel.v1.Connectors"
            | "arrow.flight.protocol.FlightService"
            | "opentelemetry.proto.collector.logs.v1.LogsService"
            | "opentelemetry.proto.collector.metrics.v1.MetricsService"
            | "grpc.reflection.v1.ServerReflection"
            | "grpc.reflection.v1alpha.ServerReflection",
            _,
        ) => Audience::Users,
        ("runnel.v1.Cluster", "Survey" | "Backup" | "RecordBackup" | "Restore" | "Recover")
        | ("runnel.v1.Buffer", _) => Audience::System,
        _ => Audience::Operator,
    }
}

/// Refuses the call, or adds its `Caller` to its extensions and limits its memory.
pub(crate) async fn guard_grpc(
    State(guard): State<Guard>,
    Extension(connection): Extension<Arc<ConnectionState>>,
    mut request: Request,
    next: Next,
) -> Response {
    let audience = audience_of(request.uri().path());
    match guard.admit(&connection, audience, request.headers()).await {
        Ok(None) => next.run(request).await,
        Ok(Some(caller)) => {
            request.extensions_mut().insert(caller);
            let span = tracing::debug_span!("grpc", method = request.uri().path());
            let response =
                next.run(limit_memory(request, connection.clone())).instrument(span).await;
            connection.metered(response)
        }
        Err(refusal) => Status::from(refusal).into_http(),
    }
}
