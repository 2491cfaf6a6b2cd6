//! Sending the waiting batches to the cluster, in order.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::StreamExt;
use runnel_model::time;
use runnel_proto::{Reason, WriteRequest, WriteResponse};
use tokio::{sync::mpsc, time::sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use super::{
    Forwarder,
    records::{Entry, Ledger, Sent},
};
use crate::{
    Error,
    error::{Result, blocking},
};

/// How much may be sent and not yet answered.
const WINDOW_BYTES: u64 = 8 << 20;
const WINDOW_BATCHES: usize = 256;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Each wrong password costs the cluster a hash.
const PASSWORD_PAUSE: Duration = Duration::from_secs(3);

/// Why a call has ended.
enum Ending {
    /// Its first unanswered batch would fail again.
    Refused(Entry, String),
    Broken(Status),
}

struct Unanswered {
    entry: Entry,
    first_sent_nanos: i64,
    /// Set if its rows could not be read, and so it was not sent.
    damage: Option<Error>,
}

/// One `Write` call.
struct Call<'a> {
    forwarder: &'a Forwarder,
    /// Unbounded here because the window bounds it.
    requests: mpsc::UnboundedSender<WriteRequest>,
    /// What earlier calls may have delivered.
    before: Sent,
    next: u64,
    unanswered: VecDeque<Unanswered>,
    /// It grows from one with each answer, or each of a run of bad batches would take a full window along.
    window_batches: usize,
}

impl Forwarder {
    /// Ends only with a failure of the disk.
    pub(super) async fn send_all(&self) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        loop {
            let (ledger, began) = (self.buffer.until_waiting(0).await?, Instant::now());
            match self.call(ledger).await? {
                Ending::Refused(entry, refusal) => {
                    self.note_flowing();
                    self.buffer.set_aside(entry, refusal, ledger.sent).await?;
                }
                Ending::Broken(status) => {
                    let error = self.relay.failure(began, &status);
                    if self.buffer.committed()?.waiting.batches == 0 {
                        continue;
                    }
                    let is_new = self.problem.lock().replace(error.to_string()).is_none();
                    if is_new {
                        tracing::warn!(%error, "cannot forward; rows are kept until that passes");
                    }
                    pause = if is_new { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
                    sleep(if error.reason() == Reason::Unauthenticated {
                        PASSWORD_PAUSE
                    } else {
                        pause
                    })
                    .await;
                }
            }
        }
    }

    /// Nothing counts as sent before the call is open, so an outage of any length ages no batch.
    async fn call(&self, ledger: Ledger) -> Result<Ending> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let mut answers = match self.relay.write(UnboundedReceiverStream::new(outgoing)).await {
            Ok(answers) => answers.ready_chunks(WINDOW_BATCHES),
            Err(status) => return Ok(Ending::Broken(status)),
        };
        let mut call = Call {
            forwarder: self,
            requests,
            before: ledger.sent,
            next: ledger.head,
            unanswered: VecDeque::new(),
            window_batches: 1,
        };
        loop {
            if let Some(Unanswered { entry, damage: Some(damage), .. }) = call.unanswered.front() {
                return Ok(Ending::Refused(entry.clone(), damage.to_string()));
            }
            tokio::select! {
                biased;
                answers = answers.next() => {
                    let answers = answers.unwrap_or_else(|| vec![Err(Status::unavailable("the node ended the call"))]);
                    if let Some(ending) = call.settle(answers).await? {
                        return Ok(ending);
                    }
                }
                ledger = self.buffer.until_waiting(call.next), if call.has_room() => call.send_up_to(ledger?.last_sequence).await?,
            }
        }
    }

    fn note_flowing(&self) {
        if self.problem.lock().take().is_some() {
            tracing::info!("forwarding again");
        }
    }
}

impl Call<'_> {
    fn room_bytes(&self) -> u64 {
        WINDOW_BYTES.saturating_sub(self.unanswered.iter().map(|it| it.entry.size.bytes).sum())
    }

    fn has_room(&self) -> bool {
        self.unanswered.len() < self.window_batches
            && self.room_bytes() > 0
            && self.unanswered.back().is_none_or(|it| it.damage.is_none())
    }

    async fn send_up_to(&mut self, last: u64) -> Result<()> {
        let (page, now_nanos, mut requests) =
            (self.read_up_to(last).await?, time::now(), Vec::new());
        for (entry, rows) in page {
            let first_sent_nanos =
                if entry.sequence < self.before.end { self.before.since_nanos } else { now_nanos };
            requests.extend(rows.clone().map(|rows| WriteRequest {
                stream: entry.stream.to_string(),
                rows,
                writer: Bytes::copy_from_slice(self.forwarder.writer.as_bytes()),
                sequence: entry.sequence,
                age_ms: ((now_nanos - first_sent_nanos).max(0) / 1_000_000).cast_unsigned(),
            }));
            self.next = entry.sequence + 1;
            self.unanswered.push_back(Unanswered { entry, first_sent_nanos, damage: rows.err() });
        }
        let since_nanos = self.unanswered.front().map_or(now_nanos, |it| it.first_sent_nanos);
        self.forwarder
            .buffer
            .note_sent(Sent { end: self.next.max(self.before.end), since_nanos })
            .await?;
        // If the call has ended, its answers say why.
        requests.into_iter().for_each(|request| drop(self.requests.send(request)));
        Ok(())
    }

    /// As many as the window has room for, and none after one that is damaged.
    async fn read_up_to(&self, last: u64) -> Result<Vec<(Entry, Result<Bytes>)>> {
        let (buffer, from) = (self.forwarder.buffer.clone(), self.next);
        let (count, mut room_bytes) =
            (self.window_batches - self.unanswered.len(), self.room_bytes());
        blocking(move || {
            let mut page = Vec::new();
            for entry in buffer.waiting(from, last).take(count) {
                let entry = entry?;
                let rows = match buffer.rows(&entry) {
                    Err(error) if error.reason != Reason::Damaged => return Err(error),
                    rows => rows,
                };
                room_bytes =
                    if rows.is_ok() { room_bytes.saturating_sub(entry.size.bytes) } else { 0 };
                page.push((entry, rows));
                if room_bytes == 0 {
                    break;
                }
            }
            match page.is_empty() {
                true => Err(runnel_storage::Error::Damaged(format!(
                    "batch {last} is missing from the buffer"
                ))
                .into()),
                false => Ok(page),
            }
        })
        .await
    }

    /// A refusal comes after the answers to all the batches before the one that it is for.
    async fn settle(
        &mut self,
        answers: Vec<Result<WriteResponse, Status>>,
    ) -> Result<Option<Ending>> {
        let mut stored = Vec::new();
        let outcome = answers.into_iter().try_for_each(|answer| {
            let sequence = answer?.sequence;
            let first = self.unanswered.pop_front_if(|it| it.entry.sequence == sequence);
            stored.push(
                first.ok_or_else(|| Status::unavailable("the node answered out of turn"))?.entry,
            );
            Ok(())
        });
        if !stored.is_empty() {
            self.window_batches = WINDOW_BATCHES.min(self.window_batches + stored.len());
            self.forwarder.buffer.note_forwarded(&stored).await?;
            self.forwarder.note_flowing();
        }
        Ok(outcome.err().map(|status| match self.unanswered.pop_front() {
            Some(first) if is_final(&status) => {
                Ending::Refused(first.entry, status.message().into())
            }
            _ => Ending::Broken(status),
        }))
    }
}

fn is_final(status: &Status) -> bool {
    use Reason::{IncompatibleChange, Invalid, NameConflict, PermissionDenied};
    matches!(
        Reason::of(status),
        Some(Invalid | PermissionDenied | NameConflict | IncompatibleChange)
    )
}
