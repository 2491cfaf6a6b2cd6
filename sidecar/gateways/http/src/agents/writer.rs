//! What the agents' routes have in common.

use axum::http::{StatusCode, request::Parts};
use bytes::Bytes;
use runnel_agents::Points;
use runnel_cluster::Joined;
use runnel_error::{Reason, Result};
use runnel_listener::{LARGE_BYTES, Reservation};
use runnel_model::{BadRows, Invalid};
use runnel_write::{AgentRequest, Destination, Rejected, WriterPool};
use serde::Deserialize;

use crate::{
    body::{caller_and_connection, options},
    problem::Problem,
};

#[derive(Clone)]
pub(super) struct Writer<D> {
    pub(super) destination: Joined<D>,
    pub(super) writers: WriterPool,
}

/// A request's body, and how to make rows of it. Each step is given a limit, and returns `None` past it.
pub(super) struct Upload<U, R> {
    pub(super) received: Reservation,
    /// About the memory that both steps take.
    pub(super) likely_bytes: usize,
    pub(super) unpack: U,
    pub(super) read: R,
}

impl<D: Destination> Writer<D> {
    pub(super) async fn store<U, R>(
        &self,
        parts: &Parts,
        upload: Upload<U, R>,
        database: &str,
        bad_rows: BadRows,
    ) -> Result<Option<Rejected>, Problem>
    where
        U: Fn(usize) -> Result<Option<Bytes>> + Clone + Send + 'static,
        R: Fn(&[u8], usize) -> Result<Option<Points>, Invalid> + Clone + Send + 'static,
    {
        let Upload { received, likely_bytes, unpack, read } = upload;
        let (caller, connection) = caller_and_connection(parts)?;
        let read = move |limit_bytes| {
            let Some(body) = unpack(limit_bytes)? else { return Ok(None) };
            Ok(read(&body, limit_bytes)?.map(|points| AgentRequest::new(points, &body)))
        };
        let unpacked =
            connection.memory().unpack(likely_bytes.min(LARGE_BYTES), &received, read).await?;
        let (request, _unpacked) = unpacked.ok_or_else(Problem::too_large)?;
        let stored = request
            .store(&self.destination.get()?, &self.writers, &caller, database, bad_rows)
            .await;
        stored.map_err(|cause| match cause.reason {
            Reason::NameConflict | Reason::IncompatibleChange => {
                Problem(StatusCode::BAD_REQUEST, cause)
            }
            // OTLP's clients retry only a few codes, and drop their rows at any other.
            Reason::DiskFull => Problem(StatusCode::SERVICE_UNAVAILABLE, cause),
            _ => cause.into(),
        })
    }
}

/// The database of a protocol that has no such notion, from the parameter `db` or the header `database`.
pub(super) fn database(parts: &Parts) -> Result<String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Parameters {
        db: Option<String>,
    }
    let in_header = || {
        parts.headers.get("database").map(|name| String::from_utf8_lossy(name.as_bytes()).into())
    };
    Ok(options::<Parameters>(parts)?.db.or_else(in_header).unwrap_or_default())
}
