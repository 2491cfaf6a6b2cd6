//! `POST /v1/write/{database}/{table}`.

use std::{
    io::{BufRead, BufReader, Read},
    num::NonZeroU64,
    str::FromStr,
    time::Instant,
};

use axum::{
    extract::{FromRequestParts, Path, Request},
    http::{StatusCode, header::CONTENT_TYPE, request::Parts},
    response::{IntoResponse, Response},
};
use itertools::Itertools;
use runnel_model::{InputSettings, Invalid, StreamName, time};
use runnel_text::read::{Format, Options, Rules, Whole, whole};
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use super::{
    Problem,
    body::{Packed, header, options, sender},
};
use crate::{
    access::Caller,
    error::{Result, error},
    write::{Destination, Session, Write, writer_named},
};

const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// The flags of `runnel write`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Parameters {
    time_column: Option<String>,
    time_format: Option<String>,
    time_zone: Option<String>,
    null: Option<String>,
    decimal: Option<String>,
    header_line: Option<NonZeroU64>,
    records: Option<String>,
    drop: Option<String>,
    tags: Option<String>,
}

impl Parameters {
    fn options(self) -> Result<Options> {
        let null_words = self.null.iter().flat_map(|words| words.split_terminator(','));
        let settings = InputSettings {
            time_column: one("time-column", self.time_column)?,
            time_format: one("time-format", self.time_format)?,
            time_zone: one("time-zone", self.time_zone)?,
            null_words: null_words.map(|word| word.trim().into()).collect(),
            decimal: one("decimal", self.decimal)?,
            records: one("records", self.records)?,
            drop: list("drop", self.drop)?,
        };
        let header_line = self.header_line.map(NonZeroU64::get);
        Ok(Options { settings, tags: list("tags", self.tags)?, header_line })
    }
}

fn one<T: FromStr<Err = Invalid>>(parameter: &str, text: Option<String>) -> Result<Option<T>> {
    text.map(|text| text.parse())
        .transpose()
        .map_err(|cause| error!(Invalid, "{parameter}: {cause}"))
}

fn list<T: FromStr<Err = Invalid>>(parameter: &str, text: Option<String>) -> Result<Vec<T>> {
    let items =
        text.iter().flat_map(|text| text.split_terminator(',')).map(|item| item.trim().parse());
    items.try_collect().map_err(|cause| error!(Invalid, "{parameter}: {cause}"))
}

/// The body is one batch, and so one that is invalid anywhere writes nothing.
pub(super) async fn answer(
    destination: &impl Destination,
    request: Request,
) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    let path = Path::<(String, String)>::from_request_parts(&mut parts, &()).await;
    let Path((database, table)) = path.map_err(|cause| error!(Invalid, "{cause}"))?;
    let (stream, (caller, link)) = (StreamName::new(&database, &table)?, sender(&parts)?);
    let format = format(&parts)?;
    let options = options::<Parameters>(&parts)?.options()?;

    let target = destination.prospect(&caller, &stream).await?.into();
    let rules = Rules::new(options, target, time::now())?;
    let (packed, received) = Packed::receive(&parts, body, &link).await?;
    let likely_bytes = packed.likely_bytes();
    let is_keyed = parts.headers.contains_key(IDEMPOTENCY_KEY);
    let read = move |limit_bytes| {
        // A parser holds a line whole, so the text counts against the share as its rows do.
        let read = whole(|| packed.reader(limit_bytes), Some(format), &rules, limit_bytes)?;
        let digest =
            (is_keyed && read.is_some()).then(|| digest(packed.reader(limit_bytes))).transpose()?;
        Ok(read.map(|read| (read, digest)))
    };
    let unpacked = link.room().unpack(likely_bytes, &received, read).await?;
    let ((Whole { batch, remarks: notes }, digest), unpacked) =
        unpacked.ok_or_else(Problem::too_large)?;

    let rows = batch.num_rows();
    if rows > 0 {
        let writer = writer(&parts, &caller, &stream, digest);
        let write = Write { stream, writer, sequence: 1, batch, encoded: None };
        let durable = destination.session(caller).submit(write, Instant::now()).await?;
        received.keep_until(unpacked.keep_until(durable)).await?;
    }
    Ok((
        [(CONTENT_TYPE, "application/json")],
        format!("{}\n", json!({ "rows": rows, "notes": notes })),
    )
        .into_response())
}

fn format(parts: &Parts) -> Result<Format, Problem> {
    let stated = header(parts, CONTENT_TYPE);
    let (kind, parameters) = stated.split_once(';').unwrap_or((&stated, ""));
    let charset = parameters
        .split(';')
        .find_map(|it| it.trim().strip_prefix("charset="))
        .map(|it| it.trim_matches('"'));
    let refusal = match kind.trim() {
        _ if let Some(other) = charset.filter(|it| !["utf-8", "utf8", "us-ascii"].contains(it)) => {
            error!(Invalid, "the charset {other:?} is not supported; send UTF-8")
        }
        "text/csv" => return Ok(Format::Csv(None)),
        "text/tab-separated-values" => return Ok(Format::Csv(Some(b'\t'))),
        "application/json"
        | "application/x-ndjson"
        | "application/ndjson"
        | "application/jsonl"
        | "application/jsonlines" => {
            return Ok(Format::Json);
        }
        other => error!(
            Invalid,
            "the Content-Type is {other:?}; make it text/csv, application/json or application/x-ndjson"
        ),
    };
    Err(Problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, refusal))
}

/// A retry is the same writer's first batch again. The body is part of who that is, so that a key
/// which is used twice by mistake loses no rows.
fn writer(parts: &Parts, caller: &Caller, stream: &StreamName, body_digest: Option<u128>) -> Uuid {
    let Some((key, body_digest)) = parts.headers.get(IDEMPOTENCY_KEY).zip(body_digest) else {
        return Uuid::new_v4();
    };
    writer_named(&[
        caller.user.as_bytes(),
        stream.to_string().as_bytes(),
        key.as_bytes(),
        &body_digest.to_be_bytes(),
    ])
}

/// Of the text, since gzip packs the same text differently each second.
fn digest(text: impl Read) -> Result<u128> {
    let mut text = BufReader::new(text);
    let mut digest = Xxh3::new();
    while let bytes @ [_, ..] = text.fill_buf().map_err(|cause| error!(Invalid, "{cause}"))? {
        digest.update(bytes);
        let count = bytes.len();
        text.consume(count);
    }
    Ok(digest.digest128())
}
