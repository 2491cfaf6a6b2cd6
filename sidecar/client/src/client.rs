use std::{sync::Arc, time::Duration};

use arrow::array::RecordBatch;
use futures::{Stream, StreamExt, TryStreamExt};
use runnel_model::{Column, invalid, ipc, time::Precision};
use runnel_proto::{
    DeclareRequest, DescribeRequest, ExecuteRequest, Owner, ReleaseRequest, ResourceStatus,
    consumers_client::ConsumersClient, declare_request::Declaration,
    resources_client::ResourcesClient, streams_client::StreamsClient,
};
use tonic::{
    Response, Status,
    transport::{Channel, Endpoint},
};

use crate::{Consumer, ConsumerOptions, Error, Result, Writer, error::root_cause, retry::Retry};

const DEFAULT_PATIENCE: Duration = Duration::from_mins(2);
/// A deleted pod's address goes silent rather than refusing, so silence must be noticed.
const SILENCE: Duration = Duration::from_secs(5);
const WINDOW_BYTES: u32 = 4 << 20;

/// A connection to a cluster. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Client {
    address: Arc<str>,
    channel: Channel,
    patience: Duration,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Description {
    /// Empty if there is no such stream yet.
    pub columns: Vec<Column>,
    pub precision: Precision,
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
    /// Fails at once if nothing answers at `address`, a URL like `http://127.0.0.1:7420`.
    pub async fn connect(address: &str) -> Result<Self> {
        let endpoint = Endpoint::from_shared(address.to_owned())
            .ok()
            .filter(|it| it.uri().scheme_str() == Some("http"));
        let channel = endpoint
            .ok_or_else(|| {
                invalid!("the address {address:?} must be a URL like http://127.0.0.1:7420")
            })?
            .connect_timeout(SILENCE)
            .http2_keep_alive_interval(SILENCE)
            .keep_alive_timeout(SILENCE)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .connect()
            .await
            .map_err(|error| Error::Unreachable {
                address: address.into(),
                cause: root_cause(&error),
            })?;
        Ok(Self { address: address.into(), channel, patience: DEFAULT_PATIENCE })
    }

    /// Sets how long a call goes on trying while the cluster does not answer. The default is two minutes.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn writer(&self) -> Writer {
        Writer::new(self.clone())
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
        })
    }

    /// Runs statements in order. Names without a database are in `database`, or else in `default`.
    /// This is not retried, since a statement may not be safe to repeat.
    pub async fn execute(
        &self,
        statements: &str,
        database: Option<&str>,
    ) -> Result<impl Stream<Item = Result<Output>> + use<>> {
        let request = ExecuteRequest {
            statements: statements.into(),
            database: database.unwrap_or_default().into(),
        };
        let responses = self.answer(self.streams().execute(request).await)?;
        let client = self.clone();
        Ok(responses.map(move |response| {
            let response = response.map_err(|status| client.error(&status))?;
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

    pub(crate) fn streams(&self) -> StreamsClient<Channel> {
        StreamsClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn consumers(&self) -> ConsumersClient<Channel> {
        ConsumersClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    fn resources(&self) -> ResourcesClient<Channel> {
        ResourcesClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn retry(&self) -> Retry {
        Retry::new(self.patience)
    }

    /// For calls that are safe to repeat.
    pub(crate) async fn retrying<T, F>(&self, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut retry = self.retry();
        loop {
            match self.answer(call().await) {
                Ok(answer) => return Ok(answer),
                Err(error) => retry.after(error).await?,
            }
        }
    }

    pub(crate) fn answer<T>(&self, reply: Result<Response<T>, Status>) -> Result<T> {
        reply.map(Response::into_inner).map_err(|status| self.error(&status))
    }

    pub(crate) fn error(&self, status: &Status) -> Error {
        Error::from_status(&self.address, status)
    }
}
