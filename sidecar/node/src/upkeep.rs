//! Giving a node's disk space back. All of it can be cut short and done again.

use std::collections::HashMap;

use runnel_consensus::SeatId;
use runnel_storage::{Fate, PayloadKey, Shelf};
use tokio::{sync::watch, time::timeout};

use crate::{
    Node,
    error::{Result, blocking, log_failure},
};

const INTERVAL_BEATS: u32 = 4;

impl Node {
    pub(crate) async fn run_upkeep(self) {
        let mut written_bytes = self.store.written_bytes();
        self.pause_upkeep(&mut written_bytes).await;
        loop {
            self.cuts.drop_abandoned(self.pace());
            for (_, member) in self.members() {
                log_failure("purge a Raft log", member.purge_log().await.map_err(Into::into));
            }
            let node = self.clone();
            match blocking(move || node.reclaim_payloads()).await {
                // More may be waiting.
                Ok(generations @ 1..) => tracing::debug!(generations, "gave back disk space"),
                outcome => {
                    log_failure("give disk space back", outcome.map(drop));
                    self.pause_upkeep(&mut written_bytes).await;
                }
            }
        }
    }

    /// Heavy writing cuts it short, so that what waits to be removed is bounded in bytes.
    pub(crate) async fn pause_upkeep(&self, written_bytes: &mut watch::Receiver<u64>) {
        let interval = self.pace().beats(INTERVAL_BEATS);
        if let Ok(Err(_store_stopped)) = timeout(interval, written_bytes.changed()).await {
            tokio::time::sleep(interval).await;
        }
    }

    /// A payload lives while its entry is in the Raft log, or its batch in a partition.
    fn reclaim_payloads(&self) -> Result<usize> {
        let (topology, mut replicas) = (self.catalog.state().topology.clone(), HashMap::new());
        for replica in self.regions.iter().filter_map(|region| region.replica()) {
            // In this order, the state has applied every entry that has been purged.
            replicas.insert(replica.seat().shelf(), (replica.first_entry()?, replica.state()));
        }
        let fate = |shelf: Shelf, key: &PayloadKey| match replicas.get(&shelf) {
            Some((first_entry, _)) if key.entry >= *first_entry => Fate::Pinned,
            Some((_, state)) if state.holds(key) => Fate::Settled,
            None if !topology.is_foreign(SeatId(shelf.0), self.membership.node) => Fate::Pinned,
            _ => Fate::Dead,
        };
        Ok(self.store.reclaim(fate)?)
    }
}
