//! The service, and the handles that it uses.

use std::sync::Arc;

use parking_lot::Mutex;
use runnel_auth::Authorizer;
use runnel_cluster::{CatalogClient, Handles, RegionClient, Replicas, Router};
use runnel_consensus::Timing;
use runnel_env::Env;
use runnel_partitions::Partitions;

use crate::state::CoordinatorState;

/// Serves consumers, and coordinates them while this node leads the catalog. Cheap to clone.
#[derive(Clone)]
pub struct ConsumerGroups {
    pub(crate) env: Env,
    pub(crate) timing: Timing,
    pub(crate) router: Router,
    pub(crate) catalog: CatalogClient,
    pub(crate) regions: RegionClient,
    pub(crate) replicas: Replicas,
    pub(crate) partitions: Partitions,
    pub(crate) authorizer: Authorizer,
    /// The state of this node's latest term as the coordinator, which may have ended.
    pub(crate) latest_state: Arc<Mutex<Arc<CoordinatorState>>>,
}

impl ConsumerGroups {
    /// Builds the service. Its owner must also call [`Self::register`], and run [`Self::expire_members`].
    pub fn new(handles: &Handles, partitions: Partitions, authorizer: Authorizer) -> Self {
        let Handles { env, timing, router, catalog, regions, replicas, .. } = handles.clone();
        Self {
            env,
            timing,
            router,
            catalog,
            regions,
            replicas,
            partitions,
            authorizer,
            latest_state: Arc::default(),
        }
    }
}
