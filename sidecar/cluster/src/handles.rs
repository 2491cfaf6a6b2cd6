//! The cluster's API for services.

use runnel_consensus::Timing;
use runnel_env::Env;
use runnel_storage::Store;

use crate::{
    catalog_client::CatalogClient, region_client::RegionClient, replicas::Replicas, router::Router,
};

/// What the cluster offers to the services of a node. Each service's constructor takes the parts
/// that it uses, and keeps only those.
#[derive(Clone)]
pub struct Handles {
    pub env: Env,
    pub timing: Timing,
    pub router: Router,
    pub catalog: CatalogClient,
    pub regions: RegionClient,
    pub replicas: Replicas,
    pub store: Store,
}
