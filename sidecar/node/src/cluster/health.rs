//! Whether this node is fit to serve, and how it leaves.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use runnel_consensus::Transport;
use tokio::time::{Instant, sleep, timeout};

use super::{Ask, identity::Identity, peers::Acquaintance, survey::CheckRebuild};
use crate::{
    Error, Node,
    catalog::GroupId,
    error::{Result, error},
};

/// A stopping node goes on serving for this long, while Kubernetes takes it out of its Service.
const LINGER_BEATS: u32 = 4;
const HAND_OVER_BEATS: u32 = 20;

#[derive(Default)]
pub(crate) struct Health {
    /// Stays set. Otherwise a region that moves would make all its new holders unready at once.
    has_caught_up: AtomicBool,
}

impl Node {
    /// A node that passes can take requests, and another node can be stopped.
    pub(crate) fn check_ready(&self) -> Result<()> {
        if self.peers.is_leaving() {
            Err(error!(Unavailable, "the node is stopping"))
        } else if !self.catalog.is_in_touch() {
            Err(error!(Unavailable, "the node cannot reach a majority of the cluster"))
        } else if !self.health.has_caught_up.load(Ordering::Relaxed) {
            Err(error!(Unavailable, "the node is catching up"))
        } else {
            Ok(())
        }
    }

    pub(super) fn problem(&self) -> Option<Error> {
        let damage =
            self.store.folder().damage().map(|cause| runnel_storage::Error::Damaged(cause.into()));
        damage.or_else(|| self.store.check_room().err()).map(Error::from)
    }

    pub(crate) async fn watch_health(self) {
        let catch_up = async {
            while !self.has_caught_up().await.unwrap_or(false) {
                sleep(self.pace().beats(1) / 5).await;
            }
            self.health.has_caught_up.store(true, Ordering::Relaxed);
        };
        let check = async {
            loop {
                if let Err(error) = self.check_standing().await {
                    return self.fail(error);
                }
                sleep(self.pace().beats(4)).await;
            }
        };
        tokio::join!(catch_up, check);
    }

    /// Hands over every leadership that another node can take.
    pub(crate) async fn leave(&self) {
        self.peers.announce_leaving();
        if self.catalog.state().topology.members.len() <= 1 {
            return;
        }
        let hand_over = async {
            // A leadership can still arrive from a peer that has not heard yet.
            let earliest_end = Instant::now() + self.pace().beats(LINGER_BEATS);
            while join_all(self.members().into_iter().map(|(group, _)| self.hand_over(group)))
                .await
                .contains(&true)
                || Instant::now() < earliest_end
            {
                sleep(self.pace().beats(1) / 10).await;
            }
        };
        let _ = timeout(self.pace().beats(HAND_OVER_BEATS), hand_over).await;
    }

    /// Says whether another attempt could do any good.
    pub(super) async fn hand_over(&self, group: GroupId) -> bool {
        let Ok(leadership) = self.leadership(group) else { return false };
        let seats = self.catalog.state().topology.seats(group);
        let heirs: Vec<_> = seats
            .iter()
            .map(|seat| seat.id)
            .filter(|it| leadership.voters().contains(it))
            .collect();
        let _ = leadership.hand_over(&heirs).await;
        heirs.iter().any(|heir| leadership.condition_of(*heir).is_some_and(|it| !it.is_unfit))
    }

    async fn has_caught_up(&self) -> Result<bool> {
        let topology = self.current_catalog().await?.topology.clone();
        let placements = topology.placements.iter();
        let own = placements
            .filter(|(_, it)| it.voters.iter().any(|seat| seat.node == self.membership.node));
        Ok(!join_all(own.map(|(group, _)| self.is_abreast(*group))).await.contains(&false))
    }

    async fn is_abreast(&self, group: GroupId) -> bool {
        let Some(member) = self.member(group) else { return false };
        let GroupId::Region(region) = group else { return member.is_voter() };
        match self.current_end(region).await {
            Ok(end) => {
                timeout(self.pace().beats(2), member.reach(end)).await.is_ok() && member.is_voter()
            }
            // Nothing can be caught up with, and waiting would keep the other regions from clients.
            Err(_) => true,
        }
    }

    /// Fails if the node should start again, which empties its folder.
    async fn check_standing(&self) -> Result<()> {
        let node = self.membership.node;
        let topology = self.catalog.state().topology.clone();
        let is_removed = topology.has_removed(node)
            || !self.catalog.is_in_touch()
                && (self.peers.call_round(Some(node)).await.iter())
                    .any(|(_, answer)| matches!(answer, Ok(Acquaintance::HasRemovedYou)));
        if is_removed {
            Identity::renew(self.store.folder())?;
            return Err(error!(
                Stale,
                "the cluster has gone on without this node; it will join anew when it is started again"
            ));
        }
        if topology.members.get(&node).is_some_and(|it| it.address != self.settings.address)
            && let Err(error) = self.announce_address(&topology.members[&node]).await
        {
            tracing::warn!(%error, "cannot announce the node's new address");
        }
        if let Some(damage) = self.store.folder().damage()
            && (CheckRebuild { node }).answer(self).await.is_ok()
        {
            self.leave().await;
            return Err(error!(
                Damaged,
                "the stored data is damaged: {damage}; the node will rebuild from its peers when it is started again"
            ));
        }
        Ok(())
    }
}
