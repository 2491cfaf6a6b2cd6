//! Carries on from the surviving copies, after a majority has been lost for good.
//!
//! The most recent copy of the catalog takes over first, and records which nodes are left out. From
//! then on the survivors refuse those. The most recent copy of each region then takes over, and the
//! usual placement makes new copies from it. If this is interrupted, it can be run again.

use std::collections::BTreeMap;

use futures::future::join_all;
use runnel_catalog::{GroupId, NodeId};
use runnel_error::{Result, error, spawned};
use runnel_proto::{RecoverRequest, RecoverResponse};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::{
    handles::Handles,
    membership::recovery_plan::{HeldReplica, Holdings, RecoveryPlan, Survivors},
    replicas::no_replica,
    rpc::{Handler, Handlers, Rpc},
};

/// How often a step is tried, a heartbeat apart, while the nodes follow the step before.
const ATTEMPTS: usize = 20;

/// Recovers a cluster that has lost a majority. Cheap to clone.
#[derive(Clone)]
pub struct Recoverer {
    pub(crate) handles: Handles,
    /// Where this node listens for its peers.
    pub(crate) address: String,
}

/// Plans a recovery, and carries it out if `confirm` is the plan's code.
#[derive(Clone, Serialize, Deserialize)]
struct Recover {
    without: Vec<u32>,
    confirm: String,
}

impl Rpc for Recover {
    const NAME: &str = "Recover";
    /// The plan's consequences and its code.
    type Response = (Vec<String>, String);
}

#[derive(Clone, Serialize, Deserialize)]
struct ReadHoldings;

impl Rpc for ReadHoldings {
    const NAME: &str = "ReadHoldings";
    type Response = Holdings;
}

/// Makes a node's replica the only member of its group.
#[derive(Clone, Serialize, Deserialize)]
struct TakeOver(GroupId);

impl Rpc for TakeOver {
    const NAME: &str = "TakeOver";
    type Response = ();
}

/// Lets a node vote again that has gone back in time, or has diverged.
#[derive(Clone, Serialize, Deserialize)]
struct Forgive;

impl Rpc for Forgive {
    const NAME: &str = "Forgive";
    type Response = ();
}

impl Recoverer {
    pub(crate) fn register(&self, handlers: &mut Handlers) {
        handlers.register::<Forgive>(self);
        handlers.register::<ReadHoldings>(self);
        handlers.register::<Recover>(self);
        handlers.register::<TakeOver>(self);
    }

    /// Says what a recovery would lose, and carries it out if the request confirms that.
    pub async fn recover(
        &self,
        RecoverRequest { without, confirm }: RecoverRequest,
    ) -> Result<RecoverResponse> {
        // The node with the most recent catalog knows the members best.
        let best = self.survivors(&without).await.best(GroupId::Catalog).map(|(node, _)| node);
        let router = &self.handles.router;
        let request = Recover { without, confirm: confirm.clone() };
        let (consequences, code) =
            router.call_node(best.unwrap_or(router.local_node()), request).await?;
        Ok(RecoverResponse { consequences, is_done: code == confirm, code })
    }

    async fn survivors(&self, without: &[u32]) -> Survivors {
        let Handles { timing, router, catalog, .. } = &self.handles;
        let topology = catalog.local().topology.clone();
        let asked =
            topology.members.iter().filter(|(_, member)| !without.contains(&member.ordinal.into()));
        let ask = async |node: NodeId| {
            let holdings =
                timeout(timing.peer_timeout(), router.call_node(node, ReadHoldings)).await;
            Some((node, holdings.ok()?.ok()?))
        };
        let answers: Vec<_> = asked.map(|(node, _)| ask(*node)).collect();
        Survivors(join_all(answers).await.into_iter().flatten().collect())
    }

    async fn carry_out(&self, survivors: &Survivors, plan: &RecoveryPlan) -> Result<()> {
        let Handles { env, router, catalog, regions, .. } = &self.handles;
        tracing::warn!(consequences = plan.consequences.join("; "), "recovering the cluster");
        self.restore_majority(survivors, GroupId::Catalog).await?;
        let leave_out = || {
            catalog.transact(|draft| {
                draft.recover_without(&plan.lost, &plan.stalled);
                Ok(())
            })
        };
        self.retrying(leave_out).await?;
        let groups = (0..regions.count()).map(GroupId::Region);
        let (surviving, empty): (Vec<_>, _) =
            groups.partition(|group| survivors.best(*group).is_some());
        for group in surviving {
            self.retrying(|| self.restore_majority(survivors, group)).await?;
        }
        // Any sooner, these nodes could elect a leader that lacks what the most recent copy has.
        for node in survivors.0.keys() {
            self.retrying(|| router.call_node(*node, Forgive)).await?;
        }
        for group in empty {
            self.retrying(|| self.restore_majority(survivors, group)).await?;
        }
        // A region waits for the catalog version that it has seen, which the lost nodes may have had.
        for region in 0..regions.count() {
            let needed = self.retrying(|| regions.current_state(region)).await?.catalog_version;
            while catalog.local().version() < needed {
                self.retrying(|| catalog.transact_once(env.new_uuid(), |_| Ok(()))).await?;
            }
        }
        Ok(())
    }

    /// A region of which no copy is left starts empty, on the node that is now meant to lead it.
    async fn restore_majority(&self, survivors: &Survivors, group: GroupId) -> Result<()> {
        if survivors.has_majority(group) {
            return Ok(());
        }
        let placed = self.handles.catalog.local().topology.replicas(group);
        let best = survivors.best(group).map(|(node, _)| node);
        let node = best.or(placed.first().map(|replica| replica.node));
        let node = node.ok_or_else(|| error!(Invalid, "no remaining node can hold {group}"))?;
        self.handles.router.call_node(node, TakeOver(group)).await
    }

    async fn retrying<T, F: Future<Output = Result<T>>>(&self, step: impl Fn() -> F) -> Result<T> {
        for _ in 1..ATTEMPTS {
            if let Ok(value) = step().await {
                return Ok(value);
            }
            sleep(self.handles.timing.heartbeat).await;
        }
        step().await
    }
}

impl Handler<Recover> for Recoverer {
    async fn handle(&self, Recover { without, confirm }: Recover) -> Result<(Vec<String>, String)> {
        let survivors = self.survivors(&without).await;
        let plan = survivors.plan(&self.handles.catalog.local())?;
        let recoverer = self.clone();
        spawned(async move {
            if plan.code == confirm {
                recoverer.carry_out(&survivors, &plan).await?;
            }
            Ok((plan.consequences, plan.code))
        })
        .await
    }
}

impl Handler<ReadHoldings> for Recoverer {
    async fn handle(&self, _: ReadHoldings) -> Result<Holdings> {
        let Handles { router, catalog, replicas, .. } = &self.handles;
        let mut copies = BTreeMap::new();

        for (group, member) in replicas.members() {
            let state = match group {
                GroupId::Catalog => None,
                GroupId::Region(region) => replicas.region(region).map(|replica| replica.state()),
            };
            let logs = state.iter().flat_map(|state| state.logs()).filter(|(_, log)| log.end > 0);
            let last_arrival_nanos = logs.map(|(_, log)| log.last_arrival_nanos).max();

            copies.insert(
                group,
                HeldReplica {
                    standing: member.standing().await?,
                    last_arrival_nanos,
                    catalog_version: state.map_or(0, |state| state.catalog_version),
                    has_diverged: member.divergence().is_some(),
                },
            );
        }
        let topology = catalog.local().topology.clone();
        let member = topology.members.get(&router.local_node());
        let ordinal = member.ok_or_else(|| error!(Unavailable, "the node is no member"))?.ordinal;
        Ok(Holdings { ordinal, is_fenced: replicas.witness().is_fenced(), copies })
    }
}

impl Handler<TakeOver> for Recoverer {
    async fn handle(&self, TakeOver(group): TakeOver) -> Result<()> {
        let replicas = &self.handles.replicas;

        Ok(replicas.member(group).ok_or_else(no_replica)?.take_over(&self.address).await?)
    }
}

impl Handler<Forgive> for Recoverer {
    async fn handle(&self, _: Forgive) -> Result<()> {
        let replicas = &self.handles.replicas;
        replicas.members().iter().for_each(|(_, member)| member.forget_divergence());
        replicas.witness().forgive().await
    }
}
