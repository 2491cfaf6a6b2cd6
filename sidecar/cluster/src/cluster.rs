//! Puts this crate's parts together for one node.

use std::sync::Arc;

use futures::future::join_all;
use runnel_consensus::Replica;
use runnel_error::Result;
use runnel_storage::Store;

use crate::{
    bootstrap::identity::Membership,
    catalog_client::CatalogClient,
    handles::Handles,
    leader_loop::{LeaderLoop, LeaderWork},
    membership::{
        health::Health, recover::Recoverer, scale::Scaler, survey::Surveyor, watchdog::Watchdog,
    },
    peers::Peers,
    proposal_queue::ProposalQueue,
    region_client::RegionClient,
    replica_manager::ReplicaManager,
    replicas::Replicas,
    router::Router,
    rpc::Handlers,
    settings::ClusterSettings,
    shutdown::Shutdown,
    witness::Witness,
};

/// This node's part in its cluster.
///
/// It is opened first, so that the services can be built from its [`Handles`], and started once
/// they have registered their RPCs.
pub struct Cluster {
    pub membership: Membership,
    pub handles: Handles,
    pub health: Health,
    pub surveyor: Surveyor,
    pub scaler: Scaler,
    pub recoverer: Recoverer,
    pub shutdown: Shutdown,
    replica_manager: Arc<ReplicaManager>,
    watchdog: Watchdog,
    /// Empty once they have been started.
    proposal_queues: Vec<ProposalQueue>,
}

impl Cluster {
    /// Opens the replicas that the store holds. It does not wait for their groups to have leaders.
    pub async fn open(
        settings: &ClusterSettings,
        store: Store,
        membership: Membership,
    ) -> Result<Self> {
        let ClusterSettings { timing, .. } = *settings;
        let Membership { cluster, node, .. } = membership;
        let env = store.env().clone();
        let witness = Arc::new(Witness::open(node, store.clone(), timing).await?);
        let peers = Arc::new(Peers::new(settings, Some(membership)).with_witness(witness.clone()));
        let host = peers.host(&store);
        let replicas = Replicas::new(
            Replica::open(&host, node.catalog_replica()).await?,
            cluster.regions,
            witness,
        );
        let router = Router::new(env.clone(), timing, node, replicas.clone(), peers.clone());
        let catalog = CatalogClient::new(env.clone(), timing, replicas.clone(), router.clone());
        let (regions, proposal_queues) =
            RegionClient::new(env.clone(), replicas.clone(), router.clone());
        let handles =
            Handles { env, timing, router, catalog, regions, replicas: replicas.clone(), store };

        let health = Health::new(handles.clone(), peers.clone());
        let surveyor =
            Surveyor { handles: handles.clone(), health: health.clone(), cluster_id: cluster.id };
        let scaler = Scaler { handles: handles.clone(), surveyor: surveyor.clone() };
        let recoverer = Recoverer { handles: handles.clone(), address: settings.address.clone() };
        let watchdog = Watchdog {
            handles: handles.clone(),
            peers: peers.clone(),
            health: health.clone(),
            address: settings.address.clone(),
        };
        let opened = Self {
            membership,
            handles,
            health,
            surveyor,
            recoverer,
            scaler,
            shutdown: Shutdown::default(),
            replica_manager: Arc::new(ReplicaManager { node, replicas, peers, host }),
            watchdog,
            proposal_queues,
        };
        match opened.open_regions().await {
            Ok(()) => Ok(opened),
            Err(error) => opened.shut_down().await.and(Err(error)),
        }
    }

    /// Starts the background tasks, with `work` to run on each region that this node comes to lead.
    ///
    /// `handlers` holds the services' RPCs. They are served for as long as the result is kept.
    pub fn start(&mut self, mut handlers: Handlers, work: LeaderWork) -> Arc<Handlers> {
        let Self { handles, health, shutdown, .. } = self;
        handles.replicas.register(&mut handlers);
        handles.catalog.register(&mut handlers);
        handles.regions.register(&mut handlers);
        self.surveyor.register(&mut handlers);
        self.scaler.register(&mut handlers);
        self.recoverer.register(&mut handlers);
        let handlers = Arc::new(handlers);
        handles.router.serve_locally(&handlers);

        for queue in self.proposal_queues.drain(..) {
            shutdown.spawn(queue.run(handles.replicas.clone(), handles.router.clone()));
        }
        let leader_loop = LeaderLoop {
            handles: handles.clone(),
            health: health.clone(),
            shutdown: shutdown.clone(),
            surveyor: self.surveyor.clone(),
            work,
        };
        for (group, member) in handles.replicas.members() {
            leader_loop.spawn(group, member);
        }
        let replica_manager = self.replica_manager.clone();
        shutdown.spawn_vital(async move { replica_manager.run(&leader_loop).await });
        shutdown.spawn_vital(self.watchdog.clone().run());
        shutdown.spawn(health.clone().catch_up());
        handlers
    }

    /// Stops the background tasks, and then the replicas.
    pub async fn shut_down(&self) -> Result<()> {
        self.shutdown.stop_tasks().await;
        let members = self.handles.replicas.members();
        let outcomes = join_all(members.iter().map(|(_, member)| member.shut_down())).await;
        Ok(outcomes.into_iter().collect::<Result<(), _>>()?)
    }

    async fn open_regions(&self) -> Result<()> {
        let topology = self.handles.catalog.local().topology.clone();
        self.replica_manager.peers.learn_addresses(&topology);
        for region in 0..self.handles.regions.count() {
            self.replica_manager.reopen(&topology, region).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use runnel_catalog::{GroupId, Topology};
    use runnel_consensus::Timing;
    use runnel_storage::Options;

    use super::*;
    use crate::{
        bootstrap::data_folder::DataFolder, network::GrpcNetwork, settings::FixedSettings,
    };

    #[tokio::test]
    async fn a_replica_that_was_taken_away_but_not_yet_compared_outlasts_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let settings = ClusterSettings {
            fixed: FixedSettings { regions: Some(1), precision: None },
            ordinal: 0,
            address: String::new(),
            seeds: Vec::new(),
            timing: Timing::default(),
            network: Arc::new(GrpcNetwork::default()),
            storage: Options::default(),
        };
        let data = DataFolder::open(folder.path(), settings.clone()).unwrap();
        let (store, membership) = data.found(async { Ok(None) }).await.unwrap();
        let cluster = Cluster::open(&settings, store.clone(), membership).await.unwrap();
        let Handles { router, catalog, replicas, .. } = &cluster.handles;
        let replica = replicas.region(0).unwrap().id();

        // The cluster is not started, so nothing follows the new placement.
        let mut handlers = Handlers::default();
        replicas.register(&mut handlers);
        catalog.register(&mut handlers);
        let handlers = Arc::new(handlers);
        router.serve_locally(&handlers);
        let take_away = |topology: &mut Topology| topology.placements.remove(&GroupId::Region(0));
        catalog.change_topology(take_away).await.unwrap();
        cluster.shut_down().await.unwrap();

        let restarted = Cluster::open(&settings, store, membership).await.unwrap();
        let Handles { catalog, replicas, .. } = &restarted.handles;
        assert!(catalog.local().topology.is_removed_from(replica, membership.node));
        assert_eq!(replicas.region(0).map(|open| open.id()), Some(replica));
    }
}
