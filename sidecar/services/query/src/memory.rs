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
        // Half of the share, so that one query cannot starve all others.
        let shares =
            FairSpillPool::new(FREE_BYTES + env.memory().share_bytes(Purpose::Operators) / 2);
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
        let steps = self.shares.reserved().saturating_sub(FREE_BYTES).div_ceil(STEP_BYTES);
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
