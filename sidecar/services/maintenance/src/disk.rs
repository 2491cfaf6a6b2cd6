//! Reclaims a node's disk space. Each step can be interrupted and repeated.

use std::{collections::HashMap, sync::Arc};

use futures::future::join_all;
use itertools::Itertools;
use runnel_consensus::ReplicaId;
use runnel_error::{Result, blocking, log_failure};
use runnel_model::time;
use runnel_region::{RegionReplica, RegionState};
use runnel_storage::{DiskSpace, Liveness, Namespace, PayloadKey};
use tokio::{sync::watch, time::timeout};

use crate::{quiet::Quiet, service::Maintenance};

/// The pause between two rounds of cleanup.
const INTERVAL_HEARTBEATS: u32 = 4;

/// For some replicas, how many entries their leader had applied, and a state with at least those.
type StatesAhead = HashMap<Namespace, (u64, Arc<RegionState>)>;

impl Maintenance {
    /// Purges Raft logs, drops abandoned backups and reclaims dead payloads. Every node runs this
    /// until it stops.
    pub async fn reclaim_disk(self) {
        let mut written_bytes = self.store.written_bytes();
        let mut quiet = Quiet::new(self.env.now(), self.repacking.settle_time);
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
                    let total_bytes = *written_bytes.borrow();
                    if quiet.is_time_to_tidy(total_bytes, self.env.now()) {
                        let store = self.store.clone();
                        log_failure(
                            "tidy the store",
                            blocking(&self.env, move || Ok(store.tidy()?)).await,
                        );
                        quiet.note_tidied(*written_bytes.borrow());
                    }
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
        // A batch that is about to be repacked is not worth copying, unless space is short.
        let has_room = self.store.check_space().is_ok();
        let repacked_since = self.env.unix_nanos() - time::nanos(self.repacking.settle_time);
        let is_about_to_die = |state: &RegionState, key: &PayloadKey| {
            let repacking = state.repacking(key.partition);
            let is_moving =
                (repacked_since..=self.env.unix_nanos()).contains(&repacking.moved_nanos);
            has_room
                && is_moving
                && key.class.of_blocks().is_some()
                && !repacking.has_passed(key.into())
        };
        // A replica that is behind on repacking still needs the batches, so only a trim counts here.
        let is_dead_ahead = |namespace, key: &PayloadKey| {
            ahead
                .get(&namespace)
                .is_some_and(|(end, state)| key.entry < *end && !state.has_rows_of(key))
        };
        let liveness = |namespace: Namespace, key: &PayloadKey| match replicas.get(&namespace) {
            Some((log, _)) if !log.contains(&key.entry) && is_dead_ahead(namespace, key) => {
                Liveness::Dead
            }
            Some((log, _)) if key.entry >= log.start => Liveness::Pinned,
            Some((_, state)) if state.holds(key) && is_about_to_die(state, key) => Liveness::Pinned,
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
