use std::{collections::VecDeque, sync::Arc, time::Instant};

use arrow::array::RecordBatch;
use bytes::Bytes;
use runnel_model::{invalid, ipc, limits};
use runnel_proto::WriteRequest;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use uuid::Uuid;

use crate::{Client, Error, Result, retry::Retry};

/// How much may be sent and not yet acknowledged.
const WINDOW_BYTES: usize = 8 << 20;
/// What a request takes beside its rows, at the most.
const ENVELOPE_BYTES: usize = limits::REQUEST_BYTES - limits::ENCODED_BATCH_BYTES;

/// Sends batches without waiting for each one's answer. They are stored in order, and exactly once.
///
/// After a batch is refused no later one is stored, and every call returns that error.
#[derive(Debug)]
pub struct Writer {
    id: Uuid,
    sent: u64,
    /// Unbounded here because `window` bounds it.
    queue: mpsc::UnboundedSender<Unanswered>,
    window: Arc<Semaphore>,
    progress: watch::Receiver<Progress>,
}

/// How far a writer is known to have come. See [`Client::resume_writer`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Checkpoint {
    pub writer: u128,
    /// The batches that are durable. Those after them may be stored wholly, partly or not at all.
    pub batches: u64,
}

#[derive(Debug, Default)]
struct Progress {
    batches: u64,
    rows: u64,
    failure: Option<Error>,
}

struct Unanswered {
    request: WriteRequest,
    rows: u64,
    queued: Instant,
    _window: OwnedSemaphorePermit,
}

impl Writer {
    pub(crate) fn new(client: Client, Checkpoint { writer, batches }: Checkpoint) -> Self {
        let (queue, incoming) = mpsc::unbounded_channel();
        let (reporter, progress) = watch::channel(Progress { batches, ..Progress::default() });
        let link =
            Link { retry: client.retry(), client, incoming, unanswered: VecDeque::new(), reporter };
        tokio::spawn(link.run());

        Self {
            id: Uuid::from_u128(writer),
            sent: batches,
            queue,
            window: Arc::new(Semaphore::new(WINDOW_BYTES)),
            progress,
        }
    }

    /// Queues a batch for `stream`, which is `database.table`. Waits while too much is unanswered.
    pub async fn send(&mut self, stream: &str, batch: &RecordBatch) -> Result<()> {
        let rows = ipc::encode(batch)?;
        let bytes = rows.len() + ENVELOPE_BYTES;
        if rows.len() > limits::ENCODED_BATCH_BYTES {
            return Err(invalid!(
                "a batch of {} bytes is over the limit of 64 MiB a request; send smaller batches",
                rows.len()
            )
            .into());
        }
        let room = self.window.clone().acquire_many_owned(bytes.min(WINDOW_BYTES) as u32).await;
        let request = WriteRequest {
            stream: stream.into(),
            rows,
            writer: Bytes::copy_from_slice(self.id.as_bytes()),
            sequence: self.sent + 1,
            age_ms: 0,
        };
        let batch = Unanswered {
            request,
            rows: batch.num_rows() as u64,
            queued: Instant::now(),
            _window: room.map_err(|_| self.failure())?,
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

    /// Ends when the writer fails, for a caller that has nothing to send just now.
    pub async fn failed(&self) -> Error {
        self.queue.closed().await;
        self.failure()
    }

    /// The rows that are known to be durable. They are the first that were sent.
    pub fn acknowledged_rows(&self) -> u64 {
        self.progress.borrow().rows
    }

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

/// The task behind a [`Writer`]. When a call breaks, it sends all that is unanswered on a new one.
struct Link {
    client: Client,
    retry: Retry,
    incoming: mpsc::UnboundedReceiver<Unanswered>,
    unanswered: VecDeque<Unanswered>,
    reporter: watch::Sender<Progress>,
}

impl Link {
    async fn run(mut self) {
        loop {
            if self.unanswered.is_empty() {
                let Some(batch) = self.incoming.recv().await else { return };
                self.unanswered.push_back(batch);
                self.retry = self.client.retry();
            }
            let began = Instant::now();
            let Err(status) = self.call().await else { return };
            if let Err(failure) = self.retry.after(self.client.failure(began, &status)).await {
                return self.reporter.send_modify(|progress| progress.failure = Some(failure));
            }
        }
    }

    /// Ends well only when the writer has been dropped and all is answered.
    async fn call(&mut self) -> Result<(), Status> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let send = |batch: &Unanswered| {
            let age_ms = batch.queued.elapsed().as_millis() as u64;
            // If the call has ended, its answers say why.
            let _ = requests.send(WriteRequest { age_ms, ..batch.request.clone() });
        };
        self.unanswered.iter().for_each(send);
        let mut answers =
            self.client.streams().write(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        let mut is_open = true;
        while is_open || !self.unanswered.is_empty() {
            tokio::select! {
                batch = self.incoming.recv(), if is_open => {
                    is_open = batch.is_some();
                    self.unanswered.extend(batch.inspect(send));
                }
                answer = answers.message() => {
                    let sequence = answer?.map(|answer| answer.sequence);
                    let batch = self.unanswered.pop_front_if(|batch| Some(batch.request.sequence) == sequence);
                    let batch = batch.ok_or_else(|| Status::unavailable("the node ended the call"))?;
                    self.retry.succeeded();
                    self.reporter.send_modify(|progress| {
                        progress.batches += 1;
                        progress.rows += batch.rows;
                    });
                }
            }
        }
        Ok(())
    }
}
