//! The service's handles, and the RPC that it serves.

use std::sync::Arc;

use runnel_cluster::{CatalogClient, Handlers, Handles, RegionClient};
use runnel_consensus::Timing;
use runnel_env::Env;

use crate::{
    permits::StepPermits,
    progress::{ProgressReader, ReadTaskProgress},
};

/// Runs pipelines on the regions that this node leads. Cheap to clone.
#[derive(Clone)]
pub struct Pipelines {
    pub(crate) env: Env,
    pub(crate) timing: Timing,
    pub(crate) catalog: CatalogClient,
    pub(crate) regions: RegionClient,
    pub(crate) progress: ProgressReader,
    /// A step holds a permit while it is computed, and a large one until it is committed.
    pub(crate) step_permits: Arc<StepPermits>,
}

impl Pipelines {
    /// Builds the service. Nothing runs until [`Self::lead`] is called.
    pub fn new(handles: &Handles) -> Self {
        let Handles { env, timing, catalog, regions, .. } = handles.clone();
        let cores = env.cores();
        Self {
            env,
            timing,
            catalog,
            regions,
            progress: ProgressReader::new(handles),
            step_permits: Arc::new(StepPermits::new(cores.clamp(2, 8))),
        }
    }

    /// Registers the RPCs that this service serves.
    pub fn register(&self, handlers: &mut Handlers) {
        handlers.register::<ReadTaskProgress>(&self.progress);
    }
}
