//! `POST /v1/sql`, which runs statements and returns their rows as JSON lines or CSV.

use std::io::Read;

use arrow::array::RecordBatch;
use axum::{
    Extension,
    body::Body,
    extract::{Request, State},
    http::header::{ACCEPT, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use runnel_catalog::Caller;
use runnel_env::Env;
use runnel_error::{Error, Result, error};
use runnel_forwarder::Forwarder;
use runnel_listener::ResponseMemory;
use runnel_model::limits;
use runnel_query::{Queries, Script};
use runnel_text::write::{Cells, FormulaGuard};
use runnel_write::Destination;
use serde::Deserialize;

use crate::{
    body::{RawBody, caller_and_connection, header, options},
    problem::{Problem, json_line},
};

/// How much of a response is buffered before its status is sent. A failure within this much still
/// gets its own status code.
const BUFFERED_BYTES: usize = 1 << 20;
/// The header with which the console asks for the tail of a stream. See [`Script::last_rows`].
const LAST_ROWS: &str = "runnel-last-rows";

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

struct SqlRequest {
    caller: Caller,
    statements: String,
    database: String,
    format: Format,
}

pub(crate) async fn on_node(
    queries: Result<Queries>,
    request: Request,
) -> Result<Response, Problem> {
    let SqlRequest { caller, statements, database, format } = read(request).await?;
    run(queries?, caller, Script::parse(statements, database)?, format).await
}

/// Like [`on_node`], for one statement that changes nothing.
pub(crate) async fn for_console(queries: Queries, request: Request) -> Result<Response, Problem> {
    let last_rows =
        request.headers().get(LAST_ROWS).and_then(|rows| rows.to_str().ok()?.parse().ok());
    let SqlRequest { caller, statements, database, format } = read(request).await?;
    let mut script = Script::parse(statements, database)?;
    if script.statements.len() != 1 || !script.gives_rows(0) {
        return Err(error!(
            Invalid,
            "the console runs one SELECT or SHOW at a time, and changes nothing"
        )
        .into());
    }
    script.last_rows = last_rows;
    run(queries, caller, script, format).await
}

async fn run(
    queries: Queries,
    caller: Caller,
    script: Script,
    format: Format,
) -> Result<Response, Problem> {
    let memory = ResponseMemory::from(queries.admit(&caller, &script).await?);
    let response =
        respond(queries.env().clone(), queries.execute_all(caller, script), format).await?;
    Ok((Extension(memory), response).into_response())
}

pub(crate) async fn on_forwarder(
    State(forwarder): State<Forwarder>,
    request: Request,
) -> Result<Response, Problem> {
    let SqlRequest { statements, database, format, .. } = read(request).await?;
    let outputs = forwarder.relay().execute(&statements, &database).await.map_err(Error::from)?;
    let outputs = outputs.map_ok(|output| (output.statement, output.rows)).err_into();
    respond(forwarder.env().clone(), outputs, format).await
}

async fn read(request: Request) -> Result<SqlRequest, Problem> {
    let (parts, body) = request.into_parts();
    let (caller, connection) = caller_and_connection(&parts)?;
    let Options { database, formula_guard } = options(&parts)?;
    let format = match formula_guard {
        _ if !header(&parts, ACCEPT).contains("text/csv") => Format::JsonLines,
        Some(false) => Format::Csv(FormulaGuard::Off),
        Some(true) | None => Format::Csv(FormulaGuard::On),
    };
    let (raw_body, _reservation) = RawBody::receive(&parts, body, &connection).await?;
    let mut text = raw_body.reader(limits::STATEMENT_BYTES);
    let mut statements = String::new();
    match text.read_to_string(&mut statements) {
        _ if text.limit() == 0 => {
            let limit = limits::size(limits::STATEMENT_BYTES);
            Err(error!(Invalid, "the statements are over the limit of {limit}").into())
        }
        Err(cause) => Err(error!(Invalid, "cannot read the statements: {cause}").into()),
        Ok(_) => Ok(SqlRequest { caller, statements, database, format }),
    }
}

/// Streams the rows. After the status has been sent, a failure becomes the last line, and then the
/// connection is cut, so that no client takes the response for complete.
async fn respond(
    env: Env,
    outputs: impl Stream<Item = Result<(u32, RecordBatch)>> + Send + 'static,
    format: Format,
) -> Result<Response, Problem> {
    let mut last_statement = None;
    let render = move |(statement, batch): (u32, RecordBatch)| {
        let is_first = last_statement.replace(statement) != Some(statement);
        let env = env.clone();
        let lines = move || {
            let cells = Cells::of(&batch)?;
            Ok(match format {
                Format::JsonLines => cells.json_lines(),
                Format::Csv(guard) => cells.csv_lines(is_first, guard),
            })
        };
        async move { env.compute(lines).await? }
    };
    let mut rest = outputs.and_then(render).fuse().boxed();
    let mut start = String::new();
    let content_type = [(
        CONTENT_TYPE,
        match format {
            Format::JsonLines => "application/x-ndjson",
            Format::Csv(_) => "text/csv; charset=utf-8",
        },
    )];
    while start.len() < BUFFERED_BYTES {
        match rest.try_next().await? {
            Some(text) => start += &text,
            None => return Ok((content_type, start).into_response()),
        }
    }
    let explained = rest.flat_map(|text| {
        let explanation = text.as_ref().err().map(|error| Ok(json_line(error)));
        // Yielding lets the error's line be sent before the connection is cut.
        stream::iter(explanation).chain(stream::once(async {
            if text.is_err() {
                tokio::task::yield_now().await;
            }
            text
        }))
    });
    Ok((content_type, Body::from_stream(stream::once(future::ok(start)).chain(explained)))
        .into_response())
}
