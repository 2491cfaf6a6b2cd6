//! The services behind the Kafka port, and the context of one request.

use runnel_auth::Authorizer;
use runnel_catalog::Caller;
use runnel_cluster::{CatalogClient, Handles, RegionClient, Replicas, Router};
use runnel_consensus::Timing;
use runnel_env::Env;
use runnel_error::Result;
use runnel_ingest::Ingest;
use runnel_listener::ConnectionState;
use runnel_partitions::Partitions;
use tokio_util::sync::CancellationToken;

use crate::{brokers::Brokers, topics::Topics};

/// What Kafka requests reach. Cheap to clone.
#[derive(Clone)]
pub struct Services {
    pub(crate) env: Env,
    pub(crate) timing: Timing,
    pub(crate) router: Router,
    pub(crate) catalog: CatalogClient,
    pub(crate) regions: RegionClient,
    pub(crate) replicas: Replicas,
    pub(crate) ingest: Ingest,
    pub(crate) partitions: Partitions,
    pub(crate) authorizer: Authorizer,
    pub(crate) brokers: Brokers,
    /// Cancelled when the node stops.
    pub(crate) stopping: CancellationToken,
}

impl Services {
    /// Collects the handles that the gateway uses.
    pub fn new(
        handles: &Handles,
        ingest: Ingest,
        partitions: Partitions,
        authorizer: Authorizer,
        brokers: Brokers,
        stopping: CancellationToken,
    ) -> Self {
        let Handles { env, timing, router, catalog, regions, replicas, .. } = handles.clone();
        Self {
            env,
            timing,
            router,
            catalog,
            regions,
            replicas,
            ingest,
            partitions,
            authorizer,
            brokers,
            stopping,
        }
    }
}

/// One request of a client that has logged in.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) services: &'a Services,
    pub(crate) connection: &'a ConnectionState,
    pub(crate) caller: &'a Caller,
}

impl<'a> Call<'a> {
    /// Fails if the caller has been deleted since it logged in, or its password has changed.
    pub(crate) fn new(
        services: &'a Services,
        connection: &'a ConnectionState,
        caller: &'a Caller,
    ) -> Result<Self> {
        services.authorizer.recent_rights(caller).map(|_| Self { services, connection, caller })
    }

    /// The topics in the current catalog, with the caller's rights to them.
    pub(crate) async fn topics(self) -> Result<Topics> {
        let catalog = self.services.catalog.current().await?;
        Ok(Topics { rights: self.services.authorizer.rights(self.caller, &catalog)?, catalog })
    }
}
