//! Arrow Flight: `DoPut` writes to the path `[database, table]`, and `DoGet` runs its ticket.
//! Flight SQL's commands come in the same calls.

use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
    encode::FlightDataEncoderBuilder, error::FlightError, flight_service_server::FlightService,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use runnel_catalog::Caller;
use runnel_error::{Result, error};
use runnel_listener::Reservation;
use runnel_model::{BadRows, StreamName, ipc};
use runnel_query::Script;
use runnel_text::read::{Options, Retimer, Rules};
use runnel_write::{Destination, Write, writer_named};
use tonic::{Request, Response, Status, Streaming};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use crate::{
    call::{Acknowledgement, CallResult, ResponseStream, Writes, response_in},
    flight_messages::MessageDecoder,
    flight_sql::{self, CLOSE_PREPARED, CREATE_PREPARED, Call, encode_schema},
    messages::{into_caller_and_writes, peek},
    put_replies,
    services::Services,
};

const IDEMPOTENCY_KEY: &str = "idempotency-key";

#[tonic::async_trait]
impl FlightService for Services {
    type DoPutStream = ResponseStream<PutResult>;
    type DoGetStream = ResponseStream<FlightData>;
    type HandshakeStream = ResponseStream<HandshakeResponse>;
    type ListFlightsStream = ResponseStream<FlightInfo>;
    type DoExchangeStream = ResponseStream<FlightData>;
    type DoActionStream = ResponseStream<arrow_flight::Result>;
    type ListActionsStream = ResponseStream<ActionType>;

    async fn do_put(
        &self,
        mut request: Request<Streaming<FlightData>>,
    ) -> CallResult<Self::DoPutStream> {
        let first = peek::<FlightData>(&mut request).await;
        let Some(command) =
            first.and_then(|first| flight_sql::command(&first.flight_descriptor?.cmd))
        else {
            return put(self.ingest.clone(), request, |caller, writes| {
                self.acknowledge(caller, writes)
            });
        };
        let database = flight_sql::database(&request);
        let (caller, messages) = into_caller_and_writes(request)?;
        let result =
            Call { queries: &self.queries, caller, database }.put(command, messages).await?;
        Ok(Response::new(stream::iter([Ok(result)]).boxed()))
    }

    async fn do_get(&self, request: Request<Ticket>) -> CallResult<Self::DoGetStream> {
        let (call, Ticket { ticket }) = Call::of(&self.queries, request)?;
        let (memory, batches) = match flight_sql::command(&ticket) {
            Some(command) => call.run(command).await?,
            None => {
                let text = String::from_utf8(ticket.into())
                    .map_err(|_| error!(Invalid, "the ticket is not UTF-8"))?;
                let script = Script::parse(text, call.database)?;
                if script.statements.len() != 1 {
                    return Err(error!(Invalid, "a ticket holds exactly one statement").into());
                }
                (
                    self.queries.admit(&call.caller, &script).await?,
                    self.queries.execute(&call.caller, &script, 0).await?,
                )
            }
        };
        let batches = batches.map_err(|error| FlightError::Tonic(Box::new(error.into())));
        Ok(response_in(
            memory,
            self.until_stopping(FlightDataEncoderBuilder::new().build(batches).err_into()),
        ))
    }

    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> CallResult<Self::HandshakeStream> {
        handshake(request).await
    }

    async fn list_flights(&self, _: Request<Criteria>) -> CallResult<Self::ListFlightsStream> {
        Err(unsupported())
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> CallResult<FlightInfo> {
        let (call, descriptor) = Call::of(&self.queries, request)?;
        let schema =
            call.schema(flight_sql::command(&descriptor.cmd).ok_or_else(unsupported)?).await?;
        let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(descriptor.cmd.clone()));
        let info = FlightInfo::new().with_endpoint(endpoint).with_descriptor(descriptor);
        Ok(Response::new(FlightInfo { schema: encode_schema(&schema)?, ..info }))
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> CallResult<PollInfo> {
        Err(unsupported())
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> CallResult<SchemaResult> {
        let schema = self.get_flight_info(request).await?.into_inner().schema;
        Ok(Response::new(SchemaResult { schema }))
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> CallResult<Self::DoExchangeStream> {
        Err(unsupported())
    }

    async fn do_action(&self, request: Request<Action>) -> CallResult<Self::DoActionStream> {
        let (call, action) = Call::of(&self.queries, request)?;
        let result = call.act(action).await?.map(|body| Ok(arrow_flight::Result { body }));
        Ok(Response::new(stream::iter(result).boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> CallResult<Self::ListActionsStream> {
        let action =
            |name: &str| Ok(ActionType { r#type: name.into(), description: "Flight SQL".into() });
        Ok(Response::new(stream::iter([CREATE_PREPARED, CLOSE_PREPARED].map(action)).boxed()))
    }
}

/// Trades a Flight client's password for a token. The token is the same text as the Basic
/// credentials, so it is valid on every node, and for exactly as long as the password is.
pub(crate) async fn handshake(
    request: Request<Streaming<HandshakeRequest>>,
) -> CallResult<ResponseStream<HandshakeResponse>> {
    let given = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
    let bearer =
        given.and_then(|value| format!("Bearer {}", value.split_once(' ')?.1).parse().ok());
    let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
    if let Some(bearer) = bearer {
        response.metadata_mut().insert("authorization", bearer);
    }
    Ok(response)
}

impl Acknowledgement for PutResult {
    /// A client that has sent metadata relies on its echo, so only one that has sent none is told.
    fn note_set_aside(&mut self, rows: usize) {
        if rows > 0 && self.app_metadata.is_empty() {
            self.app_metadata = format!(r#"{{"set_aside_rows":{rows}}}"#).into();
        }
    }
}

/// Serves a `DoPut` call, whose writes `acknowledge` stores.
pub(crate) fn put(
    destination: impl Destination,
    request: Request<Streaming<FlightData>>,
    acknowledge: impl FnOnce(Caller, Writes<PutResult>) -> ResponseStream<PutResult>,
) -> CallResult<ResponseStream<PutResult>> {
    let connection = request.extensions().get().cloned();
    let connection = connection.ok_or_else(|| error!(Internal, "the call has no connection"))?;
    let key = request.metadata().get(IDEMPOTENCY_KEY).map(|key| key.as_bytes().to_vec());
    let (caller, messages) = into_caller_and_writes(request)?;
    let upload = Upload {
        writer: destination.env().new_uuid(),
        key: key.map(|key| (caller.user.to_string(), key)),
        ..Upload::default()
    };
    let writes = writes(destination, caller.clone(), upload, messages);
    Ok(Response::new(put_replies::never_waiting(acknowledge(caller, writes), connection)))
}

/// Decodes the messages of a `DoPut` call into writes.
fn writes(
    destination: impl Destination,
    caller: Caller,
    mut upload: Upload,
    messages: ResponseStream<(FlightData, Reservation)>,
) -> Writes<PutResult> {
    let mut read = move |data, reservation| {
        Ok::<_, Status>(upload.read(data)?.map(|(write, response)| (write, reservation, response)))
    };
    let written = messages
        .try_filter_map(move |(data, reservation)| future::ready(read(data, reservation)))
        .boxed();
    let finder = TimeColumnFinder { destination, caller, retimer: None };
    let retime = async |(mut written, mut finder): (Writes<PutResult>, TimeColumnFinder<_>)| {
        let Some((write, reservation, response)) = written.try_next().await? else {
            return Ok(None);
        };
        let write = finder.retime(write).await?;
        Ok(Some(((write, reservation, response), (written, finder))))
    };
    stream::try_unfold((written, finder), retime).boxed()
}

/// Finds the time column of one call's batches.
struct TimeColumnFinder<D> {
    destination: D,
    caller: Caller,
    /// Created at the first batch, which names the stream.
    retimer: Option<Retimer>,
}

impl<D: Destination> TimeColumnFinder<D> {
    async fn retime(&mut self, write: Write) -> Result<Write> {
        let retimer = match &mut self.retimer {
            Some(retimer) => retimer,
            None => {
                let describe = self.destination.describe(&self.caller, &write.stream).await;
                let target = describe.map_err(|cause| write.refused(cause))?.into();
                let now_nanos = self.destination.env().unix_nanos();
                let mut options = Options::default();
                options.settings.bad_rows = BadRows::stated_by(&write.batch)?;
                self.retimer.insert(Retimer::new(Rules::new(options, target, now_nanos)?))
            }
        };
        let batch = retimer.retime(&write.batch).map_err(|cause| {
            let has_flag = cause.0.contains("--time-");
            let hint = if has_flag {
                "; Flight takes these settings from the Stream's spec.input"
            } else {
                ""
            };
            write.refused(error!(Invalid, "{cause}{hint}"))
        })?;
        Ok(Write { batch, ..write })
    }
}

fn unsupported() -> Status {
    Status::unimplemented(
        "Runnel's Flight service has Handshake, DoPut, DoGet and the calls of Flight SQL only",
    )
}

/// One `DoPut` call. It is a new writer, unless it repeats an earlier call under the same key.
#[derive(Default)]
struct Upload {
    writer: Uuid,
    /// The user and the idempotency key, until the first batch has made the writer's id from them.
    key: Option<(String, Vec<u8>)>,
    stream: Option<StreamName>,
    batches: u64,
    decoder: MessageDecoder,
}

impl Upload {
    /// Returns the write in this message, if it holds rows. The response echoes the message's
    /// metadata.
    fn read(&mut self, data: FlightData) -> Result<Option<(Write, PutResult)>> {
        let stream = match (
            &self.stream,
            data.flight_descriptor.as_ref().map(|descriptor| &descriptor.path[..]),
        ) {
            (Some(stream), _) => stream.clone(),
            (None, Some([database, table])) => {
                self.stream.insert(StreamName::new(database, table)?).clone()
            }
            (None, _) => {
                return Err(error!(Invalid, "the descriptor must be the path [database, table]"));
            }
        };
        let Some(batch) = self.decoder.decode(data.data_header, data.data_body)? else {
            return Ok(None);
        };
        if let Some((user, key)) = self.key.take() {
            // A call that starts with other rows is no retry. The message alone would leave out dictionaries.
            let digest = xxh3_128(&ipc::encode(&batch)?).to_be_bytes();
            self.writer =
                writer_named(&[user.as_bytes(), stream.to_string().as_bytes(), &key, &digest]);
        }
        self.batches += 1;
        let write =
            Write { stream, writer: self.writer, sequence: self.batches, batch, encoded: None };
        // A copy, since the original would keep the whole message in memory.
        Ok(Some((write, PutResult { app_metadata: Bytes::copy_from_slice(&data.app_metadata) })))
    }
}
