//! Valkey Streams: `XADD`, `XREADGROUP` and `XACK`.

use std::collections::VecDeque;

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use redis::{AsyncConnectionConfig, Client, RedisResult, aio::MultiplexedConnection, cmd};
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{
    byte_broker::{MessageReceiver, MessageSender, RowCodec},
    system::{Consumer, Producer, System},
    target::Target,
};

/// Several pipelines are in flight, so that the server is busy while the client reads replies.
const PIPELINES_IN_FLIGHT: usize = 4;

pub(crate) struct Valkey(pub(crate) Target);

impl Valkey {
    async fn connect(&self) -> Result<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let client = Client::open(format!("redis://{}", self.0.address))?;
        Ok(client.get_multiplexed_async_connection_with_config(&config).await?)
    }
}

impl System for Valkey {
    async fn producer(&self) -> Result<impl Producer> {
        let connection = self.connect().await?;
        let stream = self.0.stream.clone();
        let depth = self.0.depth;
        let (messages, mut waiting) = mpsc::channel::<Bytes>(depth);
        // A pipeline takes only the messages that are already waiting, so a slow source adds no
        // delay.
        let pipelines = futures::stream::poll_fn(move |context| waiting.poll_recv(context))
            .ready_chunks(depth)
            .map(move |messages| {
                let mut connection = connection.clone();
                let mut pipeline = redis::pipe();
                for message in &messages {
                    pipeline.cmd("XADD").arg(&stream).arg("*").arg("m").arg(&message[..]).ignore();
                }
                async move { pipeline.exec_async(&mut connection).await }
            });
        let sending = tokio::spawn(pipelines.buffered(PIPELINES_IN_FLIGHT).try_collect());
        Ok(RowCodec { transport: StreamWriter { messages, sending }, lz4: self.0.lz4 })
    }

    async fn consumer(&self) -> Result<impl Consumer> {
        let Target { stream, group, depth, .. } = &self.0;
        let mut reads = self.connect().await?;
        let created = cmd("XGROUP")
            .arg(&["CREATE", stream, group, "0", "MKSTREAM"])
            .exec_async(&mut reads)
            .await;
        created
            .or_else(|error| if error.code() == Some("BUSYGROUP") { Ok(()) } else { Err(error) })?;
        let mut read = cmd("XREADGROUP");
        read.arg("GROUP").arg(group).arg(rand::random::<u64>()).arg("COUNT").arg(depth);
        read.arg(&["BLOCK", "1000", "STREAMS", stream, ">"]);
        let mut commit = cmd("XACK");
        commit.arg(stream).arg(group);
        // Commits use their own connection, or they would queue behind a blocking read.
        let transport = GroupReader {
            reads,
            read,
            commits: self.connect().await?,
            commit,
            pending_commits: VecDeque::new(),
        };
        Ok(RowCodec { transport, lz4: self.0.lz4 })
    }
}

struct StreamWriter {
    messages: mpsc::Sender<Bytes>,
    sending: JoinHandle<RedisResult<()>>,
}

impl MessageSender for StreamWriter {
    async fn send(&mut self, message: Bytes) -> Result<()> {
        Ok(self.messages.send(message).await?)
    }

    async fn finish(self) -> Result<()> {
        drop(self.messages);
        Ok(self.sending.await??)
    }
}

struct GroupReader {
    reads: MultiplexedConnection,
    read: redis::Cmd,
    commits: MultiplexedConnection,
    commit: redis::Cmd,
    pending_commits: VecDeque<JoinHandle<RedisResult<()>>>,
}

/// A stream entry: its id, and its one field with the value.
type Entry = (String, (String, Vec<u8>));

impl MessageReceiver for GroupReader {
    async fn receive(&mut self) -> Result<Vec<Bytes>> {
        while let Some(committed) = self.pending_commits.pop_front_if(|commit| commit.is_finished())
        {
            committed.await??;
        }
        let streams: Option<[(String, Vec<Entry>); 1]> =
            self.read.query_async(&mut self.reads).await?;
        let Some([(_, entries)]) = streams else { return Ok(Vec::new()) };
        let (ids, messages): (Vec<_>, _) =
            entries.into_iter().map(|(id, (_, value))| (id, Bytes::from(value))).unzip();
        let mut commit = self.commit.clone();
        let mut connection = self.commits.clone();
        commit.arg(ids);
        self.pending_commits
            .push_back(tokio::spawn(async move { commit.exec_async(&mut connection).await }));
        Ok(messages)
    }

    async fn finish(self) -> Result<()> {
        for committed in self.pending_commits {
            committed.await??;
        }
        Ok(())
    }
}
