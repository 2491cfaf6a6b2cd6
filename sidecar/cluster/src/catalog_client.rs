//! Reads and changes the catalog from any node.
//!
//! Every node has a replica of the catalog, but it can lag. Code that needs both a region's state
//! and the catalog must take the state first, and then wait for the catalog version that the state
//! names. With an older catalog, cleanup would take a new stream's rows for those of a deleted one.

use std::sync::Arc;

use runnel_catalog::{Catalog, Draft, GroupId, Topology};
use runnel_consensus::{Outcome, Proposal, Timing};
use runnel_env::{Env, Instant};
use runnel_error::{Result, error};
use runnel_storage::Fullness;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};
use uuid::Uuid;

use crate::{
    disks::Disks,
    region_client::ReadEnd,
    replicas::{Propose, Replicas},
    router::Router,
    rpc::{Handler, Handlers, Rpc},
};

/// This node's access to the catalog. Cheap to clone.
#[derive(Clone)]
pub struct CatalogClient(Arc<Client>);

struct Client {
    env: Env,
    timing: Timing,
    replicas: Replicas,
    router: Router,
    /// The leader's last answer, and when it was asked for. Callers that overlap share one call.
    latest: Mutex<Option<(Instant, Latest)>>,
    /// This node's transactions take turns, so that they do not conflict with each other.
    drafting: Mutex<()>,
}

/// Asks the catalog's leader for a linearizable read of its version.
#[derive(Clone, Serialize, Deserialize)]
struct ReadLatest;

#[derive(Clone, Serialize, Deserialize)]
struct Latest {
    version: u64,
    disks: Disks,
}

impl Rpc for ReadLatest {
    const NAME: &str = "ReadLatest";
    type Response = Latest;
}

impl CatalogClient {
    pub(crate) fn new(env: Env, timing: Timing, replicas: Replicas, router: Router) -> Self {
        Self(Arc::new(Client {
            env,
            timing,
            replicas,
            router,
            latest: Mutex::default(),
            drafting: Mutex::default(),
        }))
    }

    pub(crate) fn register(&self, handlers: &mut Handlers) {
        handlers.register::<ReadLatest>(self);
    }

    /// This node's copy. It needs no majority, and may be behind.
    pub fn local(&self) -> Arc<Catalog> {
        self.0.replicas.catalog().state()
    }

    /// Reports each later version of this node's copy.
    pub fn watch(&self) -> watch::Receiver<Arc<Catalog>> {
        self.0.replicas.catalog().watch()
    }

    /// The catalog with every change that was acknowledged before the call.
    pub async fn current(&self) -> Result<Arc<Catalog>> {
        self.current_as_of(self.0.env.now()).await
    }

    /// The catalog with every change that was acknowledged before `moment`.
    pub async fn current_as_of(&self, moment: Instant) -> Result<Arc<Catalog>> {
        self.at_least(self.latest_since(moment).await?.version).await
    }

    /// This node's copy, once it has reached `version`.
    pub async fn at_least(&self, version: u64) -> Result<Arc<Catalog>> {
        let mut catalogs = self.watch();
        let reached = catalogs.wait_for(|catalog| catalog.version() >= version);
        match timeout(self.0.router.retry_timeout(), reached).await {
            Ok(Ok(catalog)) => Ok(catalog.clone()),
            _ => Err(error!(Unavailable, "this node's copy of the catalog is behind")),
        }
    }

    /// The nodes' disks, as they were at most half a heartbeat ago.
    pub async fn disks(&self) -> Result<Disks> {
        let now = self.0.env.now();
        let moment = now.checked_sub(self.0.timing.heartbeat / 2).unwrap_or(now);
        Ok(self.latest_since(moment).await?.disks)
    }

    /// Fails if too many of the disks under any of `regions` have reached `limit`. If only a
    /// leader's has, this waits for another node to take over.
    pub async fn check_space(
        &self,
        regions: impl Iterator<Item = usize>,
        limit: Fullness,
    ) -> Result<()> {
        let disks = self.disks().await?;
        if !disks.is_any_full() {
            return Ok(());
        }
        let Client { env, timing, router, .. } = &*self.0;
        let topology = self.local().topology.clone();
        let deadline = env.now() + router.retry_timeout();
        for region in regions {
            disks.check_region(&topology, region, limit)?;
            let group = GroupId::Region(region);
            while let Some(leader) = router.likely_leader(group)
                && let Err(full) = disks.check_node(&topology, leader, limit)
            {
                if env.now() >= deadline {
                    return Err(full);
                }
                sleep(timing.heartbeat / 5).await;
                // A node without a replica learns of a new leader only by calling it.
                router.call_leader(group, ReadEnd { region }).await?;
            }
        }
        Ok(())
    }

    /// Commits what `change` does to a draft of the current catalog, or nothing if `change` fails.
    ///
    /// If another transaction commits first, `change` runs again on a new draft. On return, this
    /// node's copy includes the change.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn transact<T>(&self, change: impl Fn(&mut Draft) -> Result<T>) -> Result<T> {
        self.transact_as(self.0.env.new_uuid(), change).await
    }

    /// Like [`Self::transact`], but does nothing if a transaction with this `id` has committed lately,
    /// on whichever node it was drafted.
    pub async fn transact_once(
        &self,
        id: Uuid,
        change: impl Fn(&mut Draft) -> Result<()>,
    ) -> Result<()> {
        let change_once = |draft: &mut Draft| {
            if draft.has_applied(id) {
                return Ok(());
            }
            // Even a change of nothing is recorded, since a retry could find something to change.
            draft.force_commit();
            change(draft)
        };
        self.transact_as(id, change_once).await
    }

    async fn transact_as<T>(
        &self,
        id: Uuid,
        change: impl Fn(&mut Draft) -> Result<T>,
    ) -> Result<T> {
        let Client { env, router, drafting, .. } = &*self.0;
        let _turn = drafting.lock().await;
        loop {
            let mut draft = Draft::new(&*self.current().await?, env.unix_nanos());
            let value = change(&mut draft)?;
            let version = draft.version() + 1;
            let Some(transaction) = draft.into_transaction(id) else { return Ok(value) };
            let proposals = vec![Proposal::from(transaction).encode()?];
            let propose = Propose { group: GroupId::Catalog, proposals };
            if router.call_leader(GroupId::Catalog, propose).await? == [Outcome::Applied] {
                // Another attempt with this id may have been the one to commit, at a later version.
                let catalog = self.at_least(version).await?;
                if !catalog.has_applied(id) {
                    self.current().await?;
                }
                return Ok(value);
            }
        }
    }

    pub(crate) async fn change_topology<T>(
        &self,
        change: impl Fn(&mut Topology) -> T,
    ) -> Result<T> {
        self.transact(|draft| Ok(change(draft.topology_mut()))).await
    }

    async fn latest_since(&self, moment: Instant) -> Result<Latest> {
        let Client { env, router, latest, .. } = &*self.0;
        let mut latest = timeout(router.retry_timeout(), latest.lock())
            .await
            .map_err(|_| error!(Unavailable, "the catalog is unavailable: no leader answers"))?;
        if let Some((_, answer)) = latest.as_ref().filter(|(asked, _)| *asked >= moment) {
            return Ok(answer.clone());
        }
        let asked = env.now();
        let answer = router.call_leader(GroupId::Catalog, ReadLatest).await?;
        *latest = Some((asked, answer.clone()));
        Ok(answer)
    }
}

impl Handler<ReadLatest> for CatalogClient {
    async fn handle(&self, _: ReadLatest) -> Result<Latest> {
        let leadership = self.0.replicas.confirmed_leadership(GroupId::Catalog).await?;
        let catalog = self.local();
        Ok(Latest { version: catalog.version(), disks: Disks::of(&catalog.topology, &leadership) })
    }
}
