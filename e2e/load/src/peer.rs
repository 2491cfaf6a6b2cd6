//! Rows through a system that carries only bytes.

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use bytes::Bytes;
use runnel_model::ipc;

use crate::{
    readings::Reading,
    system::{Consumer, Producer},
};

pub(crate) struct Peer<T> {
    pub(crate) end: T,
    pub(crate) lz4: bool,
}

pub(crate) trait Outlet {
    async fn send(&mut self, message: Bytes) -> Result<()>;

    async fn finish(self) -> Result<()>;
}

pub(crate) trait Inlet: Send + 'static {
    fn receive(&mut self) -> impl Future<Output = Result<Vec<Bytes>>> + Send;

    fn finish(self) -> impl Future<Output = Result<()>> + Send;
}

impl<T: Outlet> Producer for Peer<T> {
    async fn send_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut message = ipc::encode(batch)?;
        if self.lz4 {
            message = ipc::compress(&message).context("the rows do not compress")?;
        }
        self.end.send(message).await
    }

    async fn send_row(&mut self, nanos: i64, reading: &Reading) -> Result<()> {
        self.end.send(reading.packed(nanos)).await
    }

    async fn finish(self) -> Result<()> {
        self.end.finish().await
    }
}

impl<T: Inlet> Consumer for Peer<T> {
    async fn batches(&mut self) -> Result<Vec<RecordBatch>> {
        let messages = self.end.receive().await?.into_iter();
        let unpack =
            |message: Bytes| if self.lz4 { ipc::decompress(&message) } else { Ok(message) };
        messages.map(|message| Ok(ipc::decode(unpack(message)?)?)).collect()
    }

    async fn times(&mut self) -> Result<Vec<i64>> {
        let time = |row: &Bytes| Ok(i64::from_le_bytes(*row.first_chunk().context("a short row")?));
        self.end.receive().await?.iter().map(time).collect()
    }

    async fn finish(self) -> Result<()> {
        self.end.finish().await
    }
}
