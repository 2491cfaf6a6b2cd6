use std::time::Duration;

use arrow::array::RecordBatch;
use bytes::Bytes;
use runnel_model::{invalid, ipc};
use runnel_proto::{
    self as proto, Commit, CommitRequest, LeaveRequest, Member, NackRequest, PollRequest,
};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::{
    Client, Result,
    session::{Node, Session},
};

const SHORTEST_SESSION_TIMEOUT: Duration = Duration::from_millis(100);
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
        }
    }
}

/// A batch of rows from one partition.
#[derive(Debug, Clone)]
pub struct Message {
    pub topic: String,
    pub stream: String,
    pub partition: u32,
    pub rows: RecordBatch,
    first_offset: u64,
    offsets: Vec<u64>,
    receipt: Bytes,
}

impl Message {
    /// Each row's offset in its partition.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = u64> {
        (0..self.rows.num_rows())
            .map(|row| self.offsets.get(row).copied().unwrap_or(self.first_offset + row as u64))
    }

    fn decode(message: proto::Message) -> Result<Self> {
        let proto::Message { topic, stream, partition, rows, first_offset, offsets, receipt } =
            message;
        Ok(Self {
            topic,
            stream,
            partition,
            rows: ipc::decode(rows)?,
            first_offset,
            offsets,
            receipt,
        })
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
        let session =
            Session { client, member, topics: options.topics, timeout: options.session_timeout };
        session.join(false).await?;
        Ok(Self {
            heartbeat: AbortOnDropHandle::new(tokio::spawn(session.clone().keep_alive())),
            session,
            max_poll_bytes: options.max_poll_bytes,
            answered_polls: 0,
            to_commit: options.auto_commit.then(Vec::new),
        })
    }

    /// Returns as soon as there are messages, or with none after `wait`. Gives `None` when every
    /// topic is a snapshot, and all of it is committed or in this consumer's hands.
    ///
    /// Dropping the future loses nothing: the next poll gets what this one would have.
    pub async fn poll(&mut self, mut wait: Duration) -> Result<Option<Vec<Message>>> {
        self.commit_earlier_polls().await?;
        loop {
            let turn = wait.min(LONGEST_WAIT);
            wait -= turn;
            let (wait_ms, max_bytes, number) =
                (turn.as_millis() as u32, self.max_poll_bytes, self.answered_polls + 1);
            let poll = |mut node: Node, member| async move {
                node.poll(PollRequest { member, wait_ms, max_bytes, number }).await
            };
            let answer = self.session.call(poll).await?;
            self.answered_polls = number;
            if answer.ended {
                return Ok(None);
            }
            if !answer.messages.is_empty() || wait.is_zero() {
                let messages =
                    answer.messages.into_iter().map(Message::decode).collect::<Result<Vec<_>>>()?;
                if let Some(receipts) = &mut self.to_commit {
                    receipts.extend(messages.iter().map(|message| message.receipt.clone()));
                }
                return Ok(Some(messages));
            }
        }
    }

    /// Returns once the commit is durable. Messages may be committed in any order.
    pub async fn commit(&mut self, messages: &[Message]) -> Result<()> {
        let commits = self.settle(messages).into_iter().map(whole).collect();
        self.send_commits(commits).await
    }

    /// Commits only the message's first rows. The rest are handed out again.
    pub async fn commit_first(&mut self, message: &Message, rows: u32) -> Result<()> {
        let receipts = self.settle(std::slice::from_ref(message)).into_iter();
        self.send_commits(
            receipts.map(|receipt| Commit { receipt, first_rows: Some(rows) }).collect(),
        )
        .await
    }

    /// Hands messages back, to be delivered again to any consumer of the group.
    pub async fn nack(&mut self, messages: &[Message]) -> Result<()> {
        let receipts = &self.settle(messages);
        let nack = |mut node: Node, member| async move {
            node.nack(NackRequest { member, receipts: receipts.clone() }).await
        };
        self.session.call(nack).await.map(drop)
    }

    /// Leaves the group, so that what is not committed goes to the others at once.
    pub async fn close(mut self) -> Result<()> {
        self.commit_earlier_polls().await?;
        drop(self.heartbeat);
        let request = LeaveRequest { member: Some(self.session.member) };
        // A node that cannot be told will notice the silence, so this is not worth waiting for.
        let _ = self.session.client.consumers().leave(request).await;
        Ok(())
    }

    /// The messages' receipts, which automatic commits no longer cover.
    fn settle(&mut self, messages: &[Message]) -> Vec<Bytes> {
        let receipts: Vec<Bytes> = messages.iter().map(|message| message.receipt.clone()).collect();
        if let Some(to_commit) = &mut self.to_commit {
            to_commit.retain(|receipt| !receipts.contains(receipt));
        }
        receipts
    }

    async fn commit_earlier_polls(&mut self) -> Result<()> {
        self.send_commits(self.to_commit.iter().flatten().cloned().map(whole).collect()).await?;
        self.to_commit.iter_mut().for_each(Vec::clear);
        Ok(())
    }

    async fn send_commits(&self, commits: Vec<Commit>) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        let commits = &commits;
        let commit = |mut node: Node, member| async move {
            node.commit(CommitRequest { member, commits: commits.clone() }).await
        };
        self.session.call(commit).await.map(drop)
    }
}

fn whole(receipt: Bytes) -> Commit {
    Commit { receipt, first_rows: None }
}
