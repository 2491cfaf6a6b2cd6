//! Arrow Flight: `DoPut` writes to the path `[database, table]`, and `DoGet` runs its ticket.

use std::collections::HashMap;

use arrow::{
    array::RecordBatch,
    buffer::Buffer,
    ipc::{reader::StreamDecoder, root_as_message},
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
    encode::FlightDataEncoderBuilder, error::FlightError, flight_service_server::FlightService,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use runnel_model::{StreamName, ipc, limits, time};
use runnel_text::read::{Options, Retimer, Rules};
use tonic::{Request, Response, Status, Streaming};
use uuid::Uuid;

use super::{Replies, Reply, Writes, messages::opened_write, opened, room::Share};
use crate::{
    Node,
    access::Caller,
    error::{Result, error},
    statement::Script,
    write::{Destination, Write},
};

#[tonic::async_trait]
impl FlightService for Node {
    type DoPutStream = Replies<PutResult>;
    type DoGetStream = Replies<FlightData>;
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let (caller, messages) = opened_write(request)?;
        let writes = writes(self.clone(), caller.clone(), messages);
        Ok(Response::new(self.acknowledge(caller, writes)))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let (caller, Ticket { ticket }) = opened(request)?;
        let text = String::from_utf8(ticket.into());
        let script = Script::parse(
            text.map_err(|_| error!(Invalid, "the ticket is not UTF-8"))?,
            String::new(),
        )?;
        if script.statements.len() != 1 {
            return Err(error!(Invalid, "a ticket holds exactly one statement").into());
        }
        let batches = self.execute(&caller, &script, 0).await?;
        let batches = batches.map_err(|error| FlightError::Tonic(Box::new(error.into())));
        Ok(Response::new(
            self.until_stopping(FlightDataEncoderBuilder::new().build(batches).err_into()),
        ))
    }

    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        handshake(request).await
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        Err(unsupported())
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        Err(unsupported())
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Err(unsupported())
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        Err(unsupported())
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        Err(unsupported())
    }

    async fn do_action(&self, _: Request<Action>) -> Reply<Self::DoActionStream> {
        Err(unsupported())
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        Err(unsupported())
    }
}

/// Flight's clients trade their password for a token here. It is the same text, so that it
/// holds on every node, and for exactly as long as the password does.
pub(super) async fn handshake(
    request: Request<Streaming<HandshakeRequest>>,
) -> Reply<Replies<HandshakeResponse>> {
    let given = request.metadata().get("authorization").and_then(|it| it.to_str().ok());
    let bearer = given.and_then(|it| format!("Bearer {}", it.split_once(' ')?.1).parse().ok());
    let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
    if let Some(bearer) = bearer {
        response.metadata_mut().insert("authorization", bearer);
    }
    Ok(response)
}

pub(super) fn writes(
    destination: impl Destination,
    caller: Caller,
    messages: Replies<(FlightData, Share)>,
) -> Writes<PutResult> {
    let mut upload = Upload { writer: Uuid::new_v4(), ..Upload::default() };
    let mut read = move |data, share| {
        Ok::<_, Status>(upload.read(data)?.map(|(write, answer)| (write, share, answer)))
    };
    let written =
        messages.try_filter_map(move |(data, share)| future::ready(read(data, share))).boxed();
    let timing = Timing { destination, caller, retimer: None };
    let retime = async |(mut written, mut timing): (Writes<PutResult>, Timing<_>)| {
        let Some((write, share, answer)) = written.try_next().await? else { return Ok(None) };
        let write = timing.retime(write).await?;
        Ok(Some(((write, share, answer), (written, timing))))
    };
    stream::try_unfold((written, timing), retime).boxed()
}

/// Finds the time column of one call's batches.
struct Timing<D> {
    destination: D,
    caller: Caller,
    /// Made at the first batch, when the stream is known.
    retimer: Option<Retimer>,
}

impl<D: Destination> Timing<D> {
    async fn retime(&mut self, write: Write) -> Result<Write> {
        let retimer = match &mut self.retimer {
            Some(retimer) => retimer,
            None => {
                let prospect = self.destination.prospect(&self.caller, &write.stream).await;
                let target = prospect.map_err(|cause| write.refused(cause))?.into();
                self.retimer.insert(Retimer::new(Rules::new(
                    Options::default(),
                    target,
                    time::now(),
                )?))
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
    Status::unimplemented("Runnel's Flight service has Handshake, DoPut and DoGet only")
}

/// One `DoPut` call. It is a writer of its own, since Flight has no way to name one.
#[derive(Default)]
struct Upload {
    writer: Uuid,
    stream: Option<StreamName>,
    batches: u64,
    decoder: StreamDecoder,
    /// What the decoder keeps, by id.
    dictionary_bytes: HashMap<i64, usize>,
}

impl Upload {
    /// The write in this message, if it holds rows. Its reply echoes the message's metadata.
    fn read(&mut self, data: FlightData) -> Result<Option<(Write, PutResult)>> {
        let stream = match (&self.stream, data.flight_descriptor.as_ref().map(|it| &it.path[..])) {
            (Some(stream), _) => stream.clone(),
            (None, Some([database, table])) => {
                self.stream.insert(StreamName::new(database, table)?).clone()
            }
            (None, _) => {
                return Err(error!(Invalid, "the descriptor must be the path [database, table]"));
            }
        };
        let Some(batch) = self.decode(data.data_header, data.data_body)? else { return Ok(None) };
        self.batches += 1;
        let write =
            Write { stream, writer: self.writer, sequence: self.batches, batch, encoded: None };
        Ok(Some((write, PutResult { app_metadata: data.app_metadata })))
    }

    fn count_dictionary(&mut self, header: &[u8], body_bytes: usize) -> Result<()> {
        // A header that cannot be read has been refused already.
        let Ok(message) = root_as_message(header) else { return Ok(()) };
        let Some(dictionary) = message.header_as_dictionary_batch() else { return Ok(()) };
        let bytes = self.dictionary_bytes.entry(dictionary.id()).or_default();
        *bytes = header.len() + body_bytes + if dictionary.isDelta() { *bytes } else { 0 };
        match self.dictionary_bytes.values().sum::<usize>() > limits::DICTIONARY_BYTES {
            true => Err(error!(
                Invalid,
                "the dictionaries are over the limit of 16 MiB a call; send their values plain"
            )),
            false => Ok(()),
        }
    }

    /// Flight's messages are those of an IPC stream without their length, so that is put back.
    fn decode(&mut self, header: Bytes, body: Bytes) -> Result<Option<RecordBatch>> {
        if header.is_empty() {
            return Ok(None);
        }
        ipc::check_uncompressed(&header)?;
        ipc::check_body_length(&header, &body)?;
        self.count_dictionary(&header, body.len())?;
        let length = Bytes::from_iter((header.len() as u32).to_le_bytes());
        let decoder = &mut self.decoder;
        Ok(ipc::guarded(|| {
            let parts = [length, header, body].into_iter();
            let batch = parts
                .map(|part| decoder.decode(&mut Buffer::from(part)))
                .try_fold(None, |found, next| next.map(|next| found.or(next)))?;
            decoder.finish().map(|()| batch)
        })?)
    }
}
