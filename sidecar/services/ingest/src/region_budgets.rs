//! Bounds the writes that are on their way to each region, so that a region without a leader cannot
//! take up the memory that writes to the others need.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::FutureExt;
use runnel_cluster::{Handles, RegionClient};
use runnel_consensus::Timing;
use runnel_error::{Error, Result, error};
use runnel_write::WriteBudget;
use tokio::{sync::OwnedSemaphorePermit, task::unconstrained, time::sleep};

/// A budget for each region. Cheap to clone.
#[derive(Clone)]
pub(crate) struct RegionBudgets {
    timing: Timing,
    regions: RegionClient,
    budgets: Arc<[RegionBudget]>,
}

#[derive(Default)]
struct RegionBudget {
    budget: WriteBudget,
    /// Set while writes that do not fit are refused, and do not wait.
    is_leaderless: AtomicBool,
}

impl RegionBudgets {
    pub(crate) fn new(Handles { timing, regions, .. }: &Handles) -> Self {
        let budgets = (0..regions.count()).map(|_| RegionBudget::default()).collect();
        Self { timing: *timing, regions: regions.clone(), budgets }
    }

    /// Waits until a write of this size fits the region's budget. Fails if the budget is spent, and
    /// the region has no leader to free it.
    pub(crate) async fn take(&self, region: usize, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let RegionBudget { budget, is_leaderless } = &self.budgets[region];
        if let Some(permit) = unconstrained(budget.take(bytes)).now_or_never() {
            return permit;
        }
        tokio::select! {
            permit = budget.take(bytes) => permit,
            error = self.until_leaderless(region, is_leaderless) => Err(error),
        }
    }

    /// Records that the region has answered a write.
    pub(crate) fn note_answer(&self, region: usize) {
        self.budgets[region].is_leaderless.store(false, Relaxed);
    }

    async fn until_leaderless(&self, region: usize, is_leaderless: &AtomicBool) -> Error {
        while !is_leaderless.load(Relaxed) {
            sleep(self.timing.heartbeat).await;
            is_leaderless.store(self.regions.check_available(region).await.is_err(), Relaxed);
        }
        error!(
            Unavailable,
            "region {region} is unavailable, and too many writes are waiting for it"
        )
    }
}
