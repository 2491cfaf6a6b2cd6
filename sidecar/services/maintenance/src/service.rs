//! The service's handles.

use std::sync::Arc;

use runnel_cluster::{CatalogClient, Handles, RegionClient, Replicas, Router};
use runnel_consensus::Timing;
use runnel_env::Env;
use runnel_partitions::Partitions;
use runnel_storage::Store;
use tokio::sync::Mutex;

use crate::{backup::held::HeldSnapshots, policy::RepackPolicy};

/// Cleans up and takes backups. Cheap to clone.
#[derive(Clone)]
pub struct Maintenance {
    pub(crate) env: Env,
    pub(crate) timing: Timing,
    pub(crate) router: Router,
    pub(crate) catalog: CatalogClient,
    pub(crate) regions: RegionClient,
    pub(crate) replicas: Replicas,
    pub(crate) store: Store,
    pub(crate) partitions: Partitions,
    pub(crate) snapshots: Arc<HeldSnapshots>,
    pub(crate) repacking: RepackPolicy,
    /// The node makes one block at a time.
    pub(crate) repacking_turn: Arc<Mutex<()>>,
}

impl Maintenance {
    /// Creates the service. Its cleanup runs only in [`Self::lead`] and [`Self::reclaim_disk`].
    pub fn new(handles: &Handles, partitions: Partitions, repacking: RepackPolicy) -> Self {
        let Handles { env, timing, router, catalog, regions, replicas, store } = handles.clone();
        Self {
            env,
            timing,
            router,
            catalog,
            regions,
            replicas,
            store,
            partitions,
            snapshots: Arc::default(),
            repacking,
            repacking_turn: Arc::default(),
        }
    }
}
