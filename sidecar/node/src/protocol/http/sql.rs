//! `POST /v1/sql`.

use std::io::Read;

use arrow::array::RecordBatch;
use axum::{
    body::Body,
    extract::{Request, State},
    http::header::{ACCEPT, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use runnel_formats::write::Cells;
use runnel_model::limits;
use serde::Deserialize;

use super::{
    Problem,
    body::{Packed, header, options, sender},
    problem::json_line,
};
use crate::{
    Error, Forwarder, Gate,
    access::Caller,
    error::{Result, error},
    statement::Script,
};

/// A failure within so much of the answer still gets its status code.
const WITHHELD_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    #[serde(default)]
    database: String,
}

struct Asked {
    caller: Caller,
    statements: String,
    database: String,
    wants_csv: bool,
}

pub(super) async fn on_node(
    State(gate): State<Gate>,
    request: Request,
) -> Result<Response, Problem> {
    let Asked { caller, statements, database, wants_csv } = read(request).await?;
    respond(gate.member()?.execute_all(caller, Script::parse(statements, database)?), wants_csv)
        .await
}

pub(super) async fn on_forwarder(
    State(forwarder): State<Forwarder>,
    request: Request,
) -> Result<Response, Problem> {
    let Asked { statements, database, wants_csv, .. } = read(request).await?;
    let outputs = forwarder.relay.execute(&statements, &database).await.map_err(Error::from)?;
    respond(outputs.map_ok(|output| (output.statement, output.rows)).err_into(), wants_csv).await
}

async fn read(request: Request) -> Result<Asked, Problem> {
    let (parts, body) = request.into_parts();
    let ((caller, link), Options { database }) = (sender(&parts)?, options(&parts)?);
    let (packed, _share) = Packed::receive(&parts, body, &link).await?;
    let (mut text, mut statements) = (packed.reader(limits::STATEMENT_BYTES), String::new());
    match text.read_to_string(&mut statements) {
        _ if text.limit() == 0 => {
            Err(error!(Invalid, "the statements are over the limit of 1 MiB").into())
        }
        Err(cause) => Err(error!(Invalid, "cannot read the statements: {cause}").into()),
        Ok(_) => Ok(Asked {
            caller,
            statements,
            database,
            wants_csv: header(&parts, ACCEPT).contains("text/csv"),
        }),
    }
}

/// A later failure is the last line of an answer that then breaks off, so that none takes it for whole.
async fn respond(
    outputs: impl Stream<Item = Result<(u32, RecordBatch)>> + Send + 'static,
    wants_csv: bool,
) -> Result<Response, Problem> {
    let mut last = None;
    let mut spell = move |(statement, batch): (u32, RecordBatch)| {
        let (is_first, cells) = (last.replace(statement) != Some(statement), Cells::of(&batch)?);
        Ok(if wants_csv { cells.csv_lines(is_first)? } else { cells.json_lines() })
    };
    let (mut rest, mut start) =
        (outputs.map(move |output| output.and_then(&mut spell)).fuse().boxed(), String::new());
    let kind = [(
        CONTENT_TYPE,
        if wants_csv { "text/csv; charset=utf-8" } else { "application/x-ndjson" },
    )];
    while start.len() < WITHHELD_BYTES {
        match rest.try_next().await? {
            Some(text) => start += &text,
            None => return Ok((kind, start).into_response()),
        }
    }
    let explained = rest.flat_map(|text| {
        let explanation = text.as_ref().err().map(|error| Ok(json_line(error)));
        // The pause lets the line out before the connection is cut.
        stream::iter(explanation).chain(stream::once(async {
            if text.is_err() {
                tokio::task::yield_now().await;
            }
            text
        }))
    });
    Ok((kind, Body::from_stream(stream::once(future::ok(start)).chain(explained))).into_response())
}
