//! What the work asks of a system. Each producer and consumer has its own connection.

use anyhow::Result;
use arrow::array::RecordBatch;

use crate::readings::Reading;

pub(crate) trait System {
    async fn producer(&self) -> Result<impl Producer>;

    async fn consumer(&self) -> Result<impl Consumer>;
}

pub(crate) trait Producer {
    async fn send_batch(&mut self, batch: &RecordBatch) -> Result<()>;

    async fn send_row(&mut self, nanos: i64, reading: &Reading) -> Result<()>;

    /// Returns once all is acknowledged.
    async fn finish(self) -> Result<()>;
}

/// It commits what it returns, without waiting for that.
pub(crate) trait Consumer: Send + 'static {
    fn batches(&mut self) -> impl Future<Output = Result<Vec<RecordBatch>>> + Send;

    /// The event times of rows that were sent singly.
    fn times(&mut self) -> impl Future<Output = Result<Vec<i64>>> + Send;

    /// Returns once all is committed.
    fn finish(self) -> impl Future<Output = Result<()>> + Send;
}
