//! Rows through a system that carries only bytes.

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use bytes::Bytes;
use runnel_model::ipc;

use crate::{
    readings::Reading,
    system::{Consumer, Producer},
};

pub(crate) struct Peer<T>(pub(crate) T);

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
        self.0.send(ipc::encode(batch)?).await
    }

    async fn send_row(&mut self, nanos: i64, reading: &Reading) -> Result<()> {
        self.0.send(reading.packed(nanos)).await
    }

    async fn finish(self) -> Result<()> {
        self.0.finish().await
    }
}

impl<T: Inlet> Consumer for Peer<T> {
    async fn batches(&mut self) -> Result<Vec<RecordBatch>> {
        self.0.receive().await?.into_iter().map(|message| Ok(ipc::decode(message)?)).collect()
    }

    async fn times(&mut self) -> Result<Vec<i64>> {
        let time = |row: &Bytes| Ok(i64::from_le_bytes(*row.first_chunk().context("a short row")?));
        self.0.receive().await?.iter().map(time).collect()
    }

    async fn finish(self) -> Result<()> {
        self.0.finish().await
    }
}
