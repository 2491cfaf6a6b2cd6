use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future};
use runnel_model::{ipc, limits};
use runnel_proto::{
    DescribeRequest, DescribeResponse, ExecuteRequest, ExecuteResponse, WriteRequest,
    WriteResponse, streams_server::Streams,
};
use tonic::{Request, Response, Status, Streaming};

use super::{Replies, Reply, Writes, messages::opened_write, opened, room::Share, uuid};
use crate::{
    Error, Node,
    error::{Result, error},
    figures,
    statement::Script,
    write::{Destination, Prospect, Write},
};

#[tonic::async_trait]
impl Streams for Node {
    type WriteStream = Replies<WriteResponse>;
    type ExecuteStream = Replies<ExecuteResponse>;

    async fn write(&self, request: Request<Streaming<WriteRequest>>) -> Reply<Self::WriteStream> {
        let (caller, requests) = opened_write(request)?;
        Ok(Response::new(self.acknowledge(caller, writes(requests))))
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> Reply<DescribeResponse> {
        let (caller, DescribeRequest { stream }) = opened(request)?;
        Ok(Response::new(
            self.prospect(&caller, &stream.parse().map_err(Error::from)?).await?.into(),
        ))
    }

    async fn execute(&self, request: Request<ExecuteRequest>) -> Reply<Self::ExecuteStream> {
        let (caller, ExecuteRequest { statements, database }) = opened(request)?;
        let outputs = self.execute_all(caller, Script::parse(statements, database)?).and_then(
            |(statement, batch)| {
                future::ready(
                    ipc::encode(&batch)
                        .map(|rows| ExecuteResponse { statement, rows })
                        .map_err(Error::from),
                )
            },
        );
        Ok(Response::new(self.until_stopping(outputs.err_into())))
    }
}

impl From<Prospect> for DescribeResponse {
    fn from(
        Prospect { schema, precision, may_be_outdated, refuses_new_columns, input }: Prospect,
    ) -> Self {
        let columns = schema.as_ref().map(figures::columns).unwrap_or_default();
        Self {
            columns,
            timestamp_precision: precision.to_string(),
            may_be_outdated,
            refuses_new_columns,
            input: (!input.is_empty()).then(|| input.into()),
        }
    }
}

pub(super) fn writes(requests: Replies<(WriteRequest, Share)>) -> Writes<WriteResponse> {
    let mut last = None;
    let read = move |request: Result<_, Status>| {
        let (request, share) = request?;
        let write = write(request)?;
        let (writer, before) =
            last.replace((write.writer, write.sequence)).unwrap_or((write.writer, 0));
        if write.writer != writer || write.sequence <= before {
            return Err(
                error!(Invalid, "a call has one writer, whose sequence rises from 1").into()
            );
        }
        let response = WriteResponse { sequence: write.sequence };
        Ok((write, share, response))
    };
    requests.map(read).boxed()
}

fn write(WriteRequest { stream, rows, writer, sequence, age_ms }: WriteRequest) -> Result<Write> {
    if Duration::from_millis(age_ms) > limits::RETRY_WINDOW {
        return Err(error!(
            Invalid,
            "the batch was first sent over 7 days ago, too long to tell if it is stored"
        ));
    }
    let (stream, writer) = (stream.parse()?, uuid("the writer", &writer)?);
    Ok(Write { stream, writer, sequence, batch: ipc::decode(rows.clone())?, encoded: Some(rows) })
}
