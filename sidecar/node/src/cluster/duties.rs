//! What a replica does while it leads its group.

use std::{future, sync::Arc};

use runnel_consensus::{Leadership, Member};
use tokio::time::{sleep, timeout};

use crate::{Node, catalog::GroupId, error::Result};

/// How long a spare node may be silent before it is struck from the cluster.
const SPARE_SILENCE_BEATS: u32 = 20;

impl Node {
    /// Runs for as long as the replica does. If that stops by itself, so must the node.
    pub(crate) async fn serve_seat(self, group: GroupId, member: Arc<Member>) {
        let terms = async {
            loop {
                member.await_leader(|leader| leader == Some(member.seat())).await;
                if let Ok(leadership) = member.leadership()
                    && leadership.confirm().await.is_ok()
                {
                    tracing::debug!(%group, term = leadership.term(), "leading");
                    let _ = leadership.unless_ended(self.lead(group, &leadership)).await;
                }
                sleep(self.pace().beats(1) / 10).await;
            }
        };
        let error = tokio::select! {
            error = member.stopped() => error,
            never = terms => never,
        };
        if self.member(group).is_some_and(|current| Arc::ptr_eq(&current, &member)) {
            self.fail(error.into());
        }
    }

    async fn lead(&self, group: GroupId, leadership: &Leadership) {
        let work = async {
            match group {
                GroupId::Catalog => self.forget_silent_spares(leadership).await,
                GroupId::Region(region) => {
                    if let Ok(leader) = self.region_leader_in(region, leadership.clone()) {
                        tokio::join!(
                            leader.run_pipelines(),
                            leader.run_clocks(),
                            leader.run_upkeep(),
                            leader.run_sweeps()
                        );
                    }
                }
            }
            future::pending::<()>().await;
        };
        tokio::join!(work, self.keep_seating(group, leadership));
    }

    async fn keep_seating(&self, group: GroupId, leadership: &Leadership) {
        let mut catalogs = self.catalog.watch();
        loop {
            let topology = catalogs.borrow_and_update().topology.clone();
            let is_at_rest = self.seat(group, leadership).await.unwrap_or_else(|error| {
                tracing::debug!(%group, %error, "cannot move the group yet");
                false
            });
            let pause = if is_at_rest { self.pace().beats(4) } else { self.pace().beats(1) / 5 };
            let _ =
                timeout(pause, catalogs.wait_for(|it| !Arc::ptr_eq(&it.topology, &topology))).await;
        }
    }

    /// Takes a step towards the group's placement, and says whether there was none to take.
    async fn seat(&self, group: GroupId, leadership: &Leadership) -> Result<bool> {
        // A snapshot from here may never get past the damage, and a peer's rebuilding waits for one.
        if self.store.folder().damage().is_some() {
            self.hand_over(group).await;
        }
        let known = self.catalog.state().topology.clone();
        let Some(seating) = known.seating(group) else { return Ok(false) };
        if known.placements[&group].is_settled && leadership.is_seated(&seating) {
            // The catalog's leader stays where it is, since consumers join again when it moves.
            if group != GroupId::Catalog {
                leadership.hand_over(&seating.voters[..1]).await?;
            }
            return Ok(true);
        }

        // In this order, any later leader will read this placement or a later one. So none can
        // bring back a seat whose data goes once this placement has settled.
        let topology = self.current_catalog().await?.topology.clone();
        leadership.confirm().await?;
        let Some(seating) = topology.seating(group) else { return Ok(false) };
        if leadership.is_seated(&seating) {
            let version = topology.placements[&group].version;
            self.change_topology(|topology| topology.settle(group, version)).await?;
        } else {
            leadership.steer(&seating).await?;
        }
        Ok(false)
    }

    /// A node that has been drained and stopped would otherwise be called for ever.
    async fn forget_silent_spares(&self, leadership: &Leadership) {
        let mut silent_before = Vec::new();
        loop {
            sleep(self.pace().beats(SPARE_SILENCE_BEATS / 2)).await;
            let topology = self.catalog.state().topology.clone();
            let spares = topology.members.keys().copied().filter(|node| topology.is_spare(*node));
            let silent: Vec<_> = spares
                .filter(|node| leadership.condition_of(node.catalog_seat()).is_none())
                .collect();
            for node in silent.iter().filter(|node| silent_before.contains(*node)) {
                let forgotten = self.change_topology(|topology| {
                    if topology.is_spare(*node) {
                        topology.members.remove(node);
                    }
                });
                if let Err(error) = forgotten.await {
                    tracing::debug!(%error, "cannot forget a spare node yet");
                }
            }
            silent_before = silent;
        }
    }
}
