//! Flight SQL: statements, prepared statements and the catalog, as commands inside Flight's calls.
//!
//! A ticket is the command itself, and a prepared statement's handle holds its text and its parameters.
//! So a node keeps nothing between calls, and each call may go to another node.

mod metadata;

use std::sync::Arc;

use arrow::{
    array::RecordBatch,
    datatypes::{Field, Schema, SchemaRef},
    ipc::writer::IpcWriteOptions,
};
use arrow_flight::{
    Action, FlightData, IpcMessage, PutResult, SchemaAsIpc,
    sql::{
        ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, Command,
        DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt,
    },
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use prost::Message;
use runnel_catalog::Caller;
use runnel_error::{Result, error};
use runnel_listener::Reservation;
use runnel_model::{ipc, limits};
use runnel_query::{Output, Queries, Script};
use tonic::{Request, Status};

use crate::{
    call::{ResponseStream, into_caller_and_message},
    flight_messages::MessageDecoder,
};

pub(crate) const CREATE_PREPARED: &str = "CreatePreparedStatement";
pub(crate) const CLOSE_PREPARED: &str = "ClosePreparedStatement";
/// The header that gives the database of the names that have none.
const DATABASE: &str = "database";

/// The command in a ticket or a descriptor, if it is one of Flight SQL's.
pub(crate) fn command(bytes: &[u8]) -> Option<Command> {
    let message = Any::decode(bytes).ok()?;
    let is_flight_sql =
        message.type_url.starts_with("type.googleapis.com/arrow.flight.protocol.sql.");
    is_flight_sql.then(|| message.try_into().ok())?
}

pub(crate) fn database<T>(request: &Request<T>) -> String {
    let value = request.metadata().get(DATABASE).and_then(|value| value.to_str().ok());
    value.unwrap_or_default().into()
}

#[derive(Message)]
struct Handle {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(string, tag = "2")]
    database: String,
    /// One row as Arrow IPC, or nothing.
    #[prost(bytes = "bytes", tag = "3")]
    parameters: Bytes,
}

impl Handle {
    fn open(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes)
            .map_err(|_| error!(Invalid, "this is not the handle of a prepared statement"))
    }

    fn script(self) -> Result<Script> {
        let mut script = Script::parse(self.text, self.database)?;
        if script.statements.len() != 1 {
            return Err(error!(Invalid, "Flight SQL runs exactly one statement at a time"));
        }
        if !self.parameters.is_empty() {
            let row = ipc::decode(self.parameters)?;
            if row.num_rows() != 1 {
                return Err(not_one_row());
            }
            script.parameters = row.columns().to_vec();
        }
        Ok(script)
    }
}

fn not_one_row() -> runnel_error::Error {
    error!(Invalid, "a statement takes one row of parameters")
}

/// One call of Flight SQL.
pub(crate) struct Call<'a> {
    pub(crate) queries: &'a Queries,
    pub(crate) caller: Caller,
    pub(crate) database: String,
}

impl<'a> Call<'a> {
    pub(crate) fn of<T>(queries: &'a Queries, request: Request<T>) -> Result<(Self, T)> {
        let database = database(&request);
        let (caller, message) = into_caller_and_message(request)?;
        Ok((Self { queries, caller, database }, message))
    }

    /// The columns of the command's result.
    pub(crate) async fn schema(&self, command: Command) -> Result<SchemaRef> {
        let Some(handle) = self.handle(&command)? else {
            return Ok(self.metadata(command).await?.schema());
        };
        let script = handle.script()?;
        let description =
            self.queries.describe(&self.caller, &script, script.parameter_types()).await?;
        Ok(description.columns.unwrap_or_else(|| Schema::empty().into()))
    }

    /// Runs the command. Keep the reservation until its output has been sent.
    pub(crate) async fn run(&self, command: Command) -> Result<(Reservation, Output)> {
        let Some(handle) = self.handle(&command)? else {
            return Ok((
                Reservation::default(),
                stream::iter([self.metadata(command).await]).boxed(),
            ));
        };
        let script = handle.script()?;
        let memory = self.queries.admit(&self.caller, &script).await?;
        // Clients expect a schema even of a statement that gives no rows.
        let no_rows =
            (!script.gives_rows(0)).then(|| Ok(RecordBatch::new_empty(Schema::empty().into())));
        let output = self.queries.execute_all(self.caller.clone(), script).map_ok(|(_, rows)| rows);
        Ok((memory, output.chain(stream::iter(no_rows)).boxed()))
    }

    /// Serves a `DoPut`, which either binds parameters or runs a statement for its effect.
    pub(crate) async fn put(
        &self,
        command: Command,
        messages: ResponseStream<(FlightData, Reservation)>,
    ) -> Result<PutResult, Status> {
        let parameters = read_parameters(messages).await?;
        let app_metadata = match command {
            Command::CommandPreparedStatementQuery(bind) => {
                let handle =
                    Handle { parameters, ..Handle::open(&bind.prepared_statement_handle)? };
                DoPutPreparedStatementResult {
                    prepared_statement_handle: Some(handle.encode_to_vec().into()),
                }
                .encode_to_vec()
            }
            Command::CommandStatementUpdate(_) | Command::CommandPreparedStatementUpdate(_)
                if parameters.is_empty() =>
            {
                let (_memory, output) = self.run(command).await?;
                output.try_for_each(async |_| Ok(())).await?;
                DoPutUpdateResult { record_count: -1 }.encode_to_vec()
            }
            _ => {
                return Err(Status::unimplemented(
                    "Flight SQL cannot write rows; put them to the path [database, table]",
                ));
            }
        };
        Ok(PutResult { app_metadata: app_metadata.into() })
    }

    pub(crate) async fn act(
        &self,
        Action { r#type: kind, body }: Action,
    ) -> Result<Option<Bytes>, Status> {
        match &*kind {
            CREATE_PREPARED => Ok(Some(self.prepare(body).await?.as_any().encode_to_vec().into())),
            CLOSE_PREPARED => Ok(None),
            _ => Err(Status::unimplemented(format!("there is no action {kind:?}"))),
        }
    }

    async fn prepare(&self, body: Bytes) -> Result<ActionCreatePreparedStatementResult> {
        let request = Any::decode(body).ok().and_then(|message| message.unpack().ok()?);
        let ActionCreatePreparedStatementRequest { query, .. } =
            request.ok_or_else(|| error!(Invalid, "the action has no statement"))?;
        let handle = self.unbound(query);
        let prepared_statement_handle = handle.encode_to_vec().into();
        let description =
            self.queries.describe(&self.caller, &handle.script()?, Vec::new()).await?;
        let parameters = description
            .parameters
            .into_iter()
            .zip(1..)
            .map(|(kind, number)| Field::new(format!("${number}"), kind, true));
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle,
            dataset_schema: encode_schema(
                &description.columns.unwrap_or_else(|| Arc::new(Schema::empty())),
            )?,
            parameter_schema: encode_schema(&Schema::new(parameters.collect_vec()))?,
        })
    }

    /// The statement of a command, unless it asks for metadata.
    fn handle(&self, command: &Command) -> Result<Option<Handle>> {
        Ok(Some(match command {
            Command::CommandStatementQuery(statement) => self.unbound(statement.query.clone()),
            Command::CommandStatementUpdate(statement) => self.unbound(statement.query.clone()),
            Command::CommandPreparedStatementQuery(prepared) => {
                Handle::open(&prepared.prepared_statement_handle)?
            }
            Command::CommandPreparedStatementUpdate(prepared) => {
                Handle::open(&prepared.prepared_statement_handle)?
            }
            _ => return Ok(None),
        }))
    }

    fn unbound(&self, text: String) -> Handle {
        Handle { text, database: self.database.clone(), parameters: Bytes::new() }
    }
}

pub(crate) fn encode_schema(schema: &Schema) -> Result<Bytes> {
    let IpcMessage(bytes) = SchemaAsIpc::new(schema, &IpcWriteOptions::default()).try_into()?;
    Ok(bytes)
}

/// The one row of a `DoPut` as Arrow IPC, or nothing if it has none.
async fn read_parameters(
    mut messages: ResponseStream<(FlightData, Reservation)>,
) -> Result<Bytes, Status> {
    let mut decoder = MessageDecoder::default();
    let mut parameters = Bytes::new();
    while let Some((message, _memory)) = messages.try_next().await? {
        let Some(rows) = decoder
            .decode(message.data_header, message.data_body)?
            .filter(|rows| rows.num_rows() > 0)
        else {
            continue;
        };
        if rows.num_rows() > 1 || !parameters.is_empty() {
            return Err(not_one_row().into());
        }
        parameters = ipc::encode(&rows).map_err(runnel_error::Error::from)?;
    }
    if parameters.len() > limits::STATEMENT_BYTES {
        return Err(error!(
            Invalid,
            "the parameters are over the limit of {}",
            limits::size(limits::STATEMENT_BYTES)
        )
        .into());
    }
    Ok(parameters)
}
