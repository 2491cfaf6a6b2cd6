//! The write routes of InfluxDB 1, 2 and 3.

use axum::{
    extract::{Query, Request, State},
    http::{HeaderValue, StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use runnel_agents::line_protocol::{self, Precision};
use runnel_error::error;
use runnel_model::BadRows;
use runnel_write::Destination;
use serde::Deserialize;
use serde_json::json;

use super::writer::{Upload, Writer};
use crate::{
    body::{RawBody, caller_and_connection, options},
    problem::Problem,
};

pub(crate) const PING: &str = "/ping";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    One,
    Two,
    Three,
}

/// Those of all versions. The others ask for an organization, which Runnel has none of, or for less durability.
#[derive(Deserialize)]
struct Parameters {
    #[serde(alias = "bucket")]
    db: String,
    #[serde(default)]
    precision: String,
    accept_partial: Option<bool>,
}

/// Version 1 may log in with the parameters `u` and `p`. Returns the header that means the same.
pub(crate) fn login_in_query(uri: &Uri) -> Option<HeaderValue> {
    #[derive(Deserialize)]
    struct Login {
        u: String,
        p: String,
    }
    let Query(Login { u, p }) =
        Query::try_from_uri(uri).ok().filter(|_| ["/write", "/query"].contains(&uri.path()))?;
    format!("Token {u}:{p}").parse().ok().filter(|_| !u.is_empty())
}

pub(super) async fn ping() -> impl IntoResponse {
    (
        StatusCode::NO_CONTENT,
        [("x-influxdb-build", "Runnel"), ("x-influxdb-version", env!("CARGO_PKG_VERSION"))],
    )
}

/// Telegraf creates its database before it writes. Here a write does that, so there is nothing to do.
pub(super) async fn create_database(request: Request) -> Result<Response, Problem> {
    const MAX_BYTES: usize = 4 << 10;
    let (parts, body) = request.into_parts();
    let form = axum::body::to_bytes(body, MAX_BYTES).await.unwrap_or_default();
    let fields = [parts.uri.query().unwrap_or_default(), &String::from_utf8_lossy(&form)].join("&");
    match fields
        .to_lowercase()
        .replace("%20", "+")
        .split('&')
        .any(|field| field.starts_with("q=create+database+"))
    {
        true => Ok(([(CONTENT_TYPE, "application/json")], r#"{"results":[{"statement_id":0}]}"#)
            .into_response()),
        false => Err(error!(Invalid, "Runnel does not run InfluxQL; send SQL to /v1/sql").into()),
    }
}

pub(super) async fn write(
    version: Version,
    State(writer): State<Writer<impl Destination>>,
    request: Request,
) -> Response {
    let Err(problem) = store(version, &writer, request).await else {
        return StatusCode::NO_CONTENT.into_response();
    };
    let Problem(status, error) = &problem;
    let code = match *status {
        StatusCode::UNAUTHORIZED => "unauthorized",
        StatusCode::FORBIDDEN => "forbidden",
        StatusCode::PAYLOAD_TOO_LARGE => "request too large",
        StatusCode::SERVICE_UNAVAILABLE => "unavailable",
        status if status.is_client_error() => "invalid",
        _ => "internal error",
    };
    let body = match version {
        Version::Two => json!({ "code": code, "message": error.message }),
        Version::One | Version::Three => json!({ "error": error.message }),
    };
    problem.with_body("application/json", format!("{body}\n"))
}

async fn store(
    version: Version,
    writer: &Writer<impl Destination>,
    request: Request,
) -> Result<(), Problem> {
    let (parts, body) = request.into_parts();
    let Parameters { db, precision, accept_partial } = options(&parts)?;
    let precision = match &*precision {
        "" if version == Version::Three => Precision::Auto,
        "" => Precision::Nanos(1),
        given => given.parse()?,
    };
    // A bucket may name a retention policy after its database.
    let database = db.split('/').next().unwrap_or_default();
    let bad_rows = if accept_partial == Some(false) { BadRows::Refuse } else { BadRows::SetAside };
    let (_, connection) = caller_and_connection(&parts)?;
    let (body, received) = RawBody::receive(&parts, body, &connection).await?;
    let upload = Upload {
        received,
        likely_bytes: body.likely_bytes(),
        unpack: move |limit_bytes| body.unpacked(limit_bytes),
        read: move |text: &[u8], limit_bytes| line_protocol::read(text, precision, limit_bytes),
    };
    match writer.store(&parts, upload, database, bad_rows).await? {
        // Clients know by these two words that they must not send the lines again.
        Some(rejected) => Err(error!(Invalid, "partial write: {}", rejected.message).into()),
        None => Ok(()),
    }
}
