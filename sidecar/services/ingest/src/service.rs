//! The service's handles and memory budgets.

use std::sync::Arc;

use runnel_auth::Authorizer;
use runnel_cluster::{CatalogClient, Handles, RegionClient};
use runnel_env::{Env, Purpose, Reservation};
use runnel_error::{Result, blocking};
use runnel_partitions::Partitions;

use crate::region_budgets::RegionBudgets;

/// Converting and compressing this much takes some tenths of a millisecond. Less is done sooner on
/// the async thread than handed to another.
pub(crate) const MAX_INLINE_BYTES: usize = 256 << 10;

/// Takes the writes of all gateways. Cheap to clone.
#[derive(Clone)]
pub struct Ingest {
    pub(crate) env: Env,
    pub(crate) catalog: CatalogClient,
    pub(crate) regions: RegionClient,
    pub(crate) partitions: Partitions,
    pub(crate) authorizer: Authorizer,
    pub(crate) budgets: RegionBudgets,
}

/// A batch for which a memory budget has made room.
pub(crate) struct Admitted {
    /// About how many bytes converting and compressing it must go through.
    pub(crate) work_bytes: usize,
    pub(crate) memory: Arc<Reservation>,
}

impl Ingest {
    /// Builds the service. It has no RPC and no background task.
    pub fn new(handles: &Handles, partitions: Partitions, authorizer: Authorizer) -> Self {
        let Handles { env, catalog, regions, .. } = handles.clone();
        Self { env, catalog, regions, partitions, authorizer, budgets: RegionBudgets::new(handles) }
    }

    /// Waits for the memory to convert rows, which can become far larger than their request.
    pub(crate) async fn admit(&self, converted_bytes: usize) -> Result<Admitted> {
        let memory = self.env.memory().reserve(Purpose::Converted, converted_bytes).await?;
        Ok(Admitted { work_bytes: converted_bytes, memory: memory.into() })
    }

    /// Runs `work` on a batch, off the async threads if it is large enough to hold them up.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        batch: &Admitted,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if batch.work_bytes <= MAX_INLINE_BYTES {
            return work();
        }
        // The work goes on if its client hangs up, so it must keep the batch's memory accounted for.
        let memory = batch.memory.clone();
        blocking(&self.env, move || {
            let _memory = memory;
            work()
        })
        .await
    }
}
