//! The service, and the handles that it uses.

use runnel_cluster::{CatalogClient, Handles, RegionClient, Router};
use runnel_consensus::Timing;
use runnel_env::Env;

/// Starts readers, reads partitions and applies retention. Cheap to clone.
#[derive(Clone)]
pub struct Partitions {
    pub(crate) env: Env,
    pub(crate) timing: Timing,
    pub(crate) router: Router,
    pub(crate) catalog: CatalogClient,
    pub(crate) regions: RegionClient,
}

impl Partitions {
    /// Builds the service. One instance on each node must also be given to [`Self::register`].
    pub fn new(handles: &Handles) -> Self {
        let Handles { env, timing, router, catalog, regions, .. } = handles.clone();
        Self { env, timing, router, catalog, regions }
    }
}
