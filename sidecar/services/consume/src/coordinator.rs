//! Becoming the coordinator, and its periodic removal of members whose session has timed out.

use std::{collections::BTreeSet, sync::Arc};

use runnel_catalog::{Draft, GroupId};
use runnel_consensus::Leadership;
use runnel_env::Instant;
use runnel_error::{Result, log_failure};
use runnel_model::Label;

use crate::{service::ConsumerGroups, state::CoordinatorState};

const EXPIRY_INTERVAL_HEARTBEATS: u32 = 4;

/// This node in its role as the coordinator, for one term as the catalog's leader.
pub(crate) struct Coordinator {
    pub(crate) service: ConsumerGroups,
    pub(crate) leadership: Leadership,
    pub(crate) state: Arc<CoordinatorState>,
}

impl ConsumerGroups {
    /// Fails unless a majority confirms that this node leads the catalog.
    pub(crate) async fn coordinator(&self) -> Result<Coordinator> {
        let leadership = self.replicas.confirmed_leadership(GroupId::Catalog).await?;
        let mut latest = self.latest_state.lock();
        // Checked under the lock, so that a request from an ended term cannot replace a newer state.
        leadership.check()?;
        if latest.term != leadership.term() {
            let catalog = self.catalog.local();
            *latest = Arc::new(CoordinatorState::new(leadership.term(), &catalog, self.env.now()));
        }
        Ok(Coordinator { service: self.clone(), leadership, state: latest.clone() })
    }

    /// Removes members that have timed out, and the leases of dropped subscriptions. Never returns.
    pub async fn expire_members(self) {
        loop {
            tokio::time::sleep(self.timing.heartbeats(EXPIRY_INTERVAL_HEARTBEATS)).await;
            self.expire_members_once().await;
        }
    }

    pub(crate) async fn expire_members_once(&self) {
        self.prune_state();
        let catalog = self.catalog.local();
        if catalog.group_members.count() + catalog.kafka_subscriptions.count() > 0 {
            let recorded = async {
                let coordinator = self.coordinator().await?;
                coordinator.save_all_failures().await;
                coordinator.record_all_members().await
            };
            log_failure("record the members of consumer groups", recorded.await);
        }
    }

    /// Runs on every node, so that a former coordinator frees its memory too.
    fn prune_state(&self) {
        let state = self.latest_state.lock().clone();
        state.members.lock().remove_timed_out(self.env.now());
        state.kafka_groups.lock().tick(self.env.now());
        state.forget_unused_wakers();
        // The catalog is read under the lock. An earlier copy could lack a new subscription that
        // has leases already.
        let mut subscriptions = state.subscriptions.lock();
        let catalog = self.catalog.local();
        subscriptions.retain(|id, _| catalog.subscriptions.get(*id).is_some());
    }
}

impl Coordinator {
    pub(crate) fn now(&self) -> Instant {
        self.service.env.now()
    }

    /// Stores the live members of these groups in the catalog, for the next coordinator to await.
    pub(crate) async fn record_members(&self, groups: &[Label]) -> Result<()> {
        let record = |draft: &mut Draft| {
            self.leadership.check()?;
            for group in groups {
                let registrations = self.state.members.lock().registrations(group, self.now());
                draft.put_group_members(group, registrations);
            }
            Ok(())
        };
        self.service.catalog.transact(record).await
    }

    async fn record_all_members(&self) -> Result<()> {
        let catalog = self.service.catalog.local();
        let mut groups: BTreeSet<Label> =
            catalog.group_members.iter().map(|record| record.group.clone()).collect();
        groups.extend(self.state.members.lock().groups().cloned());
        self.record_members(&Vec::from_iter(groups)).await
    }
}
