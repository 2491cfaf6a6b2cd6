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

use crate::{Client, Result, nodes::Transport};

/// After a failover the group waits to hear from each member, so none may be silent for long.
const LONGEST_SILENCE: Duration = Duration::from_millis(2_500);
/// A consumer that never commits forgets its oldest receipts past this.
const REMEMBERED_RECEIPTS: usize = 16_384;

pub(crate) type Node = ConsumersClient<Transport>;

/// A consumer's place in its group, which it takes again whenever the node has forgotten it.
#[derive(Debug, Clone)]
pub(crate) struct Session {
    pub(crate) client: Client,
    pub(crate) member: Member,
    pub(crate) timeout: Duration,
    pub(crate) format: Option<Format>,
    pub(crate) topics: Arc<Mutex<Vec<String>>>,
    /// What has been returned and not yet settled, oldest first.
    pub(crate) held: Arc<Mutex<VecDeque<(Bytes, Instant)>>>,
}

impl Session {
    pub(crate) fn topics(&self) -> Vec<String> {
        self.topics.lock().clone()
    }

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
        self.client
            .retrying(|| async { self.client.consumers().join(request()).await })
            .await
            .map(drop)
    }

    pub(crate) fn hold(&self, receipts: impl Iterator<Item = Bytes>) {
        let mut held = self.held.lock();
        held.extend(receipts.map(|receipt| (receipt, Instant::now())));
        let excess = held.len().saturating_sub(REMEMBERED_RECEIPTS);
        held.drain(..excess);
    }

    pub(crate) fn let_go<'a>(&self, receipts: impl IntoIterator<Item = &'a Bytes>) {
        let receipts: HashSet<_> = receipts.into_iter().collect();
        self.held.lock().retain(|(receipt, _)| !receipts.contains(receipt));
    }

    pub(crate) async fn commit(&self, commits: &[Commit]) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        let commit = |mut node: Node, member| async move {
            node.commit(CommitRequest { member, commits: commits.to_vec() }).await
        };
        let outcome = self.call(commit).await;
        self.let_go(commits.iter().map(|commit| &commit.receipt));
        outcome.map(drop)
    }

    /// Every call of a member is safe to repeat.
    pub(crate) async fn call<T, F>(&self, call: impl Fn(Node, Option<Member>) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        loop {
            match self
                .client
                .retrying(|| call(self.client.consumers(), Some(self.member.clone())))
                .await
            {
                Err(error) if error.reason() == Reason::NotJoined => self.join(true).await?,
                result => return result,
            }
        }
    }

    /// Runs until another consumer has taken this one's place. Its own next call then learns why.
    pub(crate) async fn keep_alive(self) {
        loop {
            tokio::time::sleep(LONGEST_SILENCE.min(self.timeout / 4)).await;
            let beat = self.call(|mut node: Node, member| async move {
                node.heartbeat(HeartbeatRequest { member }).await
            });
            if beat.await.is_err_and(|error| error.reason() == Reason::Stale) {
                return;
            }
        }
    }
}
