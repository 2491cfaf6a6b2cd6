//! `POST /v1/write/{database}/{table}`.

use std::{
    cell::RefCell,
    io::{self, Read},
    time::Instant,
};

use axum::{
    extract::{FromRequestParts, Path, Request},
    http::{StatusCode, header::CONTENT_TYPE, request::Parts},
    response::{IntoResponse, Response},
};
use itertools::Itertools;
use runnel_formats::read::{Format, Roles, Target, Typist, whole};
use runnel_model::StreamName;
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
    write::{Destination, Prospect, Session, Write, writer_named},
};

const NOTES: usize = 20;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct Options {
    time_column: Option<String>,
    #[serde(default)]
    tags: String,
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
    let (format, roles) = (format(&parts)?, roles(options(&parts)?)?);

    let Prospect { schema, precision, may_be_outdated, .. } =
        destination.prospect(&caller, &stream).await?;
    let target =
        Target { columns: schema.map(Vec::from).unwrap_or_default(), precision, may_be_outdated };
    let (packed, received) = Packed::receive(&parts, body, &link).await?;
    let likely_bytes = packed.likely_bytes();
    let read = move |limit_bytes| {
        // A parser holds a line whole, so the text counts against the share as its rows do.
        let mut text = Digesting { text: packed.reader(limit_bytes), digest: Xxh3::new() };
        let notes = RefCell::new(Vec::new());
        let remark = |note| {
            let mut notes = notes.borrow_mut();
            notes.push(note);
            notes.truncate(NOTES);
        };
        let batch = whole(
            &mut text,
            format,
            Typist::new(target.clone(), roles.clone()),
            limit_bytes,
            &remark,
        );
        let batch = if text.text.limit() == 0 { None } else { batch? };
        Ok(batch.map(|batch| (batch, notes.take(), text.digest.digest128())))
    };
    let unpacked = link.room().unpack(likely_bytes, &received, read).await?;
    let ((batch, notes, digest), unpacked) = unpacked.ok_or_else(Problem::too_large)?;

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

fn roles(Options { time_column, tags }: Options) -> Result<Roles> {
    Ok(Roles {
        time_column: time_column.map(|name| name.parse()).transpose()?,
        tags: tags.split_terminator(',').map(|name| name.trim().parse()).try_collect()?,
    })
}

/// A retry is the same writer's first batch again. The body is part of who that is, so that a key
/// which is used twice by mistake loses no rows.
fn writer(parts: &Parts, caller: &Caller, stream: &StreamName, body_digest: u128) -> Uuid {
    let Some(key) = parts.headers.get("idempotency-key") else { return Uuid::new_v4() };
    writer_named(&[
        caller.user.as_bytes(),
        stream.to_string().as_bytes(),
        key.as_bytes(),
        &body_digest.to_be_bytes(),
    ])
}

/// Of the text, since gzip packs the same text differently each second.
struct Digesting<R> {
    text: R,
    digest: Xxh3,
}

impl<R: Read> Read for Digesting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.text.read(buffer).inspect(|count| self.digest.update(&buffer[..*count]))
    }
}
