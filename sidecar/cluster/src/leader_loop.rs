//! What a replica does while it leads its group.
//!
//! The catalog holds the plan, and leaders carry it out. A leader adds a new replica as a learner,
//! makes it a voter once it has caught up, removes the old one, and then marks the placement
//! settled. Only after that is the old replica's data deleted.

use std::{future, sync::Arc};

use futures::future::BoxFuture;
use runnel_catalog::{Draft, GroupId};
use runnel_consensus::{Leadership, Member};
use runnel_error::Result;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use crate::{
    handles::Handles,
    membership::{health::Health, survey::Surveyor},
    region_leader::RegionLeader,
    shutdown::Shutdown,
};

/// How often a leader whose group is in place checks it again.
const SETTLED_CHECK_HEARTBEATS: u32 = 4;

/// The work that the services do on a region's leader. It is dropped when the term ends.
pub type LeaderWork = Arc<dyn Fn(RegionLeader) -> BoxFuture<'static, ()> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct LeaderLoop {
    pub(crate) handles: Handles,
    pub(crate) health: Health,
    pub(crate) surveyor: Surveyor,
    pub(crate) shutdown: Shutdown,
    pub(crate) work: LeaderWork,
}

impl LeaderLoop {
    pub(crate) fn spawn(&self, group: GroupId, member: Arc<Member>) {
        self.shutdown.spawn(self.clone().run(group, member));
    }

    /// Runs for as long as the replica does. If the replica stops by itself, the node must exit.
    async fn run(self, group: GroupId, member: Arc<Member>) {
        let lead_each_term = async {
            loop {
                member.wait_leader(|leader| leader == Some(member.id())).await;
                if let Ok(leadership) = member.leadership()
                    && leadership.confirm().await.is_ok()
                {
                    let span = tracing::info_span!("leader", %group, term = leadership.term());
                    let _ = leadership
                        .unless_ended(self.lead(group, &leadership))
                        .instrument(span)
                        .await;
                }
                sleep(self.handles.timing.heartbeat / 10).await;
            }
        };
        let error = tokio::select! {
            error = member.stopped() => error,
            never = lead_each_term => never,
        };
        let current = self.handles.replicas.member(group);
        if current.is_some_and(|current| Arc::ptr_eq(&current, &member)) {
            self.shutdown.fail(error.into());
        }
    }

    async fn lead(&self, group: GroupId, leadership: &Leadership) {
        tracing::debug!("leading");
        let work = async {
            match group {
                GroupId::Catalog => {
                    tokio::join!(
                        self.upgrade_catalog(),
                        self.surveyor.watch_for_absence(leadership)
                    );
                }
                GroupId::Region(region) => {
                    if let Ok(leader) = self.handles.regions.leader_in(region, leadership.clone()) {
                        (self.work)(leader).await;
                    }
                }
            }
            future::pending::<()>().await;
        };
        tokio::join!(work, self.follow_placement(group, leadership));
    }

    /// Commits [`Draft::upgrade`], and tries until that succeeds.
    async fn upgrade_catalog(&self) {
        let Handles { catalog, timing, .. } = &self.handles;
        while let Err(error) = catalog.transact(Draft::upgrade).await {
            tracing::warn!(%error, "cannot upgrade the catalog yet");
            sleep(timing.heartbeat).await;
        }
    }

    async fn follow_placement(&self, group: GroupId, leadership: &Leadership) {
        let Handles { catalog, timing, .. } = &self.handles;
        let mut catalogs = catalog.watch();
        loop {
            let topology = catalogs.borrow_and_update().topology.clone();
            let is_in_place = self.reconfigure(group, leadership).await.unwrap_or_else(|error| {
                tracing::debug!(%error, "cannot move the group yet");
                false
            });
            let pause = if is_in_place {
                timing.heartbeats(SETTLED_CHECK_HEARTBEATS)
            } else {
                timing.heartbeat / 5
            };
            let changed = catalogs.wait_for(|catalog| !Arc::ptr_eq(&catalog.topology, &topology));
            let _ = timeout(pause, changed).await;
        }
    }

    /// Takes one step towards the group's placement. Returns true if the group was there already.
    async fn reconfigure(&self, group: GroupId, leadership: &Leadership) -> Result<bool> {
        let Handles { catalog, store, .. } = &self.handles;
        // A damaged leader may be unable to send a snapshot, which a peer that is rebuilding needs.
        // A full one can take no rows, though the others could.
        let is_full = group != GroupId::Catalog && store.space()?.is_full();
        if is_full || store.damage().is_some() {
            self.health.transfer_leadership(group).await;
        }
        let known = catalog.local().topology.clone();
        let Some(target) = known.target_membership(group) else { return Ok(false) };
        if known.placements[&group].is_settled && leadership.has_membership(&target) {
            // The catalog's leader stays where it is, because every consumer rejoins when it moves.
            if group != GroupId::Catalog {
                leadership.transfer_to(&target.voters[..1]).await?;
            }
            return Ok(true);
        }

        // Leadership is confirmed after the catalog is read, so any later leader reads this
        // placement or a newer one. That matters because the outgoing replicas' data is deleted
        // once this placement settles, and a leader with an older placement could add them back.
        let topology = catalog.current().await?.topology.clone();
        leadership.confirm().await?;
        let Some(target) = topology.target_membership(group) else { return Ok(false) };
        if leadership.has_membership(&target) {
            let version = topology.placements[&group].version;
            catalog.change_topology(|topology| topology.settle(group, version)).await?;
        } else {
            leadership.reconfigure(&target).await?;
        }
        Ok(false)
    }
}
