use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, future, stream};
use runnel_model::{Privilege, StreamName, ipc, limits};
use runnel_proto::{
    DescribeRequest, DescribeResponse, ExecuteRequest, ExecuteResponse, WriteRequest,
    WriteResponse, streams_server::Streams,
};
use tonic::{Request, Response, Status, Streaming};

use super::{Replies, Reply, opened, uuid};
use crate::{
    Error, Node,
    error::{Result, error, spawned},
    figures,
    statement::Script,
    write::Write,
};

#[tonic::async_trait]
impl Streams for Node {
    type WriteStream = Replies<WriteResponse>;
    type ExecuteStream = Replies<ExecuteResponse>;

    async fn write(&self, request: Request<Streaming<WriteRequest>>) -> Reply<Self::WriteStream> {
        let (caller, requests) = opened(request)?;
        Ok(Response::new(self.acknowledge(caller, writes(requests))))
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> Reply<DescribeResponse> {
        let (caller, DescribeRequest { stream }) = opened(request)?;
        let name: StreamName = stream.parse().map_err(Error::from)?;
        let catalog = self.current_catalog().await?;
        let rights = self.rights(&caller, &catalog)?;
        if !rights.may_know_of(&name) {
            rights.require(Privilege::Insert, &name)?;
        }
        let stream = catalog.inlet(&name);
        Ok(Response::new(DescribeResponse {
            columns: stream
                .map(|stream| figures::columns(&stream.layout.schema))
                .unwrap_or_default(),
            timestamp_precision: catalog.cluster().precision.to_string(),
            may_be_outdated: false,
            refuses_new_columns: stream.is_some_and(|stream| stream.refuses_new_columns()),
        }))
    }

    async fn execute(&self, request: Request<ExecuteRequest>) -> Reply<Self::ExecuteStream> {
        let (caller, ExecuteRequest { statements, database }) = opened(request)?;
        let (node, script) = (self.clone(), Arc::new(Script::parse(statements, database)?));
        let outputs = stream::iter(0..script.statements.len()).then(move |index| {
            let (node, caller, script) = (node.clone(), caller.clone(), script.clone());
            async move {
                let batches =
                    spawned(async move { node.execute(&caller, &script, index).await }).await?;
                let respond = move |rows| ExecuteResponse { statement: index as u32, rows };
                Ok::<_, Error>(batches.and_then(move |batch| {
                    future::ready(ipc::encode(&batch).map(respond).map_err(Error::from))
                }))
            }
        });
        Ok(Response::new(self.until_stopping(outputs.try_flatten().err_into())))
    }
}

/// Each with its answer.
pub(super) fn writes(requests: Streaming<WriteRequest>) -> Replies<(Write, WriteResponse)> {
    let mut last = None;
    let read = move |request: Result<_, Status>| {
        let write = write(request?)?;
        let (writer, before) =
            last.replace((write.writer, write.sequence)).unwrap_or((write.writer, 0));
        if write.writer != writer || write.sequence <= before {
            return Err(
                error!(Invalid, "a call has one writer, whose sequence rises from 1").into()
            );
        }
        let response = WriteResponse { sequence: write.sequence };
        Ok((write, response))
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
