//! What a workload needs from the system under test. Each producer and consumer has its own
//! connection.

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

    /// Returns once every row is acknowledged.
    async fn finish(self) -> Result<()>;
}

/// A consumer commits the rows that it returns, in the background.
pub(crate) trait Consumer: Send + 'static {
    fn batches(&mut self) -> impl Future<Output = Result<Vec<RecordBatch>>> + Send;

    /// Receives rows that were sent one at a time, and returns their event times in nanoseconds.
    fn times(&mut self) -> impl Future<Output = Result<Vec<i64>>> + Send;

    /// Returns once every commit is acknowledged.
    fn finish(self) -> impl Future<Output = Result<()>> + Send;
}
