use std::{collections::HashSet, fmt::Display, mem, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use runnel_model::{Format, invalid};
use runnel_proto::{
    Commit, LeaveRequest, Member, PollRequest, PollResponse, Reason, RejectRequest, Rejection,
    SeekRequest,
};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use uuid::Uuid;

use crate::{
    connection::Connection,
    error::{Error, Result},
    message::{Gap, Message, Polled, Receipt},
    session::{Session, Stub},
};

const SHORTEST_SESSION_TIMEOUT: Duration = Duration::from_millis(100);
/// How long to retry leaving the group. It is short, because the session times out anyway.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
/// A longer wait is split into several polls, since a node limits how long one may wait.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The settings of a [`Consumer`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ConsumerOptions {
    pub group: String,
    pub topics: Vec<String>,
    /// The consumer's name, which is shown in the group's status. A consumer that joins under a
    /// name that is in use replaces the one that has it.
    pub name: String,
    /// Whether each poll, and closing, commits what earlier polls returned. Off by default.
    pub auto_commit: bool,
    /// If the consumer dies, its messages go to the group's other members after this long.
    pub session_timeout: Duration,
    /// Roughly the most that a poll returns. A message that is larger is still returned.
    pub max_poll_bytes: u32,
    /// If set, subscribing to a topic of any other format fails.
    pub format: Option<Format>,
    /// Unless a resource declares the group, makes it ordered, and lets it hold messages for a week.
    pub is_connector: bool,
}

impl ConsumerOptions {
    /// Returns the defaults, with a random name.
    pub fn new(
        group: impl Into<String>,
        topics: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            group: group.into(),
            topics: topics.into_iter().map(Into::into).collect(),
            name: format!("consumer-{:08x}", Uuid::new_v4().as_fields().0),
            auto_commit: false,
            session_timeout: Duration::from_secs(10),
            max_poll_bytes: 1 << 20,
            format: None,
            is_connector: false,
        }
    }
}

/// A member of a consumer group. It sends heartbeats in the background until it is closed or
/// dropped.
#[derive(Debug)]
pub struct Consumer {
    pub(crate) session: Session,
    max_poll_bytes: u32,
    answered_polls: u64,
    /// With automatic commits, the receipts of the messages that have been returned, and neither
    /// committed nor nacked.
    to_commit: Option<Vec<Bytes>>,
    /// The receipts of the gaps that go with the next commit.
    gaps: HashSet<Bytes>,
    /// The warnings of the last poll, which are not returned again.
    warnings: Vec<String>,
    /// The tasks of [`Self::commit_async`].
    async_commits: TaskTracker,
    heartbeat: AbortOnDropHandle<()>,
}

impl Consumer {
    pub(crate) async fn open(connection: Connection, options: ConsumerOptions) -> Result<Self> {
        if options.session_timeout < SHORTEST_SESSION_TIMEOUT {
            return Err(invalid!(
                "the session timeout must be at least {SHORTEST_SESSION_TIMEOUT:?}"
            )
            .into());
        }
        let instance = Bytes::copy_from_slice(Uuid::new_v4().as_bytes());
        let member = Member { group: options.group, consumer: options.name, instance };
        let session = Session {
            connection,
            member,
            timeout: options.session_timeout,
            format: options.format,
            is_connector: options.is_connector,
            topics: Arc::new(Mutex::new(options.topics)),
            poll_sequence: Arc::default(),
            held: Arc::default(),
        };
        session.join(false).await?;
        Ok(Self {
            heartbeat: AbortOnDropHandle::new(tokio::spawn(session.clone().keep_alive())),
            session,
            max_poll_bytes: options.max_poll_bytes,
            answered_polls: 0,
            to_commit: options.auto_commit.then(Vec::new),
            gaps: HashSet::new(),
            warnings: Vec::new(),
            async_commits: TaskTracker::new(),
        })
    }

    /// Adds topics, and returns once the group's starting position in each is fixed.
    pub async fn subscribe(&mut self, topics: &[&str]) -> Result<()> {
        let mut all = self.session.topics();
        all.extend(topics.iter().map(ToString::to_string));
        self.change_topics(all).await
    }

    /// Drops topics, and releases their uncommitted messages to the group. The group keeps its
    /// progress.
    pub async fn unsubscribe(&mut self, topics: &[&str]) -> Result<()> {
        self.commit_earlier_polls().await.or_else(unless_stale)?;
        let mut rest = self.session.topics();
        rest.retain(|topic| !topics.contains(&topic.as_str()));
        self.change_topics(rest).await
    }

    /// Returns as soon as there are messages, gaps or new warnings, or with none after `wait`.
    /// `None` marks the end: every topic is a snapshot, and all its messages are committed or held
    /// by this consumer.
    ///
    /// This is cancel safe: if the future is dropped, the next poll gets what this one would have.
    pub async fn poll(&mut self, mut wait: Duration) -> Result<Option<Polled>> {
        self.commit_earlier_polls().await.or_else(unless_stale)?;
        loop {
            let this_wait = wait.min(LONGEST_WAIT);
            wait -= this_wait;
            let wait_ms = this_wait.as_millis() as u32;
            let max_bytes = self.max_poll_bytes;
            let number = self.answered_polls + 1;
            let session = &self.session;
            let poll = |mut stub: Stub, member| async move {
                let (sequence, accepts_lz4) = (session.advance_poll_sequence(), true);
                stub.poll(PollRequest { member, wait_ms, max_bytes, number, accepts_lz4, sequence })
                    .await
            };
            let mut answer = session.call(poll).await?;
            // So that a later join also rules out a delayed copy of the request just answered.
            session.advance_poll_sequence();
            self.answered_polls = number;
            if answer.ended {
                return Ok(None);
            }
            let known = mem::replace(&mut self.warnings, answer.warnings.clone());
            answer.warnings.retain(|warning| !known.contains(warning));
            let has_rows = !answer.messages.is_empty() || !answer.gaps.is_empty();
            if has_rows || !answer.warnings.is_empty() || wait.is_zero() {
                return self.receive(answer).map(Some);
            }
        }
    }

    /// Commits messages, in any order, and returns once the commit is durable.
    ///
    /// Fails with [`Reason::Stale`] if the messages are from before a seek, or if another consumer
    /// has replaced this one.
    pub async fn commit(&mut self, messages: &[Message]) -> Result<()> {
        self.commit_receipts(&receipts_of(messages)).await
    }

    /// Like [`Self::commit`], for a caller that has kept only the receipts. A receipt does not
    /// expire.
    pub async fn commit_receipts(&mut self, receipts: &[Receipt]) -> Result<()> {
        let commits = self.commits(receipts, None);
        self.session.commit(&commits).await
    }

    /// Like [`Self::commit`], but the commit runs in the background whether or not the future is
    /// awaited. [`Self::close`] waits for it.
    pub fn commit_async(
        &mut self,
        messages: &[Message],
    ) -> impl Future<Output = Result<()>> + use<> {
        let commits = self.commits(&receipts_of(messages), None);
        let session = self.session.clone();
        let task = self.async_commits.spawn(async move { session.commit(&commits).await });
        task.map(|ended| {
            ended.map_err(|cause| Error::Refused {
                reason: Reason::Internal,
                message: cause.to_string(),
            })?
        })
    }

    /// Commits only the first `rows` rows of a message, which must not be a TsFile. The rest are
    /// delivered again.
    pub async fn commit_first(&mut self, message: &Message, rows: u32) -> Result<()> {
        let commits = self.commits(&[message.receipt()], Some(rows));
        self.session.commit(&commits).await
    }

    /// Hands back messages that could not be processed. They are delivered again to any consumer of
    /// the group, after a backoff that doubles with each attempt.
    pub async fn nack(&mut self, messages: &[Message]) -> Result<()> {
        self.hand_back(messages, false).await
    }

    /// Hands back messages that the consumer has not tried to process. They are delivered again at
    /// once, and this delivery does not count towards the group's `maxDeliveries`.
    pub async fn release(&mut self, messages: &[Message]) -> Result<()> {
        self.hand_back(messages, true).await
    }

    /// Gives up on messages: their rows move to `_rejected` with this `error`, and are committed.
    ///
    /// Fails with [`Reason::Stale`] if the consumer no longer holds them, as after the group's
    /// `redeliverAfter`. They are then delivered again.
    pub async fn reject(&mut self, messages: &[Message], error: &str) -> Result<()> {
        // Even if this fails, an automatic commit must not pass the rows off as processed.
        let receipts = self.take_from_auto_commit(&receipts_of(messages));
        let whole = |receipt: &Bytes| Rejection {
            receipt: receipt.clone(),
            rows: Vec::new(),
            error: error.into(),
        };
        let outcome = self.send_rejections(receipts.iter().map(whole).collect()).await;
        self.session.release(&receipts);
        outcome
    }

    /// Like [`Self::reject`], for the `rows` with these indexes in a message that is not a TsFile.
    /// The consumer still holds the other rows, so commit or nack the message afterwards.
    pub async fn reject_rows(
        &mut self,
        message: &Message,
        rows: &[u32],
        error: &str,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let receipt = message.receipt.clone();
        let rejection = Rejection { receipt, rows: rows.to_vec(), error: error.into() };
        let outcome = self.send_rejections(vec![rejection]).await;
        if outcome.is_err() {
            self.take_from_auto_commit(&[message.receipt()]);
        }
        outcome
    }

    async fn send_rejections(&self, rejections: Vec<Rejection>) -> Result<()> {
        let rejections = &rejections;
        let reject = |mut stub: Stub, member| async move {
            stub.reject(RejectRequest { member, rejections: rejections.clone() }).await
        };
        self.session.call(reject).await.map(drop)
    }

    async fn hand_back(&mut self, messages: &[Message], unprocessed: bool) -> Result<()> {
        let receipts = &self.take_from_auto_commit(&receipts_of(messages));
        self.session.nack(receipts, unprocessed).await
    }

    /// Moves the whole group's position in this consumer's topics. `to` is a
    /// [`Position`](crate::Position), or as text `earliest`, `latest` or a time of arrival. The
    /// uncommitted messages of every member become stale.
    pub async fn seek(&mut self, to: impl Display) -> Result<()> {
        let topics = &self.session.topics();
        let to = &to.to_string();
        let seek = |mut stub: Stub, member| async move {
            stub.seek(SeekRequest { member, topics: topics.clone(), to: to.clone() }).await
        };
        self.session.call(seek).await?;
        self.session.held.lock().clear();
        self.to_commit.iter_mut().for_each(Vec::clear);
        self.gaps.clear();
        Ok(())
    }

    /// Like [`Self::close`], after a [`Self::release`] of all that the consumer has not committed.
    pub async fn release_and_close(mut self) -> Result<()> {
        let committed = self.commit_earlier_polls().await;
        let connection = self.session.connection.clone().with_retry_timeout(LEAVE_TIMEOUT);
        let session = Session { connection, ..self.session.clone() };
        let held: Vec<_> = session.held.lock().iter().map(|(receipt, _)| receipt.clone()).collect();
        // If this fails, leaving still frees the messages.
        let _ = session.nack(&held, true).await;
        self.to_commit = None;
        committed.and(self.close().await)
    }

    /// Leaves the group, so that the uncommitted messages go to the other members. Their delivery
    /// counts as failed.
    pub async fn close(mut self) -> Result<()> {
        let committed = self.commit_earlier_polls().await;
        self.async_commits.close();
        self.async_commits.wait().await;
        drop(self.heartbeat);
        let connection = self.session.connection.with_retry_timeout(LEAVE_TIMEOUT);
        let request = || LeaveRequest { member: Some(self.session.member.clone()) };
        let _ =
            connection.retrying(|| async { connection.consumers().leave(request()).await }).await;
        committed
    }

    async fn change_topics(&mut self, topics: Vec<String>) -> Result<()> {
        // Join with a copy of the session first. If a bad topic got into the shared one, a
        // heartbeat that has to rejoin would fail.
        let changed =
            Session { topics: Arc::new(Mutex::new(topics.clone())), ..self.session.clone() };
        changed.join(true).await?;
        *self.session.topics.lock() = topics;
        Ok(())
    }

    fn receive(
        &mut self,
        PollResponse { messages, gaps, more_soon, warnings, .. }: PollResponse,
    ) -> Result<Polled> {
        let messages = messages.into_iter().map(Message::decode).collect::<Result<Vec<_>>>()?;
        let of_messages = messages.iter().map(|message| message.receipt.clone());
        let of_gaps = gaps.iter().map(|gap| gap.receipt.clone());
        self.session.hold(of_messages.clone().chain(of_gaps.clone()));
        self.gaps.extend(of_gaps);
        if let Some(to_commit) = &mut self.to_commit {
            to_commit.extend(of_messages);
        }
        Ok(Polled {
            messages,
            gaps: gaps.into_iter().map(Gap::from).collect(),
            more_soon,
            warnings,
        })
    }

    /// Builds the commits for these receipts, and for every gap that has not been committed yet.
    fn commits(&mut self, receipts: &[Receipt], first_rows: Option<u32>) -> Vec<Commit> {
        let of_messages = self
            .take_from_auto_commit(receipts)
            .into_iter()
            .map(|receipt| Commit { receipt, first_rows });
        of_messages.chain(mem::take(&mut self.gaps).into_iter().map(whole)).collect()
    }

    /// Takes the receipts out of the next automatic commit, and returns their bytes.
    fn take_from_auto_commit(&mut self, receipts: &[Receipt]) -> Vec<Bytes> {
        let receipts: Vec<Bytes> = receipts.iter().map(|receipt| receipt.0.clone()).collect();
        if let Some(to_commit) = &mut self.to_commit {
            to_commit.retain(|receipt| !receipts.contains(receipt));
        }
        receipts
    }

    async fn commit_earlier_polls(&mut self) -> Result<()> {
        let Some(to_commit) = &mut self.to_commit else { return Ok(()) };
        let commits: Vec<_> = to_commit.iter().chain(&self.gaps).cloned().map(whole).collect();
        let outcome = self.session.commit(&commits).await;
        if outcome.clone().or_else(unless_stale).is_ok() {
            to_commit.clear();
            self.gaps.clear();
        }
        outcome
    }
}

fn receipts_of(messages: &[Message]) -> Vec<Receipt> {
    messages.iter().map(Message::receipt).collect()
}

fn whole(receipt: Bytes) -> Commit {
    Commit { receipt, first_rows: None }
}

/// Ignores a stale commit, since another member's seek is not an error of this consumer. If the
/// cause is that it has been replaced, its next call reports that.
fn unless_stale(error: Error) -> Result<()> {
    if error.reason() == Reason::Stale { Ok(()) } else { Err(error) }
}
