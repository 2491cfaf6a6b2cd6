//! OTLP over HTTP.

use axum::{
    body::Body,
    extract::{Request, State},
    http::{StatusCode, header::CONTENT_TYPE, request::Parts},
    response::{IntoResponse, Response},
};
use runnel_agents::otlp::{Encoding, GROWTH_FACTOR, Signal};
use runnel_error::error;
use runnel_model::BadRows;
use runnel_write::{Destination, Rejected};

use super::writer::{Upload, Writer, database};
use crate::{
    body::{RawBody, caller_and_connection, header},
    problem::Problem,
};

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

pub(super) async fn export(
    signal: Signal,
    State(writer): State<Writer<impl Destination>>,
    request: Request,
) -> Response {
    let (parts, body) = request.into_parts();
    let (content_type, encoding) =
        match header(&parts, CONTENT_TYPE).split(';').next().map(str::trim) {
            Some(PROTOBUF) => (PROTOBUF, Encoding::Protobuf),
            Some(JSON) => (JSON, Encoding::Json),
            _ => {
                let refusal = error!(Invalid, "the Content-Type must be {PROTOBUF} or {JSON}");
                return Problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, refusal).into_response();
            }
        };
    match store(signal, encoding, &writer, &parts, body).await {
        Ok(rejected) => {
            let rejected = rejected.map(|Rejected { count, message }| (count, message));
            ([(CONTENT_TYPE, content_type)], signal.response(encoding, rejected)).into_response()
        }
        Err(problem) => {
            problem.with_body(content_type, encoding.failure(problem.1.message.clone()))
        }
    }
}

async fn store(
    signal: Signal,
    encoding: Encoding,
    writer: &Writer<impl Destination>,
    parts: &Parts,
    body: Body,
) -> Result<Option<Rejected>, Problem> {
    let database = database(parts)?;
    let (_, connection) = caller_and_connection(parts)?;
    let (body, received) = RawBody::receive(parts, body, &connection).await?;
    let upload = Upload {
        received,
        likely_bytes: body.likely_bytes() * GROWTH_FACTOR,
        unpack: move |limit_bytes| body.unpacked(limit_bytes),
        read: move |body: &[u8], limit_bytes| signal.read(body, encoding, limit_bytes),
    };
    writer.store(parts, upload, &database, BadRows::SetAside).await
}
