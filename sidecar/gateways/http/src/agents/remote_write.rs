//! Prometheus remote write.

use axum::{
    extract::{Request, State},
    http::{StatusCode, header::CONTENT_TYPE},
};
use runnel_agents::remote_write;
use runnel_error::error;
use runnel_model::BadRows;
use runnel_write::Destination;

use super::writer::{Upload, Writer, database};
use crate::{
    body::{caller_and_connection, header, receive},
    problem::Problem,
};

/// About how many times larger a request is once it is decompressed and decoded.
const GROWTH_FACTOR: usize = 64;

pub(super) async fn write(
    State(writer): State<Writer<impl Destination>>,
    request: Request,
) -> Result<StatusCode, Problem> {
    let (parts, body) = request.into_parts();
    // Version 2 would decode as a request without rows.
    if header(&parts, CONTENT_TYPE)
        .split_once("proto=")
        .is_some_and(|(_, message)| message.trim() != "prometheus.writerequest")
    {
        let refusal = error!(
            Invalid,
            "only version 1 of remote write is supported; set protobuf_message to prometheus.WriteRequest"
        );
        return Err(Problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, refusal));
    }
    let database = database(&parts)?;
    let (_, connection) = caller_and_connection(&parts)?;
    let (body, received) = receive(body, &connection).await?;
    let likely_bytes = body.len() * GROWTH_FACTOR;
    let unpack = move |limit_bytes| {
        let decompress = |length| {
            (length <= limit_bytes)
                .then(|| snap::raw::Decoder::new().decompress_vec(&body))
                .transpose()
        };
        let bytes = snap::raw::decompress_len(&body).and_then(decompress);
        Ok(bytes
            .map_err(|cause| error!(Invalid, "the body must be compressed with Snappy: {cause}"))?
            .map(Into::into))
    };
    let upload = Upload { received, likely_bytes, unpack, read: remote_write::read };
    match writer.store(&parts, upload, &database, BadRows::SetAside).await? {
        Some(rejected) => Err(error!(Invalid, "{}", rejected.message).into()),
        None => Ok(StatusCode::NO_CONTENT),
    }
}
