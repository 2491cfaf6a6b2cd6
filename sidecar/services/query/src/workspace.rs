//! The folder to which queries spill.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use datafusion::execution::{
    disk_manager::{DiskManager, DiskManagerMode},
    runtime_env::{RuntimeEnv, RuntimeEnvBuilder},
};
use runnel_error::Result;

use crate::{failure::from_engine, memory::QueryMemory};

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
    pub(crate) fn runtime(&self, memory: Arc<QueryMemory>) -> Result<Arc<RuntimeEnv>> {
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
        runtime.memory_pool = memory;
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

#[cfg(test)]
mod tests {
    use datafusion::{
        execution::memory_pool::FairSpillPool,
        prelude::{SessionConfig, SessionContext},
    };
    use runnel_env::Env;
    use runnel_proto::Reason;

    use super::*;

    #[tokio::test]
    async fn a_sort_that_fills_the_disk_is_refused_in_plain_words() {
        let folder = tempfile::tempdir().unwrap();
        let workspace = Workspace::spilling_to(Some(folder.path().join("spill")));
        let mut runtime = Arc::unwrap_or_clone(
            workspace.runtime(QueryMemory::on_demand(&Env::seeded(1)).into()).unwrap(),
        );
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
