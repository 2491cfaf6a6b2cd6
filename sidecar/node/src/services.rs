//! Builds the services of a node that is in a cluster, and starts them.

use std::sync::Arc;

use futures::FutureExt;
use runnel_auth::Authorizer;
use runnel_cluster::{Cluster, Handlers, LeaderWork, Membership};
use runnel_consume::ConsumerGroups;
use runnel_error::Result;
use runnel_gateway_kafka::Brokers;
use runnel_gateway_postgres::Cancellations;
use runnel_ingest::Ingest;
use runnel_maintenance::Maintenance;
use runnel_partitions::Partitions;
use runnel_pipeline::Pipelines;
use runnel_query::Queries;
use runnel_resources::DeclaredResources;
use runnel_status::Reporter;
use runnel_storage::Store;

use crate::settings::Settings;

/// A running member of a cluster, with its services as each gateway takes them.
pub(crate) struct Services {
    pub(crate) cluster: Cluster,
    /// The node serves RPCs for as long as this is kept.
    pub(crate) handlers: Arc<Handlers>,
    pub(crate) grpc: runnel_gateway_grpc::Services,
    pub(crate) http: runnel_gateway_http::Services,
    pub(crate) kafka: runnel_gateway_kafka::Services,
    pub(crate) postgres: runnel_gateway_postgres::Services,
}

impl Services {
    pub(crate) async fn start(
        settings: &Settings,
        store: Store,
        membership: Membership,
    ) -> Result<Self> {
        let mut cluster = Cluster::open(&settings.cluster, store, membership).await?;
        let handles = cluster.handles.clone();
        let stopping = cluster.shutdown.stopping.clone();

        let authorizer = Authorizer::new(settings.security.clone(), handles.catalog.clone());
        let partitions = Partitions::new(&handles);
        let ingest = Ingest::new(&handles, partitions.clone(), authorizer.clone());
        let consumer_groups = ConsumerGroups::new(&handles, partitions.clone(), authorizer.clone());
        let pipelines = Pipelines::new(&handles);
        let maintenance = Maintenance::new(&handles, partitions.clone(), settings.repacking);
        let reporter = Reporter::new(
            &handles,
            consumer_groups.clone(),
            authorizer.clone(),
            cluster.health.clone(),
            cluster.surveyor.clone(),
        );
        let queries = Queries::new(
            &handles,
            partitions.clone(),
            consumer_groups.clone(),
            reporter.clone(),
            authorizer.clone(),
        );
        let queries = queries.spilling_to(settings.spill_folder.clone());
        let resources = DeclaredResources::new(
            &handles,
            partitions.clone(),
            consumer_groups.clone(),
            reporter.clone(),
            authorizer.clone(),
            cluster.surveyor.clone(),
        );
        let brokers = Brokers::new(
            &handles,
            membership.ordinal,
            settings.broker.clone(),
            settings.external_brokers.clone(),
            stopping.clone(),
        );

        let cancellations = Cancellations::new(&handles, membership.ordinal);

        let mut handlers = Handlers::default();
        partitions.register(&mut handlers);
        consumer_groups.register(&mut handlers);
        pipelines.register(&mut handlers);
        maintenance.register(&mut handlers);
        brokers.register(&mut handlers);
        cancellations.register(&mut handlers);
        let handlers = cluster.start(handlers, leader_work(pipelines, maintenance.clone()));
        cluster.shutdown.spawn(maintenance.clone().reclaim_disk());
        cluster.shutdown.spawn(maintenance.clone().scrub(settings.scrub_interval));
        cluster.shutdown.spawn(maintenance.clone().mend());
        cluster.shutdown.spawn(consumer_groups.clone().expire_members());

        let kafka = runnel_gateway_kafka::Services::new(
            &handles,
            ingest.clone(),
            partitions.clone(),
            authorizer.clone(),
            brokers,
            stopping.clone(),
        );
        let postgres = runnel_gateway_postgres::Services {
            queries: queries.clone(),
            cancellations,
            stopping: stopping.clone(),
        };
        let http = runnel_gateway_http::Services {
            ingest: ingest.clone(),
            queries: queries.clone(),
            reporter,
            health: cluster.health.clone(),
        };
        let grpc = runnel_gateway_grpc::Services {
            env: handles.env,
            ingest,
            queries,
            consumer_groups,
            resources,
            maintenance,
            authorizer,
            surveyor: cluster.surveyor.clone(),
            scaler: cluster.scaler.clone(),
            recoverer: cluster.recoverer.clone(),
            stopping,
        };
        Ok(Self { cluster, handlers, grpc, http, kafka, postgres })
    }
}

/// What runs on a region for as long as this node leads it.
fn leader_work(pipelines: Pipelines, maintenance: Maintenance) -> LeaderWork {
    Arc::new(move |leader| {
        let pipelines = pipelines.clone();
        let maintenance = maintenance.clone();
        async move {
            tokio::join!(pipelines.lead(&leader), maintenance.lead(&leader));
        }
        .boxed()
    })
}
