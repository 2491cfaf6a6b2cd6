//! The service's handles.

use runnel_auth::Authorizer;
use runnel_cluster::{CatalogClient, Handles, Surveyor};
use runnel_consume::ConsumerGroups;
use runnel_partitions::Partitions;
use runnel_status::Reporter;

/// Declares, releases and watches resources. Cheap to clone.
#[derive(Clone)]
pub struct DeclaredResources {
    pub(crate) catalog: CatalogClient,
    pub(crate) partitions: Partitions,
    pub(crate) consumer_groups: ConsumerGroups,
    pub(crate) reporter: Reporter,
    pub(crate) authorizer: Authorizer,
    pub(crate) surveyor: Surveyor,
}

impl DeclaredResources {
    /// Builds the service. It has no RPC of its own, and calls those of the other services.
    pub fn new(
        handles: &Handles,
        partitions: Partitions,
        consumer_groups: ConsumerGroups,
        reporter: Reporter,
        authorizer: Authorizer,
        surveyor: Surveyor,
    ) -> Self {
        let catalog = handles.catalog.clone();
        Self { catalog, partitions, consumer_groups, reporter, authorizer, surveyor }
    }
}
