//! Keeps this node's replicas to those that the catalog gives it.

use std::sync::Arc;

use runnel_consensus::{Member, SeatId};
use runnel_storage::Space;

use crate::{Node, catalog::GroupId, error::Result, region::RegionReplica};

impl Node {
    pub(crate) fn member(&self, group: GroupId) -> Option<Arc<Member>> {
        match group {
            GroupId::Catalog => Some((*self.catalog).clone()),
            GroupId::Region(region) => self.regions.get(region)?.replica().map(|it| it.member()),
        }
    }

    pub(crate) fn members(&self) -> Vec<(GroupId, Arc<Member>)> {
        let groups = (0..self.regions.len()).map(GroupId::Region).chain([GroupId::Catalog]);
        groups.filter_map(|group| Some((group, self.member(group)?))).collect()
    }

    pub(crate) async fn keep_seats(self) {
        let mut catalogs = self.catalog.watch();
        loop {
            let topology = catalogs.borrow_and_update().topology.clone();
            let follow = async {
                self.take_seats().await?;
                self.clear_foreign_shelves().await
            };
            if let Err(error) = follow.await {
                return self.fail(error);
            }
            if catalogs.wait_for(|it| !Arc::ptr_eq(&it.topology, &topology)).await.is_err() {
                return;
            }
        }
    }

    pub(crate) async fn take_seats(&self) -> Result<()> {
        let topology = self.catalog.state().topology.clone();
        self.peers.learn_addresses(&topology);
        for (index, region) in self.regions.iter().enumerate() {
            let group = GroupId::Region(index);
            let wanted =
                topology.placements.get(&group).and_then(|it| it.seat_on(self.membership.node));
            if region.replica().map(|it| it.seat()) == wanted {
                continue;
            }
            if let Some(old) = region.set_replica(None) {
                tracing::info!(%group, seat = %old.seat(), "giving up a replica");
                old.shut_down().await?;
            }
            if let Some(seat) = wanted {
                let replica = RegionReplica::open(&self.host(), index, seat).await?;
                region.set_replica(Some(replica.clone()));
                self.spawn(self.clone().serve_seat(group, replica.member()));
            }
        }
        Ok(())
    }

    /// Also those that a crash left half cleared. Their payloads go with the next reclaiming.
    async fn clear_foreign_shelves(&self) -> Result<()> {
        let topology = self.catalog.state().topology.clone();
        for shelf in self.store.shelves()? {
            let seat = SeatId(shelf.0);
            let is_open = self.members().iter().any(|(_, member)| member.seat() == seat);
            if !is_open && topology.is_foreign(seat, self.membership.node) {
                for space in Space::ALL {
                    self.store.clear(shelf, space).await?;
                }
            }
        }
        Ok(())
    }
}
