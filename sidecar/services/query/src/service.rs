//! The service's handles.

use std::{path::PathBuf, sync::Arc};

use runnel_auth::Authorizer;
use runnel_cluster::{CatalogClient, Handles, RegionClient, Router};
use runnel_consume::ConsumerGroups;
use runnel_env::Env;
use runnel_partitions::Partitions;
use runnel_status::Reporter;

use crate::workspace::Workspace;

/// Runs statements and queries. Cheap to clone.
#[derive(Clone)]
pub struct Queries {
    pub(crate) env: Env,
    pub(crate) router: Router,
    pub(crate) catalog: CatalogClient,
    pub(crate) regions: RegionClient,
    pub(crate) partitions: Partitions,
    pub(crate) consumer_groups: ConsumerGroups,
    pub(crate) reporter: Reporter,
    pub(crate) authorizer: Authorizer,
    pub(crate) workspace: Arc<Workspace>,
}

impl Queries {
    /// Builds the service. It has no RPC of its own, and calls those of the other services.
    pub fn new(
        handles: &Handles,
        partitions: Partitions,
        consumer_groups: ConsumerGroups,
        reporter: Reporter,
        authorizer: Authorizer,
    ) -> Self {
        let Handles { env, router, catalog, regions, .. } = handles.clone();
        Self {
            env,
            router,
            catalog,
            regions,
            partitions,
            consumer_groups,
            reporter,
            authorizer,
            workspace: Arc::default(),
        }
    }

    /// Lets queries keep in `folder` what does not fit in memory. All that is in it is deleted.
    pub fn spilling_to(self, folder: Option<PathBuf>) -> Self {
        Self { workspace: Workspace::spilling_to(folder).into(), ..self }
    }

    pub fn env(&self) -> &Env {
        &self.env
    }
}
