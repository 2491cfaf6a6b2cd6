use std::{
    collections::{HashSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use runnel_model::Format;
use runnel_proto::{
    Commit, CommitRequest, HeartbeatRequest, Held, JoinRequest, Member, NackRequest, Reason,
    consumers_client::ConsumersClient,
};
use tonic::{Response, Status};

use crate::{connection::Connection, error::Result, nodes::Transport};

/// After a failover the group waits to hear from each member, so heartbeats must be frequent even
/// if the session timeout is long.
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(2_500);
/// Bounds the memory of a consumer that never commits, which forgets its oldest receipts past this.
const REMEMBERED_RECEIPTS: usize = 16_384;
/// The most bytes of receipts in one request, unless it has only one. A receipt lists runs of rows,
/// so it is large if a topic's filter picks many scattered rows.
const RECEIPT_BYTES_PER_REQUEST: usize = 4 << 20;

pub(crate) type Stub = ConsumersClient<Transport>;

/// A consumer's membership of its group. It rejoins whenever the coordinator has forgotten it.
#[derive(Debug, Clone)]
pub(crate) struct Session {
    pub(crate) connection: Connection,
    pub(crate) member: Member,
    pub(crate) timeout: Duration,
    pub(crate) format: Option<Format>,
    pub(crate) is_connector: bool,
    pub(crate) topics: Arc<Mutex<Vec<String>>>,
    /// The receipts that have been delivered, and neither committed nor nacked, oldest first. The
    /// coordinator keeps leases only in memory, so a new one learns them from these.
    pub(crate) held: Arc<Mutex<VecDeque<(Bytes, Instant)>>>,
    pub(crate) poll_sequence: Arc<AtomicU64>,
}

impl Session {
    /// Returns the sequence for a new request to poll. No earlier one is waited for any more.
    pub(crate) fn advance_poll_sequence(&self) -> u64 {
        self.poll_sequence.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) fn topics(&self) -> Vec<String> {
        self.topics.lock().clone()
    }

    /// Joins the group. With `resume`, it fails as stale rather than replace a consumer of the same
    /// name.
    pub(crate) async fn join(&self, resume: bool) -> Result<()> {
        let held = |(receipt, since): &(Bytes, Instant)| Held {
            receipt: receipt.clone(),
            age_ms: since.elapsed().as_millis() as u64,
        };
        let request = || JoinRequest {
            member: Some(self.member.clone()),
            topics: self.topics(),
            session_timeout_ms: self.timeout.as_millis().try_into().unwrap_or(u32::MAX),
            resume,
            held: {
                let all = self.held.lock();
                let count = fitting_count(all.iter().rev().map(|(receipt, _)| receipt));
                all.range(all.len() - count..).map(held).collect()
            },
            format: self.format.map(|format| format.to_string()).unwrap_or_default(),
            is_connector: self.is_connector,
            poll_sequence: self.poll_sequence.load(Ordering::Relaxed),
        };
        self.connection
            .retrying(|| async { self.connection.consumers().join(request()).await })
            .await
            .map(drop)
    }

    pub(crate) fn hold(&self, receipts: impl Iterator<Item = Bytes>) {
        let mut held = self.held.lock();
        held.extend(receipts.map(|receipt| (receipt, Instant::now())));
        let excess = held.len().saturating_sub(REMEMBERED_RECEIPTS);
        held.drain(..excess);
    }

    pub(crate) fn release<'a>(&self, receipts: impl IntoIterator<Item = &'a Bytes>) {
        let receipts: HashSet<_> = receipts.into_iter().collect();
        self.held.lock().retain(|(receipt, _)| !receipts.contains(receipt));
    }

    /// Commits in as many requests as that takes. Stale receipts do not keep back the others.
    pub(crate) async fn commit(&self, mut commits: &[Commit]) -> Result<()> {
        let mut outcome = Ok(());
        while !commits.is_empty() {
            let count = fitting_count(commits.iter().map(|commit| &commit.receipt));
            let (first, rest) = commits.split_at(count);
            match self.commit_at_once(first).await {
                Err(stale) if stale.reason() == Reason::Stale => outcome = Err(stale),
                other => other?,
            }
            commits = rest;
        }
        outcome
    }

    /// Hands back messages, in as many requests as that takes.
    pub(crate) async fn nack(&self, mut receipts: &[Bytes], unprocessed: bool) -> Result<()> {
        self.release(receipts);
        while !receipts.is_empty() {
            let (first, rest) = receipts.split_at(fitting_count(receipts.iter()));
            let nack = |mut stub: Stub, member| async move {
                stub.nack(NackRequest { member, receipts: first.to_vec(), unprocessed }).await
            };
            self.call(nack).await?;
            receipts = rest;
        }
        Ok(())
    }

    async fn commit_at_once(&self, commits: &[Commit]) -> Result<()> {
        let commit = |mut stub: Stub, member| async move {
            stub.commit(CommitRequest { member, commits: commits.to_vec() }).await
        };
        let outcome = self.call(commit).await;
        self.release(commits.iter().map(|commit| &commit.receipt));
        outcome.map(drop)
    }

    /// Makes a call with retries, and rejoins if needed. All the calls of a member are idempotent.
    pub(crate) async fn call<T, F>(&self, call: impl Fn(Stub, Option<Member>) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        loop {
            match self
                .connection
                .retrying(|| call(self.connection.consumers(), Some(self.member.clone())))
                .await
            {
                Err(error) if error.reason() == Reason::NotJoined => self.join(true).await?,
                result => return result,
            }
        }
    }

    /// Sends heartbeats until another consumer has replaced this one. The application learns of
    /// that from its own next call.
    pub(crate) async fn keep_alive(self) {
        loop {
            tokio::time::sleep(MAX_HEARTBEAT_INTERVAL.min(self.timeout / 4)).await;
            let heartbeat = self.call(|mut stub: Stub, member| async move {
                stub.heartbeat(HeartbeatRequest { member }).await
            });
            if heartbeat.await.is_err_and(|error| error.reason() == Reason::Stale) {
                return;
            }
        }
    }
}

/// How many of the first `receipts` go into one request.
fn fitting_count<'a>(receipts: impl Iterator<Item = &'a Bytes>) -> usize {
    let mut bytes = 0;
    let fits = |(index, receipt): &(usize, &Bytes)| {
        bytes += receipt.len();
        *index == 0 || bytes <= RECEIPT_BYTES_PER_REQUEST
    };
    receipts.enumerate().take_while(fits).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_takes_the_receipts_that_fit_and_at_least_one() {
        let large = Bytes::from(vec![0; RECEIPT_BYTES_PER_REQUEST + 1]);
        let half = large.slice(..RECEIPT_BYTES_PER_REQUEST / 2);
        assert_eq!(fitting_count([&half, &half, &half].into_iter()), 2);
        assert_eq!(fitting_count([&large, &half].into_iter()), 1);
        assert_eq!(fitting_count([].into_iter()), 0);
    }
}
