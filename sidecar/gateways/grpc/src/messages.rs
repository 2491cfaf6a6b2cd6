//! Reads a gRPC call's messages, each once its memory is reserved.
//!
//! The messages of a write bypass tonic's decoder. It would read a whole message before any
//! reservation, and keep a buffer of the largest one's size for as long as the call lasts.

use std::{io, sync::Arc};

use axum::{body::Body, extract::Request};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use runnel_catalog::Caller;
use runnel_error::{Result, error};
use runnel_listener::{ConnectionState, Reservation, broken};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;
use tonic::{Status, Streaming};

use crate::call::{ResponseStream, into_caller_and_message};

pub(crate) const WRITE: &str = "/runnel.v1.Streams/Write";
pub(crate) const DO_PUT: &str = "/arrow.flight.protocol.FlightService/DoPut";
pub(crate) const EXPORT_LOGS: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";
pub(crate) const EXPORT_METRICS: &str =
    "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";

type Messages = ResponseStream<(Bytes, Reservation)>;

/// Carries a write's messages past tonic, in the request's extensions. An extension must be
/// `Clone`.
#[derive(Clone)]
struct WriteMessages(Arc<Mutex<Option<Messages>>>);

/// One message as it was sent.
pub(crate) struct Frame {
    pub(crate) is_compressed: bool,
    pub(crate) message: Bytes,
    pub(crate) reservation: Reservation,
}

pub(crate) fn reader(body: Body) -> impl AsyncBufRead + Unpin {
    StreamReader::new(body.into_data_stream().map_err(io::Error::other))
}

pub(crate) async fn next_frame(
    input: &mut (impl AsyncBufRead + Unpin),
    connection: &ConnectionState,
) -> Result<Option<Frame>> {
    if input.fill_buf().await.map_err(broken)?.is_empty() {
        return Ok(None);
    }
    let is_compressed = input.read_u8().await.map_err(broken)? != 0;
    let length = input.read_u32().await.map_err(broken)?;
    let (message, reservation) = connection.receive(input, length as usize).await?;
    Ok(Some(Frame { is_compressed, message, reservation }))
}

/// Makes each of the request's messages wait for its reservation before it is read. OTLP's
/// calls read their own, which may be compressed.
pub(crate) fn limit_memory(request: Request, connection: Arc<ConnectionState>) -> Request {
    if [EXPORT_LOGS, EXPORT_METRICS].contains(&request.uri().path()) {
        return request;
    }
    let (mut parts, body) = request.into_parts();
    let messages =
        stream::try_unfold((reader(body), connection), async |(mut input, connection)| {
            match next_frame(&mut input, &connection).await? {
                Some(Frame { is_compressed: true, .. }) => {
                    Err(error!(Invalid, "compressed gRPC messages are not supported"))
                }
                frame => {
                    Ok(frame.map(|frame| ((frame.message, frame.reservation), (input, connection))))
                }
            }
        });
    let messages = messages.map_err(Status::from).boxed();
    if [WRITE, DO_PUT].contains(&parts.uri.path()) {
        parts.extensions.insert(WriteMessages(Arc::new(Mutex::new(Some(messages)))));
        return Request::from_parts(parts, Body::empty());
    }
    let framed = messages.map_ok(|(message, _reservation)| {
        let prefix = [0].into_iter().chain((message.len() as u32).to_be_bytes()).collect();
        stream::iter([prefix, message].map(Ok::<Bytes, Status>))
    });
    Request::from_parts(parts, Body::from_stream(framed.try_flatten()))
}

/// The first message of a write call, which stays in the call. `None` if there is none to be read.
pub(crate) async fn peek<T: prost::Message + Default>(
    request: &mut tonic::Request<Streaming<T>>,
) -> Option<T> {
    let WriteMessages(shared) = request.extensions().get().cloned()?;
    let messages = shared.lock().take()?;
    let mut messages = messages.fuse();
    let first = messages.next().await;
    let decoded = first.as_ref().and_then(|first| T::decode(first.as_ref().ok()?.0.clone()).ok());
    *shared.lock() = Some(stream::iter(first).chain(messages).boxed());
    decoded
}

/// Splits a write call into its caller and its messages, each with its reservation.
pub(crate) fn into_caller_and_writes<T: prost::Message + Default + 'static>(
    mut request: tonic::Request<Streaming<T>>,
) -> Result<(Caller, ResponseStream<(T, Reservation)>)> {
    let messages = request
        .extensions_mut()
        .remove()
        .and_then(|WriteMessages(messages)| messages.lock().take());
    let messages = messages.ok_or_else(|| error!(Internal, "the call has no messages"))?;
    let decode = |(message, reservation)| match T::decode(message) {
        Ok(message) => future::ok((message, reservation)),
        Err(cause) => future::err(error!(Invalid, "{cause}").into()),
    };
    Ok((into_caller_and_message(request)?.0, messages.and_then(decode).boxed()))
}
