//! The interface through which a gateway writes rows, to a node or to a forwarder.

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::future::BoxFuture;
use ring::digest::{Context, SHA256};
use runnel_catalog::Caller;
use runnel_env::{Env, Instant};
use runnel_error::{Error, Result};
use runnel_model::{
    InputSettings, MqttTarget, Schema, StreamName, request_writer, time::Precision,
};
use runnel_proto::DescribeResponse;
use runnel_text::read::Target;
use uuid::Uuid;

/// One batch of rows for a stream.
#[derive(Clone)]
pub struct Write {
    pub stream: StreamName,
    /// Who sent the batch. With `sequence`, this is how a retry is recognised.
    pub writer: Uuid,
    /// Rises with each of the writer's batches.
    pub sequence: u64,
    pub batch: RecordBatch,
    /// The batch as an Arrow IPC stream, if it came as one. This saves encoding it again.
    pub encoded: Option<Bytes>,
}

impl Write {
    /// Adds the stream's name to the reason why this write failed.
    pub fn refused(&self, cause: Error) -> Error {
        Error { message: format!("cannot write to {}: {cause}", self.stream), ..cause }
    }
}

/// Derives a writer's id, for a protocol that has no such id. Include the user's name in `parts`,
/// so that no other user can derive the same id.
pub fn writer_named(parts: &[&[u8]]) -> Uuid {
    let mut digest = Context::new(&SHA256);
    for part in parts {
        digest.update(&(part.len() as u64).to_be_bytes());
        digest.update(part);
    }
    Uuid::from_bytes(digest.finish().as_ref().first_chunk().copied().unwrap_or_default())
}

/// Like [`writer_named`], for a writer of one batch whose `parts` include a digest of its rows. A retry is
/// recognised for [`limits::REQUEST_RETRY_WINDOW`](runnel_model::limits::REQUEST_RETRY_WINDOW).
pub fn writer_of_request(parts: &[&[u8]]) -> Uuid {
    Uuid::from_bytes(request_writer::id(writer_named(parts).into_bytes()))
}

/// What a writer may know of a stream before it writes.
pub struct StreamDescription {
    /// `None` if there is no such stream yet.
    pub schema: Option<Schema>,
    pub precision: Precision,
    /// Whether this comes from a forwarder's cache, and not from the catalog.
    pub may_be_outdated: bool,
    pub refuses_new_columns: bool,
    /// The stream's `spec.input`. Empty if it has none.
    pub input: InputSettings,
}

impl From<StreamDescription> for Target {
    fn from(description: StreamDescription) -> Self {
        let StreamDescription { schema, precision, may_be_outdated, refuses_new_columns, input } =
            description;
        let columns = schema.map(Vec::from).unwrap_or_default();
        Self { columns, precision, may_be_outdated, refuses_new_columns, defaults: input }
    }
}

/// Where a gateway's rows go: a storage node or a forwarder.
pub trait Destination: Clone + Send + Sync + 'static {
    /// The clock and ids of the process, for a gateway that needs them.
    fn env(&self) -> &Env;

    /// Describes a stream, so that a gateway can read text into the stream's types.
    fn describe(
        &self,
        caller: &Caller,
        stream: &StreamName,
    ) -> impl Future<Output = Result<StreamDescription>> + Send;

    /// Where the messages of an MQTT topic go. Fails if the caller is known not to be allowed to write them.
    fn mqtt_target(
        &self,
        caller: &Caller,
        topic: &str,
    ) -> impl Future<Output = Result<MqttTarget>> + Send;

    /// Starts a sequence of writes by `caller`.
    fn session(&self, caller: Caller) -> impl Session + use<Self>;
}

/// One call's writes, which are stored in the order of their submission.
pub trait Session: Send + 'static {
    /// Checks the whole write, and queues it. `arrived` is when the gateway received it.
    fn submit(
        &mut self,
        write: Write,
        arrived: Instant,
    ) -> impl Future<Output = Result<Submitted>> + Send;
}

/// A write that has been queued. Awaiting it waits until the write is durable.
pub struct Submitted {
    /// How many of its rows go to `_rejected`.
    pub set_aside_rows: usize,
    pub durable: BoxFuture<'static, Result<()>>,
}

impl IntoFuture for Submitted {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        self.durable
    }
}

impl From<StreamDescription> for DescribeResponse {
    fn from(description: StreamDescription) -> Self {
        let StreamDescription { schema, precision, may_be_outdated, refuses_new_columns, input } =
            description;
        let columns = schema.as_ref().map(columns).unwrap_or_default();
        Self {
            columns,
            timestamp_precision: precision.to_string(),
            may_be_outdated,
            refuses_new_columns,
            input: (!input.is_empty()).then(|| input.into()),
        }
    }
}

/// A schema's columns, as the gRPC API gives them.
pub fn columns(schema: &Schema) -> Vec<runnel_proto::Column> {
    let describe = |column: &runnel_model::Column| runnel_proto::Column {
        name: column.name.to_string(),
        r#type: column.kind.to_string(),
        category: column.category.to_string(),
    };
    schema.columns().iter().map(describe).collect()
}
