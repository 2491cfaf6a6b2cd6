//! Runnel, through its Rust client.

use std::time::Duration;

use anyhow::Result;
use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::TimestampNanosecondType,
};
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream::FuturesUnordered};
use runnel_client::{Client, ConnectOptions, ConsumerOptions, RowWriter, Writer};

use crate::{
    readings::{self, Reading},
    system::{Consumer, Producer, System},
    target::Target,
};

/// The size of one encoded batch, including the offsets of its string columns.
const MESSAGE_BYTES: usize = 113_000;

pub(crate) struct Runnel(pub(crate) Target);

impl Runnel {
    async fn connect(&self) -> Result<Client> {
        let options = match &self.0.credentials {
            Some(folder) => ConnectOptions::from_credentials(folder)?,
            None => ConnectOptions::new(&self.0.address),
        };
        Ok(Client::connect_with(options).await?)
    }
}

impl System for Runnel {
    async fn producer(&self) -> Result<impl Producer> {
        let client = self.connect().await?;
        let stream = self.0.stream.clone();
        let rows = client.row_writer(&stream, readings::columns()?)?;
        Ok(Writers { batches: client.writer(), rows, stream })
    }

    async fn consumer(&self) -> Result<impl Consumer> {
        let mut options = ConsumerOptions::new(&self.0.group, [&self.0.stream]);
        options.max_poll_bytes = (self.0.depth * MESSAGE_BYTES).try_into()?;
        let consumer = self.connect().await?.consumer(options).await?;
        Ok(Member { consumer, commits: FuturesUnordered::new() })
    }
}

struct Writers {
    batches: Writer,
    rows: RowWriter,
    stream: String,
}

impl Producer for Writers {
    async fn send_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(self.batches.send(&self.stream, batch).await?)
    }

    async fn send_row(&mut self, nanos: i64, reading: &Reading) -> Result<()> {
        Ok(self.rows.send(nanos, &reading.values()).await?)
    }

    async fn finish(mut self) -> Result<()> {
        self.batches.flush().await?;
        Ok(self.rows.flush().await?)
    }
}

struct Member {
    consumer: runnel_client::Consumer,
    commits: FuturesUnordered<BoxFuture<'static, runnel_client::Result<()>>>,
}

impl Consumer for Member {
    async fn batches(&mut self) -> Result<Vec<RecordBatch>> {
        while let Some(Some(committed)) = self.commits.next().now_or_never() {
            committed?;
        }
        let messages =
            self.consumer.poll(Duration::from_secs(1)).await?.unwrap_or_default().messages;
        self.commits.push(self.consumer.commit_async(&messages).boxed());
        Ok(messages.iter().filter_map(|message| message.rows().cloned()).collect())
    }

    async fn times(&mut self) -> Result<Vec<i64>> {
        let batches = self.batches().await?;
        let times =
            batches.iter().map(|batch| batch.column(0).as_primitive::<TimestampNanosecondType>());
        Ok(times.flat_map(|times| times.values()).copied().collect())
    }

    async fn finish(mut self) -> Result<()> {
        // A snapshot topic completes only after the consumer has skipped the rows that follow its
        // last one.
        while self.consumer.poll(Duration::ZERO).await?.is_some_and(|polled| !polled.is_idle()) {}
        self.commits.try_collect::<()>().await?;
        Ok(self.consumer.close().await?)
    }
}
