//! Valkey Streams: `XADD`, `XREADGROUP` and `XACK`.

use std::collections::VecDeque;

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use redis::{AsyncConnectionConfig, Client, RedisResult, aio::MultiplexedConnection, cmd};
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{
    Target,
    peer::{Inlet, Outlet, Peer},
    system::{Consumer, Producer, System},
};

/// So that the server has the next pipeline while the client reads the answers to the last.
const PIPELINES: usize = 4;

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
        let (connection, stream, depth) =
            (self.connect().await?, self.0.stream.clone(), self.0.depth);
        let (messages, mut waiting) = mpsc::channel::<Bytes>(depth);
        // A pipeline takes what is waiting and no more, so a slow source is not held back.
        let pipelines = futures::stream::poll_fn(move |context| waiting.poll_recv(context))
            .ready_chunks(depth)
            .map(move |messages| {
                let (mut connection, mut pipeline) = (connection.clone(), redis::pipe());
                for message in &messages {
                    pipeline.cmd("XADD").arg(&stream).arg("*").arg("m").arg(&message[..]).ignore();
                }
                async move { pipeline.exec_async(&mut connection).await }
            });
        let sending = tokio::spawn(pipelines.buffered(PIPELINES).try_collect());
        Ok(Peer { end: Adder { messages, sending }, lz4: self.0.lz4 })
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
        // Commits go apart, or they would wait behind a read that blocks.
        let end = Reader {
            reads,
            read,
            commits: self.connect().await?,
            commit,
            under_way: VecDeque::new(),
        };
        Ok(Peer { end, lz4: self.0.lz4 })
    }
}

struct Adder {
    messages: mpsc::Sender<Bytes>,
    sending: JoinHandle<RedisResult<()>>,
}

impl Outlet for Adder {
    async fn send(&mut self, message: Bytes) -> Result<()> {
        Ok(self.messages.send(message).await?)
    }

    async fn finish(self) -> Result<()> {
        drop(self.messages);
        Ok(self.sending.await??)
    }
}

struct Reader {
    reads: MultiplexedConnection,
    read: redis::Cmd,
    commits: MultiplexedConnection,
    commit: redis::Cmd,
    under_way: VecDeque<JoinHandle<RedisResult<()>>>,
}

/// An id, and one field with its value.
type Entry = (String, (String, Vec<u8>));

impl Inlet for Reader {
    async fn receive(&mut self) -> Result<Vec<Bytes>> {
        while let Some(committed) = self.under_way.pop_front_if(|it| it.is_finished()) {
            committed.await??;
        }
        let streams: Option<[(String, Vec<Entry>); 1]> =
            self.read.query_async(&mut self.reads).await?;
        let Some([(_, entries)]) = streams else { return Ok(Vec::new()) };
        let (ids, messages): (Vec<_>, _) =
            entries.into_iter().map(|(id, (_, it))| (id, Bytes::from(it))).unzip();
        let (mut commit, mut connection) = (self.commit.clone(), self.commits.clone());
        commit.arg(ids);
        self.under_way
            .push_back(tokio::spawn(async move { commit.exec_async(&mut connection).await }));
        Ok(messages)
    }

    async fn finish(self) -> Result<()> {
        for committed in self.under_way {
            committed.await??;
        }
        Ok(())
    }
}
