//! Reads a gRPC call's messages, each once there is room for it.
//!
//! Those of a write do not go through tonic, which would keep a buffer as large as the largest for
//! as long as the call lasts.

use std::{io, sync::Arc};

use axum::{body::Body, extract::Request};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;
use tonic::{Status, Streaming};

use super::{
    Replies,
    link::{Link, broken},
    room::Share,
};
use crate::{
    access::Caller,
    error::{Result, error},
};

pub(super) const WRITE: &str = "/runnel.v1.Streams/Write";
pub(super) const DO_PUT: &str = "/arrow.flight.protocol.FlightService/DoPut";

type Messages = Replies<(Bytes, Share)>;

#[derive(Clone)]
struct Withheld(Arc<Mutex<Option<Messages>>>);

pub(super) fn meter(request: Request, link: Arc<Link>) -> Request {
    let (mut parts, body) = request.into_parts();
    let input = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let messages = stream::try_unfold((input, link), async |(mut input, link)| {
        if input.fill_buf().await.map_err(broken)?.is_empty() {
            return Ok(None);
        }
        if input.read_u8().await.map_err(broken)? != 0 {
            return Err(error!(Invalid, "compressed gRPC messages are not supported"));
        }
        let length = input.read_u32().await.map_err(broken)?;
        Ok(Some((link.receive(&mut input, length as usize).await?, (input, link))))
    });
    let messages = messages.map_err(Status::from).boxed();
    if [WRITE, DO_PUT].contains(&parts.uri.path()) {
        parts.extensions.insert(Withheld(Arc::new(Mutex::new(Some(messages)))));
        return Request::from_parts(parts, Body::empty());
    }
    let framed = messages.map_ok(|(message, _share)| {
        let prefix = [0].into_iter().chain((message.len() as u32).to_be_bytes()).collect();
        stream::iter([prefix, message].map(Ok::<Bytes, Status>))
    });
    Request::from_parts(parts, Body::from_stream(framed.try_flatten()))
}

/// Like [`super::opened`], for a write.
pub(super) fn opened_write<T: prost::Message + Default + 'static>(
    mut request: tonic::Request<Streaming<T>>,
) -> Result<(Caller, Replies<(T, Share)>)> {
    let messages = request.extensions_mut().remove().and_then(|Withheld(it)| it.lock().take());
    let messages = messages.ok_or_else(|| error!(Internal, "the call has no messages"))?;
    let decode = |(message, share)| match T::decode(message) {
        Ok(message) => future::ok((message, share)),
        Err(cause) => future::err(error!(Invalid, "{cause}").into()),
    };
    Ok((super::opened(request)?.0, messages.and_then(decode).boxed()))
}
