//! What every protocol hands its rows to, be that a node or a forwarder.

mod budget;
mod forgetting;
mod produce;
mod session;

use std::time::Instant;

use arrow::array::RecordBatch;
pub(crate) use budget::WriteBudget;
use bytes::Bytes;
pub(crate) use forgetting::Forgetting;
use futures::future::BoxFuture;
use ring::digest::{Context, SHA256};
use runnel_model::{InputSettings, Schema, StreamName, time::Precision};
use runnel_text::read::Target;
use uuid::Uuid;

use crate::{Error, access::Caller, error::Result};

pub(crate) struct Write {
    pub(crate) stream: StreamName,
    pub(crate) writer: Uuid,
    pub(crate) sequence: u64,
    pub(crate) batch: RecordBatch,
    /// The batch as an Arrow IPC stream, if it came as one.
    pub(crate) encoded: Option<Bytes>,
}

impl Write {
    pub(crate) fn refused(&self, cause: Error) -> Error {
        Error { message: format!("cannot write to {}: {cause}", self.stream), ..cause }
    }
}

/// A writer's id for a protocol that has none of its own. With the user among the parts, no other can come by it.
pub(crate) fn writer_named(parts: &[&[u8]]) -> Uuid {
    let mut digest = Context::new(&SHA256);
    for part in parts {
        digest.update(&(part.len() as u64).to_be_bytes());
        digest.update(part);
    }
    Uuid::from_bytes(digest.finish().as_ref().first_chunk().copied().unwrap_or_default())
}

/// What a writer may know of a stream before it writes.
pub(crate) struct Prospect {
    /// None if there is no such stream yet.
    pub(crate) schema: Option<Schema>,
    pub(crate) precision: Precision,
    pub(crate) may_be_outdated: bool,
    pub(crate) refuses_new_columns: bool,
    /// The stream's `spec.input`. Empty if it has none.
    pub(crate) input: InputSettings,
}

impl From<Prospect> for Target {
    fn from(prospect: Prospect) -> Self {
        let Prospect { schema, precision, may_be_outdated, refuses_new_columns, input } = prospect;
        let columns = schema.map(Vec::from).unwrap_or_default();
        Self { columns, precision, may_be_outdated, refuses_new_columns, defaults: input }
    }
}

/// A node or a forwarder.
pub(crate) trait Destination: Clone + Send + Sync + 'static {
    fn prospect(
        &self,
        caller: &Caller,
        stream: &StreamName,
    ) -> impl Future<Output = Result<Prospect>> + Send;

    fn session(&self, caller: Caller) -> impl Session + use<Self>;
}

/// One call's writes, which are stored in the order of their submission.
pub(crate) trait Session: Send + 'static {
    /// Checks the write as a whole, and queues it. The future that it returns ends once it is durable.
    fn submit(
        &mut self,
        write: Write,
        arrived: Instant,
    ) -> impl Future<Output = Result<BoxFuture<'static, Result<()>>>> + Send;
}
