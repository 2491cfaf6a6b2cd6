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
use runnel_model::limits;
use runnel_text::write::{Cells, FormulaGuard};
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
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Options {
    #[serde(default)]
    database: String,
    formula_guard: Option<bool>,
}

#[derive(Clone, Copy)]
enum Format {
    JsonLines,
    Csv(FormulaGuard),
}

struct Asked {
    caller: Caller,
    statements: String,
    database: String,
    format: Format,
}

pub(super) async fn on_node(
    State(gate): State<Gate>,
    request: Request,
) -> Result<Response, Problem> {
    let Asked { caller, statements, database, format } = read(request).await?;
    respond(gate.member()?.execute_all(caller, Script::parse(statements, database)?), format).await
}

pub(super) async fn on_forwarder(
    State(forwarder): State<Forwarder>,
    request: Request,
) -> Result<Response, Problem> {
    let Asked { statements, database, format, .. } = read(request).await?;
    let outputs = forwarder.relay.execute(&statements, &database).await.map_err(Error::from)?;
    respond(outputs.map_ok(|output| (output.statement, output.rows)).err_into(), format).await
}

async fn read(request: Request) -> Result<Asked, Problem> {
    let (parts, body) = request.into_parts();
    let (caller, link) = sender(&parts)?;
    let Options { database, formula_guard } = options(&parts)?;
    let format = match formula_guard {
        _ if !header(&parts, ACCEPT).contains("text/csv") => Format::JsonLines,
        Some(false) => Format::Csv(FormulaGuard::Off),
        Some(true) | None => Format::Csv(FormulaGuard::On),
    };
    let (packed, _share) = Packed::receive(&parts, body, &link).await?;
    let (mut text, mut statements) = (packed.reader(limits::STATEMENT_BYTES), String::new());
    match text.read_to_string(&mut statements) {
        _ if text.limit() == 0 => {
            Err(error!(Invalid, "the statements are over the limit of 1 MiB").into())
        }
        Err(cause) => Err(error!(Invalid, "cannot read the statements: {cause}").into()),
        Ok(_) => Ok(Asked { caller, statements, database, format }),
    }
}

/// A later failure is the last line of an answer that then breaks off, so that none takes it for whole.
async fn respond(
    outputs: impl Stream<Item = Result<(u32, RecordBatch)>> + Send + 'static,
    format: Format,
) -> Result<Response, Problem> {
    let mut last = None;
    let mut spell = move |(statement, batch): (u32, RecordBatch)| {
        let (is_first, cells) = (last.replace(statement) != Some(statement), Cells::of(&batch)?);
        Ok(match format {
            Format::JsonLines => cells.json_lines(),
            Format::Csv(guard) => cells.csv_lines(is_first, guard),
        })
    };
    let (mut rest, mut start) =
        (outputs.map(move |output| output.and_then(&mut spell)).fuse().boxed(), String::new());
    let kind = [(
        CONTENT_TYPE,
        match format {
            Format::JsonLines => "application/x-ndjson",
            Format::Csv(_) => "text/csv; charset=utf-8",
        },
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
