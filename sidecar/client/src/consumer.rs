use std::{collections::HashSet, fmt::Display, mem, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use runnel_model::{Format, invalid};
use runnel_proto::{
    Commit, LeaveRequest, Member, NackRequest, PollRequest, PollResponse, Reason, SeekRequest,
};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use uuid::Uuid;

use crate::{
    Client, Error, Gap, Message, Polled, Receipt, Result,
    session::{Node, Session},
};

const SHORTEST_SESSION_TIMEOUT: Duration = Duration::from_millis(100);
/// A node that cannot be told will notice the silence, so this is not worth waiting long for.
const LEAVING_PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ConsumerOptions {
    pub group: String,
    pub topics: Vec<String>,
    /// Shown in status. A consumer that joins under a name in use replaces the one that has it.
    pub name: String,
    /// Commit what earlier polls returned at each poll, and on closing. Off by default.
    pub auto_commit: bool,
    /// If the consumer dies, its messages go to the others after this long.
    pub session_timeout: Duration,
    /// About how much a poll returns. It returns one message whatever its size.
    pub max_poll_bytes: u32,
    /// Refuse to subscribe to a topic of any other format. By default, any will do.
    pub format: Option<Format>,
}

impl ConsumerOptions {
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
        }
    }
}

/// A member of a consumer group. It sends heartbeats by itself for as long as it lives.
#[derive(Debug)]
pub struct Consumer {
    session: Session,
    max_poll_bytes: u32,
    answered_polls: u64,
    /// With automatic commits: the receipts of what was returned, and not committed or handed back.
    to_commit: Option<Vec<Bytes>>,
    /// The receipts of the gaps that go with the next commit.
    gaps: HashSet<Bytes>,
    under_way: TaskTracker,
    heartbeat: AbortOnDropHandle<()>,
}

impl Consumer {
    pub(crate) async fn open(client: Client, options: ConsumerOptions) -> Result<Self> {
        if options.session_timeout < SHORTEST_SESSION_TIMEOUT {
            return Err(invalid!(
                "the session timeout must be at least {SHORTEST_SESSION_TIMEOUT:?}"
            )
            .into());
        }
        let instance = Bytes::copy_from_slice(Uuid::new_v4().as_bytes());
        let member = Member { group: options.group, consumer: options.name, instance };
        let session = Session {
            client,
            member,
            timeout: options.session_timeout,
            format: options.format,
            topics: Arc::new(Mutex::new(options.topics)),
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
            under_way: TaskTracker::new(),
        })
    }

    /// Adds topics, and returns once the group's start on each is fixed.
    pub async fn subscribe(&mut self, topics: &[&str]) -> Result<()> {
        let mut all = self.session.topics();
        all.extend(topics.iter().map(ToString::to_string));
        self.change_topics(all).await
    }

    /// Hands back what this consumer holds of these topics. The group's progress on them stays.
    pub async fn unsubscribe(&mut self, topics: &[&str]) -> Result<()> {
        self.commit_earlier_polls().await.or_else(unless_stale)?;
        let mut rest = self.session.topics();
        rest.retain(|topic| !topics.contains(&topic.as_str()));
        self.change_topics(rest).await
    }

    /// Returns as soon as there are messages or gaps, or with none after `wait`. Gives `None` when every
    /// topic is a snapshot, and all of it is committed or in this consumer's hands.
    ///
    /// Dropping the future loses nothing: the next poll gets what this one would have.
    pub async fn poll(&mut self, mut wait: Duration) -> Result<Option<Polled>> {
        self.commit_earlier_polls().await.or_else(unless_stale)?;
        loop {
            let turn = wait.min(LONGEST_WAIT);
            wait -= turn;
            let (wait_ms, max_bytes, number) =
                (turn.as_millis() as u32, self.max_poll_bytes, self.answered_polls + 1);
            let poll = |mut node: Node, member| async move {
                node.poll(PollRequest { member, wait_ms, max_bytes, number, accepts_lz4: true })
                    .await
            };
            let answer = self.session.call(poll).await?;
            self.answered_polls = number;
            if answer.ended {
                return Ok(None);
            }
            if !answer.messages.is_empty() || !answer.gaps.is_empty() || wait.is_zero() {
                return self.receive(answer).map(Some);
            }
        }
    }

    /// Returns once the commit is durable. Messages may be committed in any order. It fails with
    /// [`Reason::Stale`] for those from before a seek, and if this consumer has been replaced.
    pub async fn commit(&mut self, messages: &[Message]) -> Result<()> {
        self.commit_receipts(&receipts_of(messages)).await
    }

    /// Like [`Self::commit`], for messages that have been dropped. It works however long they were held.
    pub async fn commit_receipts(&mut self, receipts: &[Receipt]) -> Result<()> {
        let commits = self.commits(receipts, None);
        self.session.commit(&commits).await
    }

    /// Like [`Self::commit`], but it goes on in the background whether or not its outcome is
    /// awaited. Closing waits for it.
    pub fn commit_async(
        &mut self,
        messages: &[Message],
    ) -> impl Future<Output = Result<()>> + use<> {
        let (commits, session) = (self.commits(&receipts_of(messages), None), self.session.clone());
        let task = self.under_way.spawn(async move { session.commit(&commits).await });
        task.map(|ended| {
            ended.map_err(|cause| Error::Refused {
                reason: Reason::Internal,
                message: cause.to_string(),
            })?
        })
    }

    /// Commits only the first rows of a message of records. The rest are handed out again.
    pub async fn commit_first(&mut self, message: &Message, rows: u32) -> Result<()> {
        let commits = self.commits(&[message.receipt()], Some(rows));
        self.session.commit(&commits).await
    }

    /// Hands messages back, to be delivered again to any consumer of the group.
    pub async fn nack(&mut self, messages: &[Message]) -> Result<()> {
        let receipts = &self.settle(&receipts_of(messages));
        self.session.let_go(receipts);
        let nack = |mut node: Node, member| async move {
            node.nack(NackRequest { member, receipts: receipts.clone() }).await
        };
        self.session.call(nack).await.map(drop)
    }

    /// Moves the whole group on this consumer's topics: to a [`Position`](crate::Position), or to
    /// `earliest`, `latest` or a time of arrival as text. What any member holds becomes stale.
    pub async fn seek(&mut self, to: impl Display) -> Result<()> {
        let (topics, to) = (&self.session.topics(), &to.to_string());
        let seek = |mut node: Node, member| async move {
            node.seek(SeekRequest { member, topics: topics.clone(), to: to.clone() }).await
        };
        self.session.call(seek).await?;
        self.session.held.lock().clear();
        self.to_commit.iter_mut().for_each(Vec::clear);
        self.gaps.clear();
        Ok(())
    }

    /// Leaves the group, so that what is not committed goes to the others at once.
    pub async fn close(mut self) -> Result<()> {
        let committed = self.commit_earlier_polls().await;
        self.under_way.close();
        self.under_way.wait().await;
        drop(self.heartbeat);
        let client = self.session.client.with_patience(LEAVING_PATIENCE);
        let request = || LeaveRequest { member: Some(self.session.member.clone()) };
        let _ = client.retrying(|| async { client.consumers().leave(request()).await }).await;
        committed
    }

    async fn change_topics(&mut self, topics: Vec<String>) -> Result<()> {
        // Tried aside, since a heartbeat that had to join with a bad topic would give up.
        let changed =
            Session { topics: Arc::new(Mutex::new(topics.clone())), ..self.session.clone() };
        changed.join(true).await?;
        *self.session.topics.lock() = topics;
        Ok(())
    }

    fn receive(
        &mut self,
        PollResponse { messages, gaps, more_soon, .. }: PollResponse,
    ) -> Result<Polled> {
        let messages = messages.into_iter().map(Message::decode).collect::<Result<Vec<_>>>()?;
        let (of_messages, of_gaps) = (
            messages.iter().map(|it| it.receipt.clone()),
            gaps.iter().map(|it| it.receipt.clone()),
        );
        self.session.hold(of_messages.clone().chain(of_gaps.clone()));
        self.gaps.extend(of_gaps);
        if let Some(to_commit) = &mut self.to_commit {
            to_commit.extend(of_messages);
        }
        Ok(Polled { messages, gaps: gaps.into_iter().map(Gap::from).collect(), more_soon })
    }

    fn commits(&mut self, receipts: &[Receipt], first_rows: Option<u32>) -> Vec<Commit> {
        let of_messages =
            self.settle(receipts).into_iter().map(|receipt| Commit { receipt, first_rows });
        of_messages.chain(mem::take(&mut self.gaps).into_iter().map(whole)).collect()
    }

    /// The receipts' bytes. Automatic commits no longer cover them.
    fn settle(&mut self, receipts: &[Receipt]) -> Vec<Bytes> {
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

/// Another member's seek is no failure of this one. If it has been replaced, its next call says so.
fn unless_stale(error: Error) -> Result<()> {
    if error.reason() == Reason::Stale { Ok(()) } else { Err(error) }
}
