use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use runnel_model::{Column, InputSettings, Schema, Target, ipc, time::Precision};
use runnel_proto::{
    DeclareRequest, DescribeRequest, ExecuteRequest, Owner, ReleaseRequest, ResourceStatus,
    declare_request::Declaration,
};
use tonic::Status;
use uuid::Uuid;

use crate::{
    connection::Connection,
    consumer::{Consumer, ConsumerOptions},
    error::Result,
    nodes::Nodes,
    options::ConnectOptions,
    row_writer::RowWriter,
    writer::{Checkpoint, Writer},
};

const DEFAULT_RETRY_TIMEOUT: Duration = Duration::from_mins(2);
/// Long enough for a failover. Somebody is usually waiting for a statement.
const STATEMENT_RETRY_TIMEOUT: Duration = Duration::from_secs(15);

/// A client of one cluster. Clones are cheap, and share a connection.
#[derive(Debug, Clone)]
pub struct Client {
    pub(crate) connection: Connection,
}

/// What a writer needs to know about a stream. See [`Client::describe`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Description {
    /// The stream's columns, or none if it does not exist yet.
    pub columns: Vec<Column>,
    /// The unit of a time that is given as a bare integer.
    pub precision: Precision,
    /// Whether a write is refused if it has a column that is not among these.
    pub refuses_new_columns: bool,
    /// Whether the answer came from a forwarder's cache, so that the stream may have more columns
    /// by now.
    pub may_be_outdated: bool,
    /// The Stream's `spec.input`: defaults for a writer that reads files. Empty if it has none.
    pub input: InputSettings,
}

impl From<Description> for Target {
    fn from(
        Description { columns, precision, refuses_new_columns, may_be_outdated, input }: Description,
    ) -> Self {
        Self { columns, precision, may_be_outdated, refuses_new_columns, defaults: input }
    }
}

/// One batch of a statement's result.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Output {
    /// The statement's index in the text, counted from 0.
    pub statement: u32,
    pub rows: RecordBatch,
}

impl Client {
    /// Connects to a cluster that needs no password. See [`ConnectOptions::address`].
    pub async fn connect(address: &str) -> Result<Self> {
        Self::connect_with(ConnectOptions::new(address)).await
    }

    /// Connects to a cluster. It fails without retrying if no address answers. A wrong password is
    /// not noticed until the first call.
    pub async fn connect_with(options: ConnectOptions) -> Result<Self> {
        let nodes = Nodes::connect(options).await?;
        Ok(Self { connection: Connection::new(nodes, DEFAULT_RETRY_TIMEOUT) })
    }

    /// Sets how long a call is retried while the cluster does not answer. The default is two
    /// minutes.
    pub fn with_retry_timeout(self, retry_timeout: Duration) -> Self {
        Self { connection: self.connection.with_retry_timeout(retry_timeout) }
    }

    /// Returns a writer of batches, with a new identity.
    pub fn writer(&self) -> Writer {
        self.resume_writer(Checkpoint { writer: Uuid::new_v4().as_u128(), batches: 0 })
    }

    /// Returns a writer of single rows to `stream`, which is `database.table`. Each row has an
    /// event time, followed by `columns`.
    pub fn row_writer(
        &self,
        stream: &str,
        columns: impl IntoIterator<Item = Column>,
    ) -> Result<RowWriter> {
        Ok(RowWriter::new(self.writer(), stream.into(), Schema::new(columns)?))
    }

    /// Returns a writer that continues from an earlier writer's checkpoint.
    ///
    /// First send again the batches that the earlier writer sent after the checkpoint, unchanged
    /// and within 7 days. None of their rows is then stored twice.
    pub fn resume_writer(&self, checkpoint: Checkpoint) -> Writer {
        Writer::new(self.connection.clone(), checkpoint)
    }

    /// Joins a consumer group, and returns once the group's starting position in each topic is
    /// fixed.
    pub async fn consumer(&self, options: ConsumerOptions) -> Result<Consumer> {
        Consumer::open(self.connection.clone(), options).await
    }

    /// Describes `stream`, which is `database.table`.
    pub async fn describe(&self, stream: &str) -> Result<Description> {
        let request = || DescribeRequest { stream: stream.into() };
        let describe = || async { self.connection.streams().describe(request()).await };
        let described = self.connection.retrying(describe).await?;
        let columns = described
            .columns
            .iter()
            .map(|column| Column::parse(&column.name, &column.r#type, &column.category));
        Ok(Description {
            columns: columns.collect::<Result<_, _>>()?,
            precision: described.timestamp_precision.parse()?,
            refuses_new_columns: described.refuses_new_columns,
            may_be_outdated: described.may_be_outdated,
            input: described.input.unwrap_or_default().try_into()?,
        })
    }

    /// Runs statements in order, and streams their results. A name without a database is looked up
    /// in `database`, or in `default` if that is `None`.
    ///
    /// Until the first result has come, the call is retried through a failover. No change is made
    /// twice.
    pub async fn execute(
        &self,
        statements: &str,
        database: Option<&str>,
    ) -> Result<impl Stream<Item = Result<Output>> + use<>> {
        let request = ExecuteRequest {
            statements: statements.into(),
            database: database.unwrap_or_default().into(),
            request_id: Bytes::copy_from_slice(Uuid::new_v4().as_bytes()),
        };
        let connection = self.connection.clone();
        let start = async || {
            let mut responses = connection.streams().execute(request.clone()).await?.into_inner();
            Ok::<_, Status>(stream::iter(responses.message().await?.map(Ok)).chain(responses))
        };
        let mut retry = connection.retry_within(STATEMENT_RETRY_TIMEOUT);
        let (began, responses) = loop {
            let began = Instant::now();
            match start().await {
                Ok(responses) => break (began, responses),
                Err(status) => retry.after(connection.failure(began, &status)).await?,
            }
        };
        retry.succeeded();
        Ok(responses.map(move |response| {
            let response = response.map_err(|status| connection.failure(began, &status))?;
            Ok(Output { statement: response.statement, rows: ipc::decode(response.rows)? })
        }))
    }

    /// Like [`Self::execute`], for results that fit in memory.
    pub async fn query(&self, statements: &str) -> Result<Vec<RecordBatch>> {
        self.execute(statements, None).await?.map_ok(|output| output.rows).try_collect().await
    }

    /// Makes the cluster match a resource. If the cluster cannot, the call succeeds and the status
    /// holds the problem.
    pub async fn declare(
        &self,
        owner: &Owner,
        declaration: &Declaration,
    ) -> Result<ResourceStatus> {
        let request = || DeclareRequest {
            databases: Vec::new(),
            instead_of: None,
            owner: Some(owner.clone()),
            declaration: Some(declaration.clone()),
        };
        self.connection
            .retrying(|| async { self.connection.resources().declare(request()).await })
            .await
    }

    /// Ends a resource's ownership of what it declared. With `delete`, the data is deleted too.
    pub async fn release(&self, owner: &Owner, delete: bool) -> Result<()> {
        let request =
            || ReleaseRequest { databases: Vec::new(), owner: Some(owner.clone()), delete };
        let release = || async { self.connection.resources().release(request()).await };
        self.connection.retrying(release).await.map(drop)
    }
}
