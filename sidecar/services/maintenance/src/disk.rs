//! Reclaims a node's disk space. Each step can be interrupted and repeated.

use std::{collections::HashMap, sync::Arc};

use futures::future::join_all;
use itertools::Itertools;
use runnel_consensus::ReplicaId;
use runnel_error::{Result, blocking, log_failure};
use runnel_region::{RegionReplica, RegionState};
use runnel_storage::{DiskSpace, Liveness, Namespace, PayloadKey};
use tokio::{sync::watch, time::timeout};

use crate::service::Maintenance;

/// The pause between two rounds of cleanup.
const INTERVAL_HEARTBEATS: u32 = 4;

/// For some replicas, how many entries their leader had applied, and a state with at least those.
type StatesAhead = HashMap<Namespace, (u64, Arc<RegionState>)>;

impl Maintenance {
    /// Purges Raft logs, drops abandoned backups and reclaims dead payloads. Every node runs this
    /// until it stops.
    pub async fn reclaim_disk(self) {
        let mut written_bytes = self.store.written_bytes();
        self.pause_cleanup(&mut written_bytes).await;
        loop {
            self.snapshots.drop_abandoned(self.timing, self.env.now());
            for (_, member) in self.replicas.members() {
                log_failure("purge a Raft log", member.purge_log().await.map_err(Into::into));
            }
            log_failure(
                "bound what paused pipelines hold",
                self.partitions.bound_paused_definitions().await,
            );
            let ahead = self.states_ahead().await;
            let service = self.clone();
            match blocking(&self.env, move || service.reclaim_payloads(&ahead)).await {
                // More segments may be ready, so the next round starts at once.
                Ok(segments @ 1..) => tracing::debug!(segments, "gave back disk space"),
                outcome => {
                    log_failure("give disk space back", outcome.map(drop));
                    self.pause_cleanup(&mut written_bytes).await;
                }
            }
        }
    }

    /// Waits for the next round. Heavy writing ends the wait early, which bounds the bytes that are
    /// waiting to be removed.
    pub(crate) async fn pause_cleanup(&self, written_bytes: &mut watch::Receiver<u64>) {
        let interval = self.timing.heartbeats(INTERVAL_HEARTBEATS);
        if let Ok(Err(_store_stopped)) = timeout(interval, written_bytes.changed()).await {
            tokio::time::sleep(interval).await;
        }
    }

    /// If the disk is full, the state of each region on its leader. A full follower takes no more
    /// entries, so it would never get to those that let it free space.
    async fn states_ahead(&self) -> StatesAhead {
        if !self.store.space().is_ok_and(DiskSpace::is_full) {
            return StatesAhead::new();
        }
        let followed = self
            .replicas
            .regions()
            .filter(|replica| replica.leadership().is_err() && replica.divergence().is_none());
        let read = async |replica: RegionReplica| {
            let end = self.regions.current_end(replica.index).await.ok()?;
            Some((
                replica.id().namespace(),
                (end, self.regions.current_state(replica.index).await.ok()?),
            ))
        };
        join_all(followed.map(read).collect_vec()).await.into_iter().flatten().collect()
    }

    /// Frees the payloads that are neither in a Raft log nor in a partition, and returns the number
    /// of segments that were freed. Blocks.
    fn reclaim_payloads(&self, ahead: &StatesAhead) -> Result<usize> {
        let topology = self.catalog.local().topology.clone();
        let mut replicas = HashMap::new();
        for replica in self.replicas.regions() {
            // The log's start is read before the state, so the state has applied every purged
            // entry.
            replicas.insert(
                replica.id().namespace(),
                (replica.first_entry()?..replica.log_end(), replica.state()),
            );
        }
        let is_dead_ahead = |namespace, key: &PayloadKey| {
            ahead.get(&namespace).is_some_and(|(end, state)| key.entry < *end && !state.holds(key))
        };
        let liveness = |namespace: Namespace, key: &PayloadKey| match replicas.get(&namespace) {
            Some((log, _)) if !log.contains(&key.entry) && is_dead_ahead(namespace, key) => {
                Liveness::Dead
            }
            Some((log, _)) if key.entry >= log.start => Liveness::Pinned,
            Some((_, state)) if state.holds(key) => Liveness::Live,
            // The replica is not open, but the catalog has not taken it from this node either.
            None if !topology.is_removed_from(ReplicaId(namespace.0), self.router.local_node()) => {
                Liveness::Pinned
            }
            _ => Liveness::Dead,
        };
        Ok(self.store.reclaim(liveness)?)
    }
}
