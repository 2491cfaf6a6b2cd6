//! The service's handles.

use runnel_auth::Authorizer;
use runnel_cluster::{CatalogClient, Handles, Health, RegionClient, Replicas, Router, Surveyor};
use runnel_consensus::Timing;
use runnel_consume::ConsumerGroups;
use runnel_env::Env;
use runnel_storage::Store;

/// Gathers views of the cluster, and serves the node's metrics. Cheap to clone.
#[derive(Clone)]
pub struct Reporter {
    pub(crate) env: Env,
    pub(crate) timing: Timing,
    pub(crate) router: Router,
    pub(crate) catalog: CatalogClient,
    pub(crate) regions: RegionClient,
    pub(crate) replicas: Replicas,
    pub(crate) store: Store,
    pub(crate) consumer_groups: ConsumerGroups,
    pub(crate) authorizer: Authorizer,
    pub(crate) health: Health,
    pub(crate) surveyor: Surveyor,
}

impl Reporter {
    /// Builds the service. It has no RPC of its own, and calls those of the other services.
    pub fn new(
        handles: &Handles,
        consumer_groups: ConsumerGroups,
        authorizer: Authorizer,
        health: Health,
        surveyor: Surveyor,
    ) -> Self {
        let Handles { env, timing, router, catalog, regions, replicas, store } = handles.clone();
        Self {
            env,
            timing,
            router,
            catalog,
            regions,
            replicas,
            store,
            consumer_groups,
            authorizer,
            health,
            surveyor,
        }
    }
}
