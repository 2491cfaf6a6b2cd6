use std::{collections::VecDeque, sync::Arc, time::Instant};

use arrow::array::RecordBatch;
use bytes::Bytes;
use runnel_model::{invalid, ipc, limits};
use runnel_proto::WriteRequest;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use uuid::Uuid;

use crate::{
    connection::Connection,
    error::{Error, Result},
    retry::Retry,
};

/// How much may be sent and not yet acknowledged.
const WINDOW_BYTES: usize = 8 << 20;
/// The most that a request takes apart from its rows.
const ENVELOPE_BYTES: usize = limits::REQUEST_BYTES - limits::ENCODED_BATCH_BYTES;

/// Sends batches without waiting for each acknowledgement. They are stored in order, and exactly
/// once.
///
/// After a batch is refused no later one is stored, and every call returns that error.
#[derive(Debug)]
pub struct Writer {
    id: Uuid,
    sent: u64,
    /// The channel needs no bound of its own, because `window` limits what is in it.
    queue: mpsc::UnboundedSender<InFlight>,
    window: Arc<Semaphore>,
    progress: watch::Receiver<Progress>,
}

/// A writer's identity and durable progress. See
/// [`Client::resume_writer`](crate::Client::resume_writer).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Checkpoint {
    /// The writer's id, by which the cluster recognizes a batch that is sent again.
    pub writer: u128,
    /// How many batches are durable. Later ones may be stored wholly, partly or not at all.
    pub batches: u64,
}

#[derive(Debug, Default)]
struct Progress {
    batches: u64,
    rows: u64,
    set_aside_rows: u64,
    failure: Option<Error>,
}

struct InFlight {
    request: WriteRequest,
    rows: u64,
    queued: Instant,
    _window: OwnedSemaphorePermit,
}

impl Writer {
    pub(crate) fn new(connection: Connection, Checkpoint { writer, batches }: Checkpoint) -> Self {
        let (queue, incoming) = mpsc::unbounded_channel();
        let (reporter, progress) = watch::channel(Progress { batches, ..Progress::default() });
        let task = SendTask {
            retry: connection.retry(),
            connection,
            incoming,
            in_flight: VecDeque::new(),
            reporter,
        };
        tokio::spawn(task.run());

        Self {
            id: Uuid::from_u128(writer),
            sent: batches,
            queue,
            window: Arc::new(Semaphore::new(WINDOW_BYTES)),
            progress,
        }
    }

    /// Queues a batch for `stream`, which is `database.table`. Waits while too much is
    /// unacknowledged.
    pub async fn send(&mut self, stream: &str, batch: &RecordBatch) -> Result<()> {
        let rows = ipc::encode(batch)?;
        let bytes = rows.len() + ENVELOPE_BYTES;
        if rows.len() > limits::ENCODED_BATCH_BYTES {
            return Err(invalid!(
                "a batch of {} bytes is over the limit of {} a request; send smaller batches",
                rows.len(),
                limits::size(limits::REQUEST_BYTES)
            )
            .into());
        }
        let permit = self.window.clone().acquire_many_owned(bytes.min(WINDOW_BYTES) as u32).await;
        let request = WriteRequest {
            stream: stream.into(),
            rows,
            writer: Bytes::copy_from_slice(self.id.as_bytes()),
            sequence: self.sent + 1,
            age_ms: 0,
        };
        let batch = InFlight {
            request,
            rows: batch.num_rows() as u64,
            queued: Instant::now(),
            _window: permit.map_err(|_| self.failure())?,
        };
        self.queue.send(batch).map_err(|_| self.failure())?;
        self.sent += 1;
        Ok(())
    }

    /// Returns once every batch that was sent is durable.
    pub async fn flush(&mut self) -> Result<()> {
        let is_flushed =
            self.progress.wait_for(|progress| progress.batches == self.sent).await.is_ok();
        if is_flushed { Ok(()) } else { Err(self.failure()) }
    }

    /// Waits until the writer fails. A caller that has nothing to send can use it to learn of a
    /// failure early.
    pub async fn failed(&self) -> Error {
        self.queue.closed().await;
        self.failure()
    }

    /// How many rows are known to be durable. They are always the first that were sent.
    pub fn acknowledged_rows(&self) -> u64 {
        self.progress.borrow().rows
    }

    /// How many of the acknowledged rows were bad, and went to their database's `_rejected`. That
    /// happens only if the stream or the batch asks for it.
    pub fn set_aside_rows(&self) -> u64 {
        self.progress.borrow().set_aside_rows
    }

    /// Returns the point from which another writer could resume.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { writer: self.id.as_u128(), batches: self.progress.borrow().batches }
    }

    fn failure(&self) -> Error {
        self.progress
            .borrow()
            .failure
            .clone()
            .unwrap_or_else(|| invalid!("the writer has stopped").into())
    }
}

/// The background task of a [`Writer`]. When a call breaks, it opens a new one and sends every
/// unacknowledged batch again.
struct SendTask {
    connection: Connection,
    retry: Retry,
    incoming: mpsc::UnboundedReceiver<InFlight>,
    in_flight: VecDeque<InFlight>,
    reporter: watch::Sender<Progress>,
}

impl SendTask {
    async fn run(mut self) {
        loop {
            if self.in_flight.is_empty() {
                let Some(batch) = self.incoming.recv().await else { return };
                self.in_flight.push_back(batch);
                self.retry = self.connection.retry();
            }
            let began = Instant::now();
            let Err(status) = self.call().await else { return };
            if let Err(failure) = self.retry.after(self.connection.failure(began, &status)).await {
                return self.reporter.send_modify(|progress| progress.failure = Some(failure));
            }
        }
    }

    /// Runs one streaming call. It returns `Ok` only once the writer has been dropped and every
    /// batch is acknowledged.
    async fn call(&mut self) -> Result<(), Status> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let send = |batch: &InFlight| {
            let age_ms = batch.queued.elapsed().as_millis() as u64;
            // If the call has ended, the response stream reports why.
            let _ = requests.send(WriteRequest { age_ms, ..batch.request.clone() });
        };
        self.in_flight.iter().for_each(send);
        let mut answers = self
            .connection
            .writes()
            .write(UnboundedReceiverStream::new(outgoing))
            .await?
            .into_inner();
        let mut is_open = true;
        while is_open || !self.in_flight.is_empty() {
            tokio::select! {
                batch = self.incoming.recv(), if is_open => {
                    is_open = batch.is_some();
                    self.in_flight.extend(batch.inspect(send));
                }
                answer = answers.message() => {
                    let answer = answer?.unwrap_or_default();
                    let batch = self.in_flight.pop_front_if(|batch| batch.request.sequence == answer.sequence);
                    let batch = batch.ok_or_else(|| Status::unavailable("the node ended the call"))?;
                    self.retry.succeeded();
                    self.reporter.send_modify(|progress| {
                        progress.batches += 1;
                        progress.rows += batch.rows;
                        progress.set_aside_rows += answer.set_aside_rows;
                    });
                }
            }
        }
        Ok(())
    }
}
