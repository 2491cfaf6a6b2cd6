//! Reads a request's parameters, headers and body, within the limits.

use std::{
    io::{self, Read, Take},
    sync::Arc,
};

use axum::{
    body::{Body, HttpBody},
    extract::Query,
    http::{HeaderName, StatusCode, header::CONTENT_ENCODING, request::Parts},
};
use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use futures::TryStreamExt;
use runnel_catalog::Caller;
use runnel_error::{Result, error};
use runnel_listener::{
    ConnectionState, LARGE_BYTES, Reservation, STALL_TIMEOUT, UNMETERED_BYTES, broken, gunzip,
    stalled,
};
use runnel_model::limits;
use runnel_text::read::GZIP_MAGIC;
use serde::de::DeserializeOwned;
use tokio::{io::AsyncBufReadExt, time::timeout};
use tokio_util::io::StreamReader;

use crate::problem::Problem;

/// The caller that the guard has found, and the request's connection.
pub(crate) fn caller_and_connection(parts: &Parts) -> Result<(Caller, Arc<ConnectionState>)> {
    let found = parts.extensions.get().cloned().zip(parts.extensions.get().cloned());
    found.ok_or_else(|| error!(Internal, "the request has no caller"))
}

/// Parses the query string.
pub(crate) fn options<T: DeserializeOwned>(parts: &Parts) -> Result<T> {
    Query::try_from_uri(&parts.uri)
        .map(|Query(options)| options)
        .map_err(|cause| error!(Invalid, "{cause}"))
}

/// A header's value in lower case, or an empty string if there is none.
pub(crate) fn header(parts: &Parts, name: HeaderName) -> String {
    parts
        .headers
        .get(name)
        .map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase())
        .unwrap_or_default()
}

/// A body as it was sent, which may be compressed.
#[derive(Clone)]
pub(crate) struct RawBody {
    pub(crate) bytes: Bytes,
    is_gzip: bool,
}

impl RawBody {
    /// Reads the whole body, once there is memory for it.
    pub(crate) async fn receive(
        parts: &Parts,
        body: Body,
        connection: &ConnectionState,
    ) -> Result<(Self, Reservation), Problem> {
        let is_gzip = match &*header(parts, CONTENT_ENCODING) {
            "" | "identity" => false,
            "gzip" | "x-gzip" => true,
            other => {
                let refusal = error!(
                    Invalid,
                    "the Content-Encoding {other:?} is not supported; use gzip or none"
                );
                return Err(Problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, refusal));
            }
        };
        let (bytes, reservation) = receive(body, connection).await?;
        // A file that is compressed already is often sent without a Content-Encoding.
        let is_gzip = is_gzip || bytes.starts_with(GZIP_MAGIC);
        Ok((Self { bytes, is_gzip }, reservation))
    }

    /// The decompressed body, or `None` if it is over `limit_bytes`.
    pub(crate) fn unpacked(&self, limit_bytes: usize) -> Result<Option<Bytes>> {
        if self.is_gzip { gunzip(&self.bytes, limit_bytes) } else { Ok(Some(self.bytes.clone())) }
    }

    /// Reads the decompressed body. The reader ends one byte past `limit_bytes`, so if its
    /// `limit()` reaches 0, the body is too large.
    pub(crate) fn reader(&self, limit_bytes: usize) -> Take<Box<dyn Read + '_>> {
        let reader: Box<dyn Read> = match self.is_gzip {
            true => Box::new(Unzipped(MultiGzDecoder::new(&self.bytes[..]))),
            false => Box::new(&self.bytes[..]),
        };
        reader.take(limit_bytes as u64 + 1)
    }

    /// An estimate of the memory that the body's rows will take.
    pub(crate) fn likely_bytes(&self) -> usize {
        self.bytes.len() * if self.is_gzip { 16 } else { 2 }
    }
}

/// Reads the whole body as it was sent, once there is memory for it.
pub(crate) async fn receive(
    body: Body,
    connection: &ConnectionState,
) -> Result<(Bytes, Reservation), Problem> {
    // A body of unknown length gets a larger reservation each time that it outgrows the last.
    let sizes = match body.size_hint().exact() {
        Some(length) if length > limits::REQUEST_BYTES as u64 => {
            return Err(Problem::too_large());
        }
        Some(length) => vec![length as usize],
        None => vec![
            UNMETERED_BYTES,
            LARGE_BYTES / 64,
            LARGE_BYTES / 8,
            LARGE_BYTES,
            limits::REQUEST_BYTES,
        ],
    };
    let mut input = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let mut bytes = Vec::new();
    for size in sizes {
        let reservation = connection.read_up_to(&mut input, &mut bytes, size).await?;
        let rest = timeout(STALL_TIMEOUT, input.fill_buf()).await.map_err(|_| stalled())?;
        if rest.map_err(broken)?.is_empty() {
            return Ok((bytes.into(), reservation));
        }
    }
    Err(Problem::too_large())
}

/// Adds "bad gzip" to the decoder's errors, some of which do not say what was being read.
struct Unzipped<'a>(MultiGzDecoder<&'a [u8]>);

impl Read for Unzipped<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| io::Error::other(format!("bad gzip: {cause}")))
    }
}
