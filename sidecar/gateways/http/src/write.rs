//! `POST /v1/write/{database}/{table}`, which writes the rows of a CSV or JSON body.

use std::{
    io::{BufRead, BufReader, Read},
    num::NonZeroU64,
    str::FromStr,
};

use axum::{
    extract::{FromRequestParts, Path, Request},
    http::{StatusCode, header::CONTENT_TYPE, request::Parts},
    response::{IntoResponse, Response},
};
use itertools::Itertools;
use runnel_catalog::Caller;
use runnel_error::{Result, error};
use runnel_listener::keep_until;
use runnel_model::{InputSettings, Invalid, StreamName};
use runnel_text::read::{Format, Options, Rules, Whole, whole};
use runnel_write::{BatchId, Destination, Submitted, WriterPool, writer_named};
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use crate::{
    body::{RawBody, caller_and_connection, header, options},
    problem::Problem,
};

const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// The query parameters, which mirror the flags of `runnel write`.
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
    bad_rows: Option<String>,
}

impl Parameters {
    fn options(self) -> Result<Options> {
        let null_words = self.null.iter().flat_map(|words| words.split_terminator(','));
        let settings = InputSettings {
            time_column: parse_one("time-column", self.time_column)?,
            time_format: parse_one("time-format", self.time_format)?,
            time_zone: parse_one("time-zone", self.time_zone)?,
            null_words: null_words.map(|word| word.trim().into()).collect(),
            decimal: parse_one("decimal", self.decimal)?,
            records: parse_one("records", self.records)?,
            drop: parse_list("drop", self.drop)?,
            bad_rows: parse_one("bad-rows", self.bad_rows)?,
            mqtt_topic: None,
        };
        let header_line = self.header_line.map(NonZeroU64::get);
        Ok(Options { settings, tags: parse_list("tags", self.tags)?, header_line })
    }
}

fn parse_one<T: FromStr<Err = Invalid>>(
    parameter: &str,
    text: Option<String>,
) -> Result<Option<T>> {
    text.map(|text| text.parse())
        .transpose()
        .map_err(|cause| error!(Invalid, "{parameter}: {cause}"))
}

fn parse_list<T: FromStr<Err = Invalid>>(parameter: &str, text: Option<String>) -> Result<Vec<T>> {
    let items =
        text.iter().flat_map(|text| text.split_terminator(',')).map(|item| item.trim().parse());
    items.try_collect().map_err(|cause| error!(Invalid, "{parameter}: {cause}"))
}

/// Writes the body as one batch, so a body that is refused writes nothing.
pub(crate) async fn handle(
    destination: &impl Destination,
    writers: &WriterPool,
    request: Request,
) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    let path = Path::<(String, String)>::from_request_parts(&mut parts, &()).await;
    let Path((database, table)) = path.map_err(|cause| error!(Invalid, "{cause}"))?;
    let stream = StreamName::new(&database, &table)?;
    let (caller, connection) = caller_and_connection(&parts)?;
    let format = format(&parts)?;
    let options = options::<Parameters>(&parts)?.options()?;

    let target = destination.describe(&caller, &stream).await?.into();
    let rules = Rules::new(options, target, destination.env().unix_nanos())?;
    let sets_aside = rules.sets_aside();
    let (raw_body, received) = RawBody::receive(&parts, body, &connection).await?;
    let likely_bytes = raw_body.likely_bytes();
    let is_keyed = parts.headers.contains_key(IDEMPOTENCY_KEY);
    let read = move |limit_bytes| {
        // A parser holds a whole line in memory, so the text counts against the limit as well.
        let read = whole(|| raw_body.reader(limit_bytes), Some(format), &rules, limit_bytes)?;
        let digest = (is_keyed && read.is_some())
            .then(|| digest(raw_body.reader(limit_bytes)))
            .transpose()?;
        Ok(read.map(|read| (read, digest)))
    };
    let unpacked = connection.memory().unpack(likely_bytes, &received, read).await?;
    let ((Whole { batch, remarks: notes }, digest), unpacked) =
        unpacked.ok_or_else(Problem::too_large)?;

    let rows = batch.num_rows();
    let mut set_aside = 0;
    if rows > 0 {
        let writer = keyed_writer(&parts, &caller, &stream, digest).map(BatchId::new);
        let Submitted { set_aside_rows, durable } =
            writers.submit(destination, &caller, stream, batch, writer).await?;
        keep_until(received, keep_until(unpacked, durable)).await?;
        set_aside = set_aside_rows;
    }
    let mut answer = json!({ "rows": rows - set_aside, "notes": notes });
    if sets_aside || set_aside > 0 {
        answer["set_aside_rows"] = set_aside.into();
    }
    Ok(([(CONTENT_TYPE, "application/json")], format!("{answer}\n")).into_response())
}

/// The body's format, from its Content-Type.
fn format(parts: &Parts) -> Result<Format, Problem> {
    let stated = header(parts, CONTENT_TYPE);
    let (kind, parameters) = stated.split_once(';').unwrap_or((&stated, ""));
    let charset = parameters
        .split(';')
        .find_map(|parameter| parameter.trim().strip_prefix("charset="))
        .map(|charset| charset.trim_matches('"'));
    let refusal = match kind.trim() {
        _ if let Some(other) =
            charset.filter(|charset| !["utf-8", "utf8", "us-ascii"].contains(charset)) =>
        {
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

/// The writer's id for a request with an `Idempotency-Key`. A retry gets the same id, and so is
/// recognised as a repeat. The body's digest is part of the id, so that a key which is reused by
/// mistake loses no rows.
fn keyed_writer(
    parts: &Parts,
    caller: &Caller,
    stream: &StreamName,
    body_digest: Option<u128>,
) -> Option<Uuid> {
    Some(writer_named(&[
        caller.user.as_bytes(),
        stream.to_string().as_bytes(),
        parts.headers.get(IDEMPOTENCY_KEY)?.as_bytes(),
        &body_digest?.to_be_bytes(),
    ]))
}

/// Hashes the decompressed text. The gzip bytes would differ between retries, as they hold a time.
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
