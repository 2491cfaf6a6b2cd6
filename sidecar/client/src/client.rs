use std::{
    error::Error as _,
    iter,
    sync::Arc,
    time::{Duration, Instant},
};

use arrow::array::RecordBatch;
use futures::{Stream, StreamExt, TryStreamExt};
use runnel_model::{Column, InputSettings, Schema, ipc, time::Precision};
use runnel_proto::{
    DeclareRequest, DescribeRequest, ExecuteRequest, Owner, ReleaseRequest, ResourceStatus,
    consumers_client::ConsumersClient, declare_request::Declaration,
    resources_client::ResourcesClient, streams_client::StreamsClient,
};
use tonic::{ConnectError, Response, Status};
use uuid::Uuid;

use crate::{
    Checkpoint, ConnectOptions, Consumer, ConsumerOptions, Error, Reason, Result, RowWriter,
    Writer,
    nodes::{Nodes, Transport},
    retry::Retry,
};

const DEFAULT_PATIENCE: Duration = Duration::from_mins(2);

/// A connection to a cluster. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Client {
    pub(crate) nodes: Arc<Nodes>,
    patience: Duration,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Description {
    /// Empty if there is no such stream yet.
    pub columns: Vec<Column>,
    pub precision: Precision,
    /// Whether a write is refused if it has any other column.
    pub refuses_new_columns: bool,
    /// Whether a forwarder has answered, and so the stream may have more columns.
    pub may_be_outdated: bool,
    /// The Stream's `spec.input`: defaults for a writer that reads files. Empty if it has none.
    pub input: InputSettings,
}

/// Some rows of a statement's result.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Output {
    /// The statement's place in the text, from 0.
    pub statement: u32,
    pub rows: RecordBatch,
}

impl Client {
    /// For a node that wants no password. See [`ConnectOptions::address`].
    pub async fn connect(address: &str) -> Result<Self> {
        Self::connect_with(ConnectOptions::new(address)).await
    }

    /// Fails at once if nothing answers. A wrong password shows in the first call.
    pub async fn connect_with(options: ConnectOptions) -> Result<Self> {
        Nodes::connect(options).await.map(Self::of)
    }

    pub(crate) fn of(nodes: Nodes) -> Self {
        Self { nodes: Arc::new(nodes), patience: DEFAULT_PATIENCE }
    }

    /// Sets how long a call goes on trying while the cluster does not answer. The default is two minutes.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn writer(&self) -> Writer {
        self.resume_writer(Checkpoint { writer: Uuid::new_v4().as_u128(), batches: 0 })
    }

    /// For `stream`, which is `database.table`. Each row has an event time, and then these columns.
    pub fn row_writer(
        &self,
        stream: &str,
        columns: impl IntoIterator<Item = Column>,
    ) -> Result<RowWriter> {
        Ok(RowWriter::new(self.writer(), stream.into(), Schema::new(columns)?))
    }

    /// Goes on where a writer has stopped. Send again, within 7 days and exactly as they were, the batches
    /// that it had sent after the checkpoint: none of their rows is then stored twice.
    pub fn resume_writer(&self, checkpoint: Checkpoint) -> Writer {
        Writer::new(self.clone(), checkpoint)
    }

    /// Joins a group, and returns once its start on each topic is fixed.
    pub async fn consumer(&self, options: ConsumerOptions) -> Result<Consumer> {
        Consumer::open(self.clone(), options).await
    }

    pub async fn describe(&self, stream: &str) -> Result<Description> {
        let request = || DescribeRequest { stream: stream.into() };
        let described =
            self.retrying(|| async { self.streams().describe(request()).await }).await?;
        let columns =
            described.columns.iter().map(|it| Column::parse(&it.name, &it.r#type, &it.category));
        Ok(Description {
            columns: columns.collect::<Result<_, _>>()?,
            precision: described.timestamp_precision.parse()?,
            refuses_new_columns: described.refuses_new_columns,
            may_be_outdated: described.may_be_outdated,
            input: described.input.unwrap_or_default().try_into()?,
        })
    }

    /// Runs statements in order. Names without a database are in `database`, or else in `default`.
    /// Once a node may have got them they are not sent again, since they may not be safe to repeat.
    pub async fn execute(
        &self,
        statements: &str,
        database: Option<&str>,
    ) -> Result<impl Stream<Item = Result<Output>> + use<>> {
        let request = ExecuteRequest {
            statements: statements.into(),
            database: database.unwrap_or_default().into(),
        };
        let mut retry = self.retry();
        let (began, responses) = loop {
            let began = Instant::now();
            match self.streams().execute(request.clone()).await {
                Ok(responses) => break (began, responses.into_inner()),
                Err(status) if was_never_run(&status) => {
                    retry.after(self.failure(began, &status)).await?
                }
                Err(status) => return Err(self.failure(began, &status)),
            }
        };
        retry.succeeded();
        let client = self.clone();
        Ok(responses.map(move |response| {
            let response = response.map_err(|status| client.failure(began, &status))?;
            Ok(Output { statement: response.statement, rows: ipc::decode(response.rows)? })
        }))
    }

    /// Like [`Self::execute`], for results that fit in memory.
    pub async fn query(&self, statements: &str) -> Result<Vec<RecordBatch>> {
        self.execute(statements, None).await?.map_ok(|output| output.rows).try_collect().await
    }

    /// Makes the cluster match a resource. If it cannot, the status has a problem.
    pub async fn declare(
        &self,
        owner: &Owner,
        declaration: &Declaration,
    ) -> Result<ResourceStatus> {
        let request = || DeclareRequest {
            instead_of: None,
            owner: Some(owner.clone()),
            declaration: Some(declaration.clone()),
        };
        self.retrying(|| async { self.resources().declare(request()).await }).await
    }

    /// Ends a resource's ownership. With `delete`, its data goes too.
    pub async fn release(&self, owner: &Owner, delete: bool) -> Result<()> {
        let request = || ReleaseRequest { owner: Some(owner.clone()), delete };
        self.retrying(|| async { self.resources().release(request()).await }).await.map(drop)
    }

    pub(crate) fn streams(&self) -> StreamsClient<Transport> {
        StreamsClient::new(self.nodes.transport()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn consumers(&self) -> ConsumersClient<Transport> {
        ConsumersClient::new(self.nodes.transport()).max_decoding_message_size(usize::MAX)
    }

    fn resources(&self) -> ResourcesClient<Transport> {
        ResourcesClient::new(self.nodes.transport()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn retry(&self) -> Retry {
        Retry::new(self.patience, self.nodes.authorization.clone())
    }

    /// For calls that are safe to repeat.
    pub(crate) async fn retrying<T, F>(&self, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut retry = self.retry();
        loop {
            let began = Instant::now();
            match call().await {
                Ok(answer) => {
                    retry.succeeded();
                    return Ok(answer.into_inner());
                }
                Err(status) => retry.after(self.failure(began, &status)).await?,
            }
        }
    }

    pub(crate) fn answer<T>(&self, reply: Result<Response<T>, Status>) -> Result<T> {
        reply.map(Response::into_inner).map_err(|status| self.error(&status))
    }

    /// The error of a call that `began` then. If its node was not up to it, the next call tries another.
    pub(crate) fn failure(&self, began: Instant, status: &Status) -> Error {
        let error = self.error(status);
        if matches!(error, Error::Unreachable { .. }) {
            self.nodes.move_on(began);
        }
        error
    }

    pub(crate) fn error(&self, status: &Status) -> Error {
        Error::from_status(&self.nodes.options.address, status)
    }
}

/// A call that fails before its first answer has been turned away whole.
fn was_never_run(status: &Status) -> bool {
    Reason::of(status) == Some(Reason::Unauthenticated)
        || iter::successors(status.source(), |&cause| cause.source())
            .any(|cause| cause.is::<ConnectError>())
}
