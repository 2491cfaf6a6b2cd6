//! The memory of a query's sorts, joins and aggregates, and the folder to which they spill.

use std::{
    fmt, fs,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use datafusion::{
    common::{Result as PlanResult, resources_err},
    execution::{
        disk_manager::{DiskManager, DiskManagerMode},
        memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation},
        runtime_env::{RuntimeEnv, RuntimeEnvBuilder},
    },
};
use parking_lot::Mutex;
use runnel_env::{Env, Purpose, Reservation};
use runnel_error::Result;

use crate::failure::from_engine;

/// Operators may hold this much within the query's own reservation.
const FREE_BYTES: usize = 4 << 20;
/// Beyond that, they reserve this much at a time.
const STEP_BYTES: usize = 1 << 20;
/// What a byte that operators hold costs the node. They free and make buffers of many sizes on many
/// threads, so the allocator keeps about as much again.
const ALLOCATOR_FACTOR: usize = 2;
/// All queries together may fill one part in this many of the disk's free space.
const DISK_DIVISOR: u64 = 4;

/// What all of a node's queries share. It is set up by the first of them.
#[derive(Default)]
pub(crate) struct Workspace {
    /// Without one, a query that does not fit in memory is refused.
    spill_folder: Option<PathBuf>,
    shared: OnceLock<Result<RuntimeEnv>>,
}

impl Workspace {
    /// Deletes what an earlier process has left in the folder.
    pub(crate) fn spilling_to(spill_folder: Option<PathBuf>) -> Self {
        let _ = spill_folder.as_ref().map(fs::remove_dir_all);
        Self { spill_folder, shared: OnceLock::new() }
    }

    /// The runtime of one query.
    pub(crate) fn runtime(&self, env: &Env) -> Result<Arc<RuntimeEnv>> {
        let mut runtime = self.shared.get_or_init(|| self.set_up()).clone()?;
        if let Some(disk) =
            self.spill_folder.as_ref().and_then(|folder| rustix::fs::statvfs(folder).ok())
        {
            let free_bytes = disk.f_bavail * disk.f_frsize + runtime.disk_manager.used_disk_space();
            runtime
                .disk_manager
                .set_max_temp_directory_size(free_bytes / DISK_DIVISOR)
                .map_err(from_engine)?;
        }
        // Not all of the share, so that one query cannot starve all others.
        let most_bytes = env.memory().share_bytes(Purpose::Operators) / 4 * 3;
        let shares = FairSpillPool::new(FREE_BYTES + most_bytes / ALLOCATOR_FACTOR);
        runtime.memory_pool =
            Arc::new(QueryMemory { env: env.clone(), shares, held: Mutex::default() });
        Ok(runtime.into())
    }

    fn set_up(&self) -> Result<RuntimeEnv> {
        let build = |mode| {
            RuntimeEnvBuilder::new()
                .with_disk_manager_builder(DiskManager::builder().with_mode(mode))
                .build()
        };
        let spilling = self.spill_folder.clone().and_then(|folder| {
            let built = build(DiskManagerMode::Directories(vec![folder]));
            built.inspect_err(|error| tracing::warn!(%error, "queries cannot spill")).ok()
        });
        spilling.map_or_else(|| build(DiskManagerMode::Disabled), Ok).map_err(from_engine)
    }
}

/// Draws one query's memory from the node's budget.
#[derive(Debug)]
struct QueryMemory {
    env: Env,
    shares: FairSpillPool,
    held: Mutex<Vec<Reservation>>,
}

impl QueryMemory {
    /// Makes the reservations match what the operators hold. `None` if the budget is spent.
    fn settle(&self) -> Option<()> {
        let mut held = self.held.lock();
        let cost_bytes = ALLOCATOR_FACTOR * self.shares.reserved().saturating_sub(FREE_BYTES);
        let steps = cost_bytes.div_ceil(STEP_BYTES);
        held.truncate(steps);
        while held.len() < steps {
            held.push(self.env.memory().try_reserve(Purpose::Operators, STEP_BYTES)?);
        }
        Some(())
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "query"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.shares.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.shares.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.shares.grow(reservation, additional);
        self.settle();
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.shares.shrink(reservation, shrink);
        self.settle();
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> PlanResult<()> {
        self.shares.try_grow(reservation, additional)?;
        if self.settle().is_none() {
            self.shrink(reservation, additional);
            return resources_err!("the node's memory budget is spent");
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.shares.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.shares.memory_limit()
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::{SessionConfig, SessionContext};
    use runnel_proto::Reason;

    use super::*;

    #[tokio::test]
    async fn queries_together_hold_half_of_what_they_reserve() {
        let env = Env::seeded(1);
        let workspace = Workspace::default();
        let fill = |_| {
            let pool = workspace.runtime(&env).unwrap().memory_pool.clone();
            let held = MemoryConsumer::new("join").register(&pool);
            while held.try_grow(STEP_BYTES).is_ok() {}
            held
        };
        let queries = [(); 3].map(fill);
        let paid = queries.each_ref().map(|held| held.size() - FREE_BYTES);
        let share_bytes = env.memory().share_bytes(Purpose::Operators);
        assert_eq!(paid, [share_bytes / 8 * 3, share_bytes / 8, 0]);
    }

    #[tokio::test]
    async fn a_sort_that_fills_the_disk_is_refused_in_plain_words() {
        let folder = tempfile::tempdir().unwrap();
        let workspace = Workspace::spilling_to(Some(folder.path().join("spill")));
        let mut runtime = Arc::unwrap_or_clone(workspace.runtime(&Env::seeded(1)).unwrap());
        runtime.memory_pool = Arc::new(FairSpillPool::new(1 << 20));
        runtime.disk_manager.set_max_temp_directory_size(1).unwrap();
        let config =
            SessionConfig::new().with_target_partitions(1).with_sort_spill_reservation_bytes(0);
        let session = SessionContext::new_with_config_rt(config, runtime.into());
        let sort = session.sql("SELECT * FROM range(200000) ORDER BY value % 7").await.unwrap();
        let refusal = from_engine(sort.collect().await.unwrap_err());
        assert_eq!(refusal.reason, Reason::Invalid);
        assert!(refusal.to_string().contains("more disk to spill to"), "{refusal}");
    }
}
