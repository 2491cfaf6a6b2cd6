use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use runnel_model::Format;
use runnel_proto::{
    Commit, CommitRequest, HeartbeatRequest, Held, JoinRequest, Member, Reason,
    consumers_client::ConsumersClient,
};
use tonic::{Response, Status};

use crate::{connection::Connection, error::Result, nodes::Transport};

/// After a failover the group waits to hear from each member, so heartbeats must be frequent even
/// if the session timeout is long.
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(2_500);
/// Bounds the memory of a consumer that never commits, which forgets its oldest receipts past this.
const REMEMBERED_RECEIPTS: usize = 16_384;

pub(crate) type Stub = ConsumersClient<Transport>;

/// A consumer's membership of its group. It rejoins whenever the coordinator has forgotten it.
#[derive(Debug, Clone)]
pub(crate) struct Session {
    pub(crate) connection: Connection,
    pub(crate) member: Member,
    pub(crate) timeout: Duration,
    pub(crate) format: Option<Format>,
    pub(crate) topics: Arc<Mutex<Vec<String>>>,
    /// The receipts that have been delivered, and neither committed nor nacked, oldest first. The
    /// coordinator keeps leases only in memory, so a new one learns them from these.
    pub(crate) held: Arc<Mutex<VecDeque<(Bytes, Instant)>>>,
}

impl Session {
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
            held: self.held.lock().iter().map(held).collect(),
            format: self.format.map(|format| format.to_string()).unwrap_or_default(),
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

    pub(crate) async fn commit(&self, commits: &[Commit]) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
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
