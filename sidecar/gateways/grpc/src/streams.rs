//! `runnel.v1.Streams`: writes, descriptions of streams, and statements.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future};
use runnel_error::{Error, Result, error};
use runnel_listener::Reservation;
use runnel_model::{ipc, limits};
use runnel_proto::{
    DescribeRequest, DescribeResponse, ExecuteRequest, ExecuteResponse, ListMqttRoutesRequest,
    ListMqttRoutesResponse, WriteRequest, WriteResponse, streams_server::Streams,
};
use runnel_query::Script;
use runnel_write::{Destination, Write};
use tonic::{Request, Response, Status, Streaming};

use crate::{
    call::{
        Acknowledgement, CallResult, ResponseStream, Writes, into_caller_and_message, response_in,
        uuid,
    },
    messages::into_caller_and_writes,
    services::Services,
};

#[tonic::async_trait]
impl Streams for Services {
    type WriteStream = ResponseStream<WriteResponse>;
    type ExecuteStream = ResponseStream<ExecuteResponse>;

    async fn write(
        &self,
        request: Request<Streaming<WriteRequest>>,
    ) -> CallResult<Self::WriteStream> {
        let (caller, requests) = into_caller_and_writes(request)?;
        Ok(Response::new(self.acknowledge(caller, writes(requests))))
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> CallResult<DescribeResponse> {
        let (caller, DescribeRequest { stream }) = into_caller_and_message(request)?;
        Ok(Response::new(
            self.ingest.describe(&caller, &stream.parse().map_err(Error::from)?).await?.into(),
        ))
    }

    async fn list_mqtt_routes(
        &self,
        request: Request<ListMqttRoutesRequest>,
    ) -> CallResult<ListMqttRoutesResponse> {
        let (caller, _) = into_caller_and_message(request)?;
        let routes = self.ingest.mqtt_routes(&caller).await?.into_iter().map(Into::into).collect();
        Ok(Response::new(ListMqttRoutesResponse { routes }))
    }

    async fn execute(&self, request: Request<ExecuteRequest>) -> CallResult<Self::ExecuteStream> {
        let (caller, ExecuteRequest { statements, database, request_id }) =
            into_caller_and_message(request)?;
        let mut script = Script::parse(statements, database)?;
        script.request_id =
            (!request_id.is_empty()).then(|| uuid("the request id", &request_id)).transpose()?;
        let memory = self.queries.admit(&caller, &script).await?;
        let outputs = self.queries.execute_all(caller, script).and_then(|(statement, batch)| {
            let response = ipc::encode(&batch).map(|rows| ExecuteResponse { statement, rows });
            future::ready(response.map_err(Error::from))
        });
        Ok(response_in(memory, self.until_stopping(outputs.err_into())))
    }
}

impl Acknowledgement for WriteResponse {
    fn note_set_aside(&mut self, rows: usize) {
        self.set_aside_rows = rows as u64;
    }
}

/// Decodes the requests of a `Write` call, and checks that they are one writer's, in order.
pub(crate) fn writes(
    requests: ResponseStream<(WriteRequest, Reservation)>,
) -> Writes<WriteResponse> {
    let mut last = None;
    let read = move |request: Result<_, Status>| {
        let (request, reservation) = request?;
        let write = decode_write(request)?;
        let (writer, before) =
            last.replace((write.writer, write.sequence)).unwrap_or((write.writer, 0));
        if write.writer != writer || write.sequence <= before {
            return Err(
                error!(Invalid, "a call has one writer, whose sequence rises from 1").into()
            );
        }
        let response = WriteResponse { sequence: write.sequence, set_aside_rows: 0 };
        Ok((write, reservation, response))
    };
    requests.map(read).boxed()
}

fn decode_write(
    WriteRequest { stream, rows, writer, sequence, age_ms }: WriteRequest,
) -> Result<Write> {
    if Duration::from_millis(age_ms) > limits::RETRY_WINDOW {
        let days = limits::RETRY_WINDOW.as_secs() / (24 * 60 * 60);
        return Err(error!(
            Invalid,
            "the batch was first sent over {days} days ago, too long to tell if it is stored"
        ));
    }
    let stream = stream.parse()?;
    let writer = uuid("the writer", &writer)?;
    Ok(Write { stream, writer, sequence, batch: ipc::decode(rows.clone())?, encoded: Some(rows) })
}
