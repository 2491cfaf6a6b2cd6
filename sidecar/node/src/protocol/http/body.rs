//! A request's parts, read within the limits.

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
use runnel_model::limits;
use runnel_text::read::GZIP_MAGIC;
use serde::de::DeserializeOwned;
use tokio_util::io::StreamReader;

use super::Problem;
use crate::{
    access::Caller,
    error::{Result, error},
    protocol::{
        link::{Link, read_up_to},
        room::{FREE_BYTES, LARGE_BYTES, Share},
    },
};

/// What the guard has left in the request.
pub(super) fn sender(parts: &Parts) -> Result<(Caller, Arc<Link>)> {
    let found = parts.extensions.get().cloned().zip(parts.extensions.get().cloned());
    found.ok_or_else(|| error!(Internal, "the request has no caller"))
}

pub(super) fn options<T: DeserializeOwned>(parts: &Parts) -> Result<T> {
    Query::try_from_uri(&parts.uri)
        .map(|Query(options)| options)
        .map_err(|cause| error!(Invalid, "{cause}"))
}

/// In lower case, and empty if there is none.
pub(super) fn header(parts: &Parts, name: HeaderName) -> String {
    parts
        .headers
        .get(name)
        .map(|it| String::from_utf8_lossy(it.as_bytes()).to_lowercase())
        .unwrap_or_default()
}

/// A body as it was sent.
#[derive(Clone)]
pub(super) struct Packed {
    pub(super) bytes: Bytes,
    is_gzip: bool,
}

impl Packed {
    pub(super) async fn receive(
        parts: &Parts,
        body: Body,
        link: &Link,
    ) -> Result<(Self, Share), Problem> {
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
        // One whose length is not stated gets more room each time that it fills what it has.
        let sizes = match body.size_hint().exact() {
            Some(length) if length > limits::REQUEST_BYTES as u64 => {
                return Err(Problem::too_large());
            }
            Some(length) => vec![length as usize],
            None => vec![
                FREE_BYTES,
                LARGE_BYTES / 64,
                LARGE_BYTES / 8,
                LARGE_BYTES,
                limits::REQUEST_BYTES,
            ],
        };
        let (mut input, mut bytes) =
            (StreamReader::new(body.into_data_stream().map_err(io::Error::other)), Vec::new());
        for size in sizes {
            let held = link.room_for_request(size).await?;
            if !read_up_to(&mut input, &mut bytes, size + 1).await? {
                // A file that is compressed already is often sent with no word of it.
                let is_gzip = is_gzip || bytes.starts_with(GZIP_MAGIC);
                return Ok((Self { bytes: bytes.into(), is_gzip }, held));
            }
        }
        Err(Problem::too_large())
    }

    /// Ends one byte past `limit_bytes`, so that no limit left means too large.
    pub(super) fn reader(&self, limit_bytes: usize) -> Take<Box<dyn Read + '_>> {
        let reader: Box<dyn Read> = match self.is_gzip {
            true => Box::new(Unzipped(MultiGzDecoder::new(&self.bytes[..]))),
            false => Box::new(&self.bytes[..]),
        };
        reader.take(limit_bytes as u64 + 1)
    }

    /// A guess at what its rows take.
    pub(super) fn likely_bytes(&self) -> usize {
        self.bytes.len() * if self.is_gzip { 16 } else { 2 }
    }
}

/// The decoder's own errors do not all say what it was reading.
struct Unzipped<'a>(MultiGzDecoder<&'a [u8]>);

impl Read for Unzipped<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| io::Error::other(format!("bad gzip: {cause}")))
    }
}
