//! Sends rows through a broker that carries only bytes, such as Valkey or NATS.

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use bytes::Bytes;
use runnel_model::ipc;

use crate::{
    readings::Reading,
    system::{Consumer, Producer},
};

/// Makes a [`Producer`] of a [`MessageSender`], or a [`Consumer`] of a [`MessageReceiver`].
pub(crate) struct RowCodec<T> {
    pub(crate) transport: T,
    pub(crate) lz4: bool,
}

/// A broker's producer. `finish` returns once every message is acknowledged.
pub(crate) trait MessageSender {
    async fn send(&mut self, message: Bytes) -> Result<()>;

    async fn finish(self) -> Result<()>;
}

/// A broker's consumer. It commits in the background, and `finish` waits for the commits.
pub(crate) trait MessageReceiver: Send + 'static {
    fn receive(&mut self) -> impl Future<Output = Result<Vec<Bytes>>> + Send;

    fn finish(self) -> impl Future<Output = Result<()>> + Send;
}

impl<T: MessageSender> Producer for RowCodec<T> {
    async fn send_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut message = ipc::encode(batch)?;
        if self.lz4 {
            message = ipc::compress(&message).context("the rows do not compress")?;
        }
        self.transport.send(message).await
    }

    async fn send_row(&mut self, nanos: i64, reading: &Reading) -> Result<()> {
        self.transport.send(reading.packed(nanos)).await
    }

    async fn finish(self) -> Result<()> {
        self.transport.finish().await
    }
}

impl<T: MessageReceiver> Consumer for RowCodec<T> {
    async fn batches(&mut self) -> Result<Vec<RecordBatch>> {
        let messages = self.transport.receive().await?.into_iter();
        let unpack =
            |message: Bytes| if self.lz4 { ipc::decompress(&message) } else { Ok(message) };
        messages.map(|message| Ok(ipc::decode(unpack(message)?)?)).collect()
    }

    async fn times(&mut self) -> Result<Vec<i64>> {
        let time = |row: &Bytes| Ok(i64::from_le_bytes(*row.first_chunk().context("a short row")?));
        self.transport.receive().await?.iter().map(time).collect()
    }

    async fn finish(self) -> Result<()> {
        self.transport.finish().await
    }
}
