//! The service, and the handles that it uses.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use runnel_cluster::{CatalogClient, Handles, RegionClient, Router};
use runnel_consensus::Timing;
use runnel_env::Env;
use runnel_model::{Name, PartitionId};

/// Starts readers, reads partitions and applies retention. Cheap to clone.
#[derive(Clone)]
pub struct Partitions {
    pub(crate) env: Env,
    pub(crate) timing: Timing,
    pub(crate) router: Router,
    pub(crate) catalog: CatalogClient,
    pub(crate) regions: RegionClient,
    /// How far each column is known to convert, so that a long check goes on where a call that timed
    /// out has left it.
    pub(crate) checked_positions: Arc<Mutex<HashMap<(PartitionId, Name), u64>>>,
}

impl Partitions {
    /// Builds the service. One instance on each node must also be given to [`Self::register`].
    pub fn new(handles: &Handles) -> Self {
        let Handles { env, timing, router, catalog, regions, .. } = handles.clone();
        Self { env, timing, router, catalog, regions, checked_positions: Arc::default() }
    }
}
