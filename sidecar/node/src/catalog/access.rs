//! Reading and changing the catalog from any node.

use std::{sync::Arc, time::Instant};

use runnel_consensus::{Proposal, Verdict};
use runnel_model::time;
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, time::timeout};

use super::{Catalog, Draft, GroupId};
use crate::{
    Node,
    cluster::{Ask, Propose},
    error::{Result, error},
};

#[derive(Default)]
pub(crate) struct CatalogAccess {
    /// The leader's last answer, and when it was asked for. Callers that overlap share one.
    latest: Mutex<Option<(Instant, Latest)>>,
    /// This node's drafts take turns, so that they do not spoil each other.
    drafting: Mutex<()>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Latest {
    version: u64,
    /// The ordinal of a node whose disk is nearly full. Only the catalog's leader hears from all.
    full_node: Option<u16>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadLatest;

impl Ask for ReadLatest {
    type Answer = Latest;

    async fn answer(self, node: &Node) -> Result<Latest> {
        let leadership = node.confirmed_leadership(GroupId::Catalog).await?;
        let catalog = node.catalog.state();
        let mut holders = catalog.topology.active();
        let full = holders.find(|(id, _)| {
            leadership.condition_of(id.catalog_seat()).is_some_and(|it| it.is_full)
        });
        Ok(Latest { version: catalog.version(), full_node: full.map(|(_, member)| member.ordinal) })
    }
}

impl Node {
    /// The catalog with every change that was acknowledged before the call.
    pub(crate) async fn current_catalog(&self) -> Result<Arc<Catalog>> {
        self.catalog_since(Instant::now()).await
    }

    pub(crate) async fn catalog_since(&self, moment: Instant) -> Result<Arc<Catalog>> {
        self.catalog_at(self.latest_since(moment).await?.version).await
    }

    /// The catalog, once this node's replica has reached `version`.
    pub(crate) async fn catalog_at(&self, version: u64) -> Result<Arc<Catalog>> {
        let mut catalogs = self.catalog.watch();
        match timeout(self.patience(), catalogs.wait_for(|it| it.version() >= version)).await {
            Ok(Ok(catalog)) => Ok(catalog.clone()),
            _ => Err(error!(Unavailable, "this node's copy of the catalog is behind")),
        }
    }

    /// Refuses rows if any node had no room at `moment` or later. A write may touch any of them.
    pub(crate) async fn check_room_since(&self, moment: Instant) -> Result<()> {
        match self.latest_since(moment).await?.full_node {
            Some(node) => Err(error!(
                DiskFull,
                "the disk of node {node} is nearly full; grow it, or delete a stream"
            )),
            None => Ok(()),
        }
    }

    /// For work that the node does by itself, which a slightly older answer will do for.
    pub(crate) async fn check_room(&self) -> Result<()> {
        let now = Instant::now();
        self.check_room_since(now.checked_sub(self.pace().beats(1) / 2).unwrap_or(now)).await
    }

    /// Changes the catalog as `change` does its draft, or not at all if `change` fails.
    pub(crate) async fn transact<T>(&self, change: impl Fn(&mut Draft) -> Result<T>) -> Result<T> {
        let _turn = self.catalog_access.drafting.lock().await;
        loop {
            let mut draft = Draft::new(&*self.current_catalog().await?, time::now());
            let (outcome, version) = (change(&mut draft)?, draft.version() + 1);
            let Some(transaction) = draft.into_transaction() else { return Ok(outcome) };
            let proposals = vec![Proposal::from(transaction).encode()?];
            let propose = Propose { group: GroupId::Catalog, proposals };
            if self.ask_leader(GroupId::Catalog, propose).await? == [Verdict::Applied] {
                return self.catalog_at(version).await.map(|_| outcome);
            }
        }
    }

    async fn latest_since(&self, moment: Instant) -> Result<Latest> {
        let mut latest = timeout(self.patience(), self.catalog_access.latest.lock())
            .await
            .map_err(|_| error!(Unavailable, "the catalog is unavailable: no leader answers"))?;
        if let Some((_, answer)) = latest.filter(|(asked, _)| *asked >= moment) {
            return Ok(answer);
        }
        let asked = Instant::now();
        let answer = self.ask_leader(GroupId::Catalog, ReadLatest).await?;
        *latest = Some((asked, answer));
        Ok(answer)
    }
}
