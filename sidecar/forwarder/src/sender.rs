//! Sends the waiting batches to the cluster, in order.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use runnel_error::{Error, Result, blocking};
use runnel_proto::{Reason, WriteRequest, WriteResponse};
use tokio::{sync::mpsc, time::sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use uuid::Uuid;

use crate::{
    buffer::Buffer,
    records::{BufferState, Entry, Sent},
    upstream::Upstream,
};

/// How much may be in flight, that is, sent and not yet acknowledged.
const WINDOW_BYTES: u64 = 8 << 20;
const WINDOW_BATCHES: usize = 256;
const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// The backoff after a refused login. It is longer, because each attempt costs the cluster a hash.
const LOGIN_BACKOFF: Duration = Duration::from_secs(3);

/// Drains the buffer into the cluster.
pub(crate) struct Sender {
    buffer: Arc<Buffer>,
    upstream: Arc<dyn Upstream>,
    /// The writer of the batches that name none.
    writer: Uuid,
    /// Why the last attempt to send failed, until one succeeds.
    problem: Mutex<Option<String>>,
}

/// Why a call has ended.
enum CallEnd {
    /// The first batch in flight was refused for this reason, and would be refused again.
    Refused(Entry, String),
    /// The call failed for a reason that may pass.
    Broken(Status),
    /// The next batch has another writer, and a call can have only one.
    NewWriter,
}

/// A batch that the cluster has not acknowledged yet.
struct InFlight {
    entry: Entry,
    first_sent_nanos: i64,
    /// Set if the batch's rows could not be read, in which case it was not sent.
    damage: Option<Error>,
}

/// One `Write` call.
struct Call<'a> {
    sender: &'a Sender,
    /// The window bounds this channel.
    requests: mpsc::UnboundedSender<WriteRequest>,
    /// What earlier calls may have delivered.
    before: Sent,
    /// The lowest sequence that this call has not sent.
    next: u64,
    in_flight: VecDeque<InFlight>,
    /// The batches that may be in flight. It starts at one and grows with each acknowledgement.
    /// Otherwise, in a run of bad batches, a whole window would be sent in vain behind each.
    window_batches: usize,
    /// That of the first batch, once one has been read.
    writer: Option<Uuid>,
    has_met_other_writer: bool,
}

impl Sender {
    pub(crate) fn new(buffer: Arc<Buffer>, upstream: Arc<dyn Upstream>, writer: Uuid) -> Self {
        Self { buffer, upstream, writer, problem: Mutex::default() }
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// Sends batches as they arrive, and retries after failures. It returns only if the disk fails.
    pub(crate) async fn run(&self) -> Result<()> {
        let mut backoff = MIN_BACKOFF;
        loop {
            let state = self.buffer.until_waiting(0).await?;
            let began = self.buffer.store.env().now();
            match self.call(state).await? {
                CallEnd::Refused(entry, refusal) => {
                    self.clear_problem();
                    self.buffer.set_aside(entry, refusal, state.sent).await?;
                }
                CallEnd::NewWriter => {}
                CallEnd::Broken(status) => {
                    let error = self.upstream.failure(began, &status);
                    if self.buffer.committed()?.waiting.batches == 0 {
                        continue;
                    }
                    let is_new = self.problem.lock().replace(error.to_string()).is_none();
                    if is_new {
                        tracing::warn!(%error, "cannot forward; rows are kept until that passes");
                    }
                    backoff = if is_new { MIN_BACKOFF } else { MAX_BACKOFF.min(backoff * 2) };
                    let is_bad_login = error.reason == Reason::Unauthenticated;
                    sleep(if is_bad_login { LOGIN_BACKOFF } else { backoff }).await;
                }
            }
        }
    }

    /// Runs one `Write` call until it fails.
    ///
    /// No batch counts as sent before the call is open, so an outage of any length does not use up
    /// the cluster's retry window.
    #[tracing::instrument(level = "debug", name = "forward", skip_all)]
    async fn call(&self, state: BufferState) -> Result<CallEnd> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let mut responses = match self.upstream.write(UnboundedReceiverStream::new(outgoing)).await
        {
            Ok(responses) => responses.ready_chunks(WINDOW_BATCHES),
            Err(status) => return Ok(CallEnd::Broken(status)),
        };
        let mut call = Call {
            sender: self,
            requests,
            before: state.sent,
            next: state.head,
            in_flight: VecDeque::new(),
            window_batches: 1,
            writer: None,
            has_met_other_writer: false,
        };
        loop {
            if let Some(InFlight { entry, damage: Some(damage), .. }) = call.in_flight.front() {
                return Ok(CallEnd::Refused(entry.clone(), damage.to_string()));
            }
            if call.has_met_other_writer && call.in_flight.is_empty() {
                return Ok(CallEnd::NewWriter);
            }
            tokio::select! {
                biased;
                responses = responses.next() => {
                    let ended = || vec![Err(Status::unavailable("the node ended the call"))];
                    let responses = responses.unwrap_or_else(ended);
                    if let Some(end) = call.handle_responses(responses).await? {
                        return Ok(end);
                    }
                }
                state = self.buffer.until_waiting(call.next), if call.is_window_open() => {
                    call.send_up_to(state?.last_sequence).await?;
                }
            }
        }
    }

    fn clear_problem(&self) {
        if self.problem.lock().take().is_some() {
            tracing::info!("forwarding again");
        }
    }
}

impl Call<'_> {
    fn free_bytes(&self) -> u64 {
        WINDOW_BYTES.saturating_sub(self.in_flight.iter().map(|batch| batch.entry.size.bytes).sum())
    }

    fn is_window_open(&self) -> bool {
        self.in_flight.len() < self.window_batches
            && !self.has_met_other_writer
            && self.free_bytes() > 0
            && self.in_flight.back().is_none_or(|batch| batch.damage.is_none())
    }

    /// Sends as many of the batches up to the sequence `last` as fit the window.
    async fn send_up_to(&mut self, last: u64) -> Result<()> {
        let page = self.read_up_to(last).await?;
        let now_nanos = self.sender.buffer.store.env().unix_nanos();
        let mut requests = Vec::new();
        for (entry, rows) in page {
            let writer = entry.writer.unwrap_or(self.sender.writer);
            if *self.writer.get_or_insert(writer) != writer {
                self.has_met_other_writer = true;
                break;
            }
            let first_sent_nanos =
                if entry.sequence < self.before.end { self.before.since_nanos } else { now_nanos };
            requests.extend(rows.clone().map(|rows| WriteRequest {
                stream: entry.stream.to_string(),
                rows,
                writer: Bytes::copy_from_slice(writer.as_bytes()),
                sequence: entry.sequence,
                age_ms: ((now_nanos - first_sent_nanos).max(0) / 1_000_000).cast_unsigned(),
            }));
            self.next = entry.sequence + 1;
            self.in_flight.push_back(InFlight { entry, first_sent_nanos, damage: rows.err() });
        }
        let since_nanos = self.in_flight.front().map_or(now_nanos, |batch| batch.first_sent_nanos);
        self.sender
            .buffer
            .record_sent(Sent { end: self.next.max(self.before.end), since_nanos })
            .await?;
        // Sending fails only if the call has ended, and then its responses give the reason.
        requests.into_iter().for_each(|request| drop(self.requests.send(request)));
        Ok(())
    }

    /// Reads as many batches as fit the window. A damaged batch is the last that is read.
    async fn read_up_to(&self, last: u64) -> Result<Vec<(Entry, Result<Bytes>)>> {
        let buffer = self.sender.buffer.clone();
        let from = self.next;
        let count = self.window_batches - self.in_flight.len();
        let mut free_bytes = self.free_bytes();
        blocking(self.sender.buffer.store.env(), move || {
            let mut page = Vec::new();
            for entry in buffer.waiting(from, last).take(count) {
                let entry = entry?;
                let rows = match buffer.rows(&entry) {
                    Err(error) if error.reason != Reason::Damaged => return Err(error),
                    rows => rows,
                };
                free_bytes =
                    if rows.is_ok() { free_bytes.saturating_sub(entry.size.bytes) } else { 0 };
                page.push((entry, rows));
                if free_bytes == 0 {
                    break;
                }
            }
            if page.is_empty() {
                let damage = format!("batch {last} is missing from the buffer");
                return Err(runnel_storage::Error::Damaged(damage).into());
            }
            Ok(page)
        })
        .await
    }

    /// Removes the acknowledged batches from the buffer, and returns why the call has ended if it
    /// has.
    ///
    /// The cluster acknowledges all earlier batches before it refuses one, so a refusal is for the
    /// first batch that is still in flight.
    async fn handle_responses(
        &mut self,
        responses: Vec<Result<WriteResponse, Status>>,
    ) -> Result<Option<CallEnd>> {
        let mut stored = Vec::new();
        let outcome = responses.into_iter().try_for_each(|response| {
            let sequence = response?.sequence;
            let first = self.in_flight.pop_front_if(|batch| batch.entry.sequence == sequence);
            stored.push(
                first.ok_or_else(|| Status::unavailable("the node answered out of turn"))?.entry,
            );
            Ok(())
        });
        if !stored.is_empty() {
            self.window_batches = WINDOW_BATCHES.min(self.window_batches + stored.len());
            self.sender.buffer.record_forwarded(&stored).await?;
            self.sender.clear_problem();
        }
        Ok(outcome.err().map(|status| match self.in_flight.pop_front() {
            Some(first) if is_permanent(&status) => {
                CallEnd::Refused(first.entry, status.message().into())
            }
            _ => CallEnd::Broken(status),
        }))
    }
}

/// Whether sending the same batch again would fail in the same way.
fn is_permanent(status: &Status) -> bool {
    use Reason::{IncompatibleChange, Invalid, NameConflict, PermissionDenied};
    matches!(
        Reason::of(status),
        Some(Invalid | PermissionDenied | NameConflict | IncompatibleChange)
    )
}
