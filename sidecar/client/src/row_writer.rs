use std::iter;

use arrow::array::{ArrayBuilder, RecordBatch, make_builder};
use runnel_model::{Column, Invalid, Schema, invalid, limits};
use tokio::{sync::watch, task::coop};

use crate::{
    error::{Error, Result},
    value::Value,
    writer::Writer,
};

/// Once this much is queued, it is sent without waiting for the previous batch's acknowledgement.
const FULL_BYTES: usize = 256 << 10;

/// Takes one row at a time, and sends them in batches. They are stored in order, and exactly once.
///
/// A row is sent at once if no batch is in flight. Otherwise it is batched with all the rows that
/// come before the next acknowledgement. So a slow source gets no added delay, and a fast one gets
/// large batches.
///
/// ```no_run
/// # async fn example(client: runnel_client::Client, nanos: i64) -> runnel_client::Result<()> {
/// use runnel_client::Column;
///
/// let columns = [Column::parse("sensor", "string", "tag")?, Column::parse("temp", "double", "")?];
/// let mut rows = client.row_writer("plant.readings", columns)?;
/// rows.send(nanos, &["boiler".into(), 71.5.into()]).await?;
/// rows.flush().await
/// # }
/// ```
pub struct RowWriter {
    schema: Schema,
    sent_rows: u64,
    shared: watch::Sender<Shared>,
}

/// The state that a [`RowWriter`] shares with its [`Batcher`].
struct Shared {
    columns: Vec<Box<dyn ArrayBuilder>>,
    /// The size of the rows that are queued in `columns`.
    bytes: usize,
    durable_rows: u64,
    failure: Option<Error>,
    is_dropped: bool,
}

impl Shared {
    fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }
}

impl RowWriter {
    pub(crate) fn new(writer: Writer, stream: String, schema: Schema) -> Self {
        let shared = watch::Sender::new(Shared {
            columns: schema.kinds().map(|kind| make_builder(&kind.arrow(), 0)).collect(),
            bytes: 0,
            durable_rows: 0,
            failure: None,
            is_dropped: false,
        });
        tokio::spawn(
            Batcher { writer, stream, schema: schema.clone(), shared: shared.clone() }.run(),
        );
        Self { schema, sent_rows: 0, shared }
    }

    /// Queues a row with this event time, in nanoseconds since 1970. Waits while too much is
    /// unacknowledged.
    ///
    /// A row that does not fit the writer's columns is refused, and the writer can still be used.
    /// Once the cluster has refused a row, no later row is stored, and every call returns that
    /// error.
    pub async fn send(&mut self, event_nanos: i64, values: &[Value<'_>]) -> Result<()> {
        let bytes = measure(values, &self.schema.columns()[1..])?;
        // Yield now and then, or a caller that never has to wait could starve the task that sends.
        coop::consume_budget().await;
        self.until(|shared| !shared.is_full()).await?;
        self.shared.send_if_modified(|shared| {
            let row = iter::once(Value::Timestamp(event_nanos)).chain(values.iter().copied());
            for ((value, column), kind) in row.zip(&mut shared.columns).zip(self.schema.kinds()) {
                value.append_to(column.as_mut(), kind);
            }
            shared.bytes += bytes;
            // Wake the batcher only for a batch's first row, and when the batch is full.
            shared.bytes == bytes || shared.is_full()
        });
        self.sent_rows += 1;
        Ok(())
    }

    /// Returns once every row that was sent is durable.
    pub async fn flush(&mut self) -> Result<()> {
        self.until(|shared| shared.durable_rows == self.sent_rows).await
    }

    /// How many rows are known to be durable. They are always the first that were sent.
    pub fn acknowledged_rows(&self) -> u64 {
        self.shared.borrow().durable_rows
    }

    async fn until(&self, is_reached: impl Fn(&Shared) -> bool) -> Result<()> {
        let has_ended = |shared: &Shared| shared.failure.is_some() || is_reached(shared);
        if !has_ended(&self.shared.borrow()) {
            wait(&self.shared, has_ended).await;
        }
        self.shared.borrow().failure.clone().map_or(Ok(()), Err)
    }
}

impl Drop for RowWriter {
    fn drop(&mut self) {
        self.shared.send_modify(|shared| shared.is_dropped = true);
    }
}

/// Checks that the values fit the columns, and returns the row's size with its event time.
fn measure(values: &[Value<'_>], columns: &[Column]) -> Result<usize, Invalid> {
    if values.len() != columns.len() {
        return Err(invalid!("the row has {} values for {} columns", values.len(), columns.len()));
    }
    let mut bytes = size_of::<i64>();
    for (value, Column { name, kind, .. }) in values.iter().zip(columns) {
        let misfit = || invalid!("column {name:?} is {kind}, which the row's value does not fit");
        bytes += value.bytes_as(*kind).ok_or_else(misfit)?;
    }
    match bytes <= limits::ROW_BYTES {
        true => Ok(bytes),
        false => {
            Err(invalid!("the row is over the limit of {} a row", limits::size(limits::ROW_BYTES)))
        }
    }
}

async fn wait(shared: &watch::Sender<Shared>, is_reached: impl Fn(&Shared) -> bool) {
    // This fails only if no sender is left, and `shared` is one.
    let _ = shared.subscribe().wait_for(is_reached).await;
}

/// The background task of a [`RowWriter`], which turns the queued rows into batches.
struct Batcher {
    writer: Writer,
    stream: String,
    schema: Schema,
    shared: watch::Sender<Shared>,
}

impl Batcher {
    async fn run(mut self) {
        let failure = self.send_all().await.err();
        self.shared.send_modify(|shared| {
            shared.durable_rows = self.writer.acknowledged_rows();
            shared.failure = failure;
        });
    }

    async fn send_all(&mut self) -> Result<()> {
        loop {
            wait(&self.shared, |shared| shared.bytes > 0 || shared.is_dropped).await;
            let mut columns = Vec::new();
            self.shared.send_modify(|shared| {
                columns.extend(shared.columns.iter_mut().map(|column| column.finish()));
                shared.bytes = 0;
            });
            let batch = RecordBatch::try_new(self.schema.arrow().clone(), columns)
                .map_err(Invalid::from)?;
            if batch.num_rows() == 0 {
                return Ok(());
            }
            self.writer.send(&self.stream, &batch).await?;
            tokio::select! {
                flushed = self.writer.flush() => flushed?,
                () = wait(&self.shared, Shared::is_full) => {}
            }
            self.shared.send_modify(|shared| shared.durable_rows = self.writer.acknowledged_rows());
        }
    }
}
