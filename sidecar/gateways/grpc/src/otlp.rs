//! OTLP over gRPC.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Extension, Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
};
use bytes::Bytes;
use futures::future;
use http_body_util::{BodyExt, Full};
use runnel_agents::otlp::{Encoding, GROWTH_FACTOR, Signal};
use runnel_catalog::Caller;
use runnel_error::{Reason, error};
use runnel_listener::{ConnectionState, LARGE_BYTES, gunzip, too_large};
use runnel_model::BadRows;
use runnel_write::{AgentRequest, Destination, Rejected, WriterPool};
use tonic::Status;

use crate::messages::{EXPORT_LOGS, EXPORT_METRICS, Frame, next_frame, reader};

pub(crate) fn routes(destination: impl Destination) -> Router {
    let method = |signal| {
        post(
            async move |State((destination, writers)),
                        Extension(caller),
                        Extension(connection),
                        request| {
                match export(signal, &destination, &writers, caller, connection, request).await {
                    Ok(rejected) => respond(&signal.response(
                        Encoding::Protobuf,
                        rejected.map(|Rejected { count, message }| (count, message)),
                    )),
                    Err(status) => status.into_http(),
                }
            },
        )
    };
    Router::new()
        .route(EXPORT_LOGS, method(Signal::Logs))
        .route(EXPORT_METRICS, method(Signal::Metrics))
        .with_state((destination, WriterPool::default()))
}

async fn export(
    signal: Signal,
    destination: &impl Destination,
    writers: &WriterPool,
    caller: Caller,
    connection: Arc<ConnectionState>,
    request: Request,
) -> Result<Option<Rejected>, Status> {
    let (parts, body) = request.into_parts();
    let header = |name| {
        parts
            .headers
            .get(name)
            .map(|value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()))
            .unwrap_or_default()
    };
    let frame = next_frame(&mut reader(body), &connection).await?;
    let Frame { is_compressed, message, reservation } =
        frame.ok_or_else(|| error!(Invalid, "the call has no message"))?;
    if is_compressed && header("grpc-encoding") != "gzip" {
        return Err(Status::unimplemented("the only compression that is supported is gzip"));
    }
    let likely_bytes = message.len() * GROWTH_FACTOR * if is_compressed { 16 } else { 2 };
    let read = move |limit_bytes| {
        let body =
            if is_compressed { gunzip(&message, limit_bytes)? } else { Some(message.clone()) };
        let Some(body) = body else { return Ok(None) };
        Ok(signal
            .read(&body, Encoding::Protobuf, limit_bytes)?
            .map(|points| AgentRequest::new(points, &body)))
    };
    let unpacked =
        connection.memory().unpack(likely_bytes.min(LARGE_BYTES), &reservation, read).await?;
    let (request, _unpacked) = unpacked.ok_or_else(too_large)?;
    let stored =
        request.store(destination, writers, &caller, &header("database"), BadRows::SetAside).await;
    stored.map_err(|cause| match cause.reason {
        // Its usual code would make a client drop the rows.
        Reason::DiskFull => Status::unavailable(cause.message),
        _ => cause.into(),
    })
}

fn respond(message: &[u8]) -> Response {
    let framed = Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes(), message].concat());
    let mut trailers = HeaderMap::new();
    trailers.insert(Status::GRPC_STATUS, HeaderValue::from(0));
    let body = Full::new(framed).with_trailers(future::ready(Some(Ok::<_, Infallible>(trailers))));
    ([(CONTENT_TYPE, "application/grpc")], Body::new(body)).into_response()
}
