//! Backpressure for the writes that are not durable yet.

use std::sync::Arc;

use runnel_error::{Result, error};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The size of the rows that may be on their way to disk at once. Past this, writers wait.
const WRITE_BUDGET_BYTES: usize = 16 << 20;
/// What a write counts for on top of its rows, so that the number of tiny writes is bounded too.
const WRITE_OVERHEAD_BYTES: usize = 4 << 10;

/// Bounds the memory of the writes that are on their way to disk. Cheap to clone.
#[derive(Clone)]
pub struct WriteBudget(Arc<Semaphore>);

impl Default for WriteBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(WRITE_BUDGET_BYTES)))
    }
}

impl WriteBudget {
    /// Waits until a write of this size fits. One that is larger than the budget takes all of it.
    pub async fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let permits = (bytes + WRITE_OVERHEAD_BYTES).min(WRITE_BUDGET_BYTES) as u32;
        self.0
            .clone()
            .acquire_many_owned(permits)
            .await
            .map_err(|cause| error!(Unavailable, "{cause}"))
    }
}
