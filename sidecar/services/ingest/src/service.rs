//! The service's handles and memory budgets.

use runnel_auth::Authorizer;
use runnel_cluster::{CatalogClient, Handles, RegionClient};
use runnel_env::Env;
use runnel_error::{Result, blocking};
use runnel_partitions::Partitions;
use runnel_write::WriteBudget;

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
    /// Bounds the rows that are on their way to disk.
    pub(crate) write_budget: WriteBudget,
    /// Bounds the rows that are being converted, or are waiting for `write_budget`. Converted rows can
    /// be far larger than the request that they came in.
    pub(crate) preparing_budget: WriteBudget,
}

impl Ingest {
    /// Builds the service. It has no RPC and no background task.
    pub fn new(handles: &Handles, partitions: Partitions, authorizer: Authorizer) -> Self {
        let Handles { env, catalog, regions, .. } = handles.clone();
        Self {
            env,
            catalog,
            regions,
            partitions,
            authorizer,
            write_budget: WriteBudget::default(),
            preparing_budget: WriteBudget::default(),
        }
    }

    /// Runs `work` on rows of about `bytes`, off the async threads if that would hold them up.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if bytes <= MAX_INLINE_BYTES { work() } else { blocking(&self.env, work).await }
    }
}
