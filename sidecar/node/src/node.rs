use std::{ops::Deref, sync::Arc};

use futures::future::try_join_all;
use runnel_consensus::{Host, Pace, Replica};
use runnel_storage::Store;
use tokio::sync::{Semaphore, SetOnce};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Error, Settings,
    backup::Cuts,
    catalog::{Catalog, CatalogAccess, GroupId},
    cluster::{Health, LeaderHints, Membership, Peers},
    consume::Coordination,
    error::Result,
    pipeline::step_permits,
    region::Region,
    write::WriteBudget,
};

/// A member of a cluster. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Node(Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) settings: Settings,
    pub(crate) membership: Membership,
    pub(crate) store: Store,
    pub(crate) peers: Arc<Peers>,
    pub(crate) leader_hints: LeaderHints,
    /// Every node has a replica of it.
    pub(crate) catalog: Replica<Catalog>,
    pub(crate) catalog_access: CatalogAccess,
    pub(crate) regions: Vec<Region>,
    pub(crate) coordination: Coordination,
    pub(crate) cuts: Cuts,
    pub(crate) write_budget: WriteBudget,
    /// For writes that are being converted, which can make them far larger, and that wait for the other budget.
    pub(crate) preparing_budget: WriteBudget,
    pub(crate) step_permits: Semaphore,
    pub(crate) health: Health,
    /// Why the node must exit.
    pub(crate) failure: SetOnce<Error>,
    /// Ends the calls of clients.
    pub(crate) stopping: CancellationToken,
    /// Ends the workers, which those calls still need.
    pub(crate) stopped: CancellationToken,
    workers: TaskTracker,
}

impl Deref for Node {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Node {
    /// Opens the replicas that the store holds, and does not wait for their groups.
    pub(crate) async fn open(
        settings: &Settings,
        store: Store,
        membership: Membership,
    ) -> Result<Self> {
        let peers = Arc::new(Peers::new(settings, Some(membership.cluster.id)));
        let host = peers.host(&store);
        let (regions, lanes): (_, Vec<_>) =
            (0..membership.cluster.regions).map(|_| Region::new()).unzip();
        let node = Self(Arc::new(Parts {
            settings: settings.clone(),
            catalog: Replica::open(&host, membership.node.catalog_seat()).await?,
            membership,
            store,
            peers,
            regions,
            leader_hints: LeaderHints::default(),
            catalog_access: CatalogAccess::default(),
            coordination: Coordination::default(),
            cuts: Cuts::default(),
            write_budget: WriteBudget::default(),
            preparing_budget: WriteBudget::default(),
            step_permits: step_permits(),
            health: Health::default(),
            failure: SetOnce::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
            workers: TaskTracker::new(),
        }));
        if let Err(error) = node.take_seats().await {
            node.shut_down().await?;
            return Err(error);
        }
        for (region, queue) in lanes.into_iter().enumerate() {
            node.spawn(node.clone().run_lane(region, queue));
        }
        node.spawn(node.clone().serve_seat(GroupId::Catalog, (*node.catalog).clone()));
        node.spawn(node.clone().keep_seats());
        node.spawn(node.clone().watch_health());
        node.spawn(node.clone().run_upkeep());
        node.spawn(node.clone().tend_consumers());
        Ok(node)
    }

    pub(crate) fn pace(&self) -> Pace {
        self.settings.pace
    }

    pub(crate) fn host(&self) -> Host {
        self.peers.host(&self.store)
    }

    /// Makes the node exit. The first reason stands.
    pub(crate) fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
    }

    pub(crate) fn spawn(&self, worker: impl Future<Output = ()> + Send + 'static) {
        self.workers.spawn(self.stopped.clone().run_until_cancelled_owned(worker));
    }

    pub(crate) async fn shut_down(&self) -> Result<()> {
        self.stopping.cancel();
        self.stopped.cancel();
        self.workers.close();
        self.workers.wait().await;
        self.cuts.clear();
        let members = self.members();
        try_join_all(members.iter().map(|(_, member)| member.shut_down())).await?;
        Ok(())
    }
}
