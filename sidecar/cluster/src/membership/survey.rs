//! Asks every node how it is doing, and works out what follows for the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::join_all;
use runnel_catalog::{GroupId, NodeId, PlacedReplica, Topology};
use runnel_consensus::{Member, ReplicaId};
use runnel_error::{Error, Result, error};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use uuid::Uuid;

use crate::{
    handles::Handles,
    membership::health::Health,
    rpc::{Handler, Handlers, Rpc},
};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A node that takes longer than this to report counts as down.
const REPORT_HEARTBEATS: u32 = 4;

/// Asks every node for its report, and gives this node's report when another asks. Cheap to clone.
#[derive(Clone)]
pub struct Surveyor {
    pub(crate) handles: Handles,
    pub(crate) health: Health,
    pub(crate) cluster_id: Uuid,
}

#[derive(Clone, Serialize, Deserialize)]
struct ReadReport;

impl Rpc for ReadReport {
    const NAME: &str = "ReadReport";
    type Response = Report;
}

/// Succeeds if every group would still have an up-to-date majority with the node's folder emptied.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CheckRebuild {
    pub(crate) node: NodeId,
}

impl Rpc for CheckRebuild {
    const NAME: &str = "CheckRebuild";
    type Response = ();
}

/// What one node says of itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) is_ready: bool,
    pub(crate) version: String,
    pub(crate) available_bytes: u64,
    pub(crate) last_scrub_nanos: Option<i64>,
    pub(crate) problem: Option<Error>,
    /// The groups that it leads with a majority behind it.
    pub(crate) led: BTreeMap<GroupId, GroupReport>,
}

/// A group, as its leader sees it.
#[derive(Serialize, Deserialize)]
pub(crate) struct GroupReport {
    pub(crate) term: u64,
    /// Two sets during a joint consensus, each of which needs its own majority.
    pub(crate) voters: Vec<BTreeSet<ReplicaId>>,
    pub(crate) in_sync: BTreeSet<ReplicaId>,
    /// The stored size of one copy of the group's rows.
    pub(crate) bytes: u64,
}

/// The reports of all nodes that answered.
pub(crate) struct Survey {
    pub(crate) topology: Arc<Topology>,
    pub(crate) reports: BTreeMap<NodeId, Report>,
}

impl Surveyor {
    pub(crate) fn register(&self, handlers: &mut Handlers) {
        handlers.register::<CheckRebuild>(self);
        handlers.register::<ReadReport>(self);
    }

    pub(crate) async fn survey(&self, topology: Arc<Topology>) -> Survey {
        let reports = topology.members.keys().map(|node| self.report_of(*node));
        Survey { reports: join_all(reports).await.into_iter().flatten().collect(), topology }
    }

    /// See [`CheckRebuild`].
    async fn check_rebuild(&self, node: NodeId) -> Result<()> {
        let mut survey = self.survey(self.handles.catalog.current().await?.topology.clone()).await;
        // Another damaged node may be about to empty its folder too, and a full one can take no copy.
        survey.reports.retain(|other, report| *other == node || report.problem.is_none());
        survey.check_dispensable(node)
    }

    async fn report_of(&self, node: NodeId) -> Option<(NodeId, Report)> {
        let Handles { timing, router, .. } = &self.handles;
        let report = router.call_node(node, ReadReport);
        Some((node, timeout(timing.heartbeats(REPORT_HEARTBEATS), report).await.ok()?.ok()?))
    }

    async fn report_if_leader(
        &self,
        group: GroupId,
        member: Arc<Member>,
    ) -> Option<(GroupId, GroupReport)> {
        let leadership = member.leadership().ok().filter(|_| member.has_majority())?;
        let bytes = match group {
            GroupId::Catalog => 0,
            GroupId::Region(region) => {
                let state = self.handles.replicas.region(region)?.state();
                state.logs().map(|(_, log)| log.stored_bytes).sum()
            }
        };
        let in_sync = leadership.in_sync().await;
        Some((
            group,
            GroupReport {
                term: leadership.term(),
                voters: leadership.voter_sets(),
                in_sync,
                bytes,
            },
        ))
    }
}

impl Handler<ReadReport> for Surveyor {
    async fn handle(&self, _: ReadReport) -> Result<Report> {
        let Handles { replicas, store, .. } = &self.handles;
        let groups = replicas
            .members()
            .into_iter()
            .map(|(group, member)| self.report_if_leader(group, member));
        Ok(Report {
            led: join_all(groups).await.into_iter().flatten().collect(),
            is_ready: self.health.check_ready().is_ok(),
            version: VERSION.into(),
            available_bytes: store.space()?.available_bytes,
            last_scrub_nanos: store.last_scrub_nanos(),
            problem: self.health.problem(),
        })
    }
}

impl Handler<CheckRebuild> for Surveyor {
    async fn handle(&self, CheckRebuild { node }: CheckRebuild) -> Result<()> {
        self.check_rebuild(node).await
    }
}

impl Survey {
    /// What the group's newest leader reports, or `None` if no node leads it.
    pub(crate) fn leader(&self, group: GroupId) -> Option<&GroupReport> {
        let leaders = self.reports.values().filter_map(|report| report.led.get(&group));
        leaders.max_by_key(|leader| leader.term)
    }

    /// Fails unless every group with a replica on `node` has an up-to-date majority without it.
    pub(crate) fn check_dispensable(&self, node: NodeId) -> Result<()> {
        let placements = self.topology.placements.iter();
        for (group, _) in placements.filter(|(_, placement)| placement.replica_on(node).is_some()) {
            let others = self.in_sync_replicas(*group).filter(|replica| replica.node != node);
            let others: BTreeSet<_> = others.map(|replica| replica.id).collect();
            let has_majority =
                |voters: &BTreeSet<_>| voters.intersection(&others).count() * 2 > voters.len();
            if !self.leader(*group).is_some_and(|leader| leader.voters.iter().all(has_majority)) {
                return Err(error!(Unavailable, "{group} has too few other copies"));
            }
        }
        Ok(())
    }

    /// The replicas that vote and are up to date, on nodes that answered.
    pub(crate) fn in_sync_replicas(&self, group: GroupId) -> impl Iterator<Item = PlacedReplica> {
        let is_in_sync = move |id| {
            self.leader(group).is_some_and(|leader| {
                leader.voters.iter().any(|voters| voters.contains(&id))
                    && leader.in_sync.contains(&id)
            })
        };
        let replicas = self.topology.replicas(group).into_iter();
        replicas.filter(move |replica| {
            is_in_sync(replica.id) && self.reports.contains_key(&replica.node)
        })
    }
}
