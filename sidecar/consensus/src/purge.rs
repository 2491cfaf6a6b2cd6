//! Purges the Raft log.
//!
//! The state is in the store, and needs no applied entry. Those are kept only for followers, which
//! would otherwise need a snapshot after every restart. But a payload can be neither moved nor
//! deleted while its entry is in the log, so the log keeps only `Timing::log_retention` or 256 MiB
//! of the node's writes, whichever is less. There are two exceptions:
//!
//! - A replica that is alone in its group, or whose disk is full, does not wait for entries to age.
//! - A follower that answers, and has space, holds the log until it has caught up.

use std::time::Duration;

use openraft::{LogIdOptionExt, async_runtime::WatchReceiver};

use tokio::time::timeout;

use crate::{
    error::{Result, unavailable},
    member::Member,
    retention::Checkpoint,
};

/// The group takes no command during a purge, so a long one is made in short steps.
const ENTRIES_PER_STEP: u64 = 64;
/// After this long, the rest is one step, so that purging keeps up with any rate of writes.
const STEPPING_TIME: Duration = Duration::from_millis(200);

impl Member {
    /// The index of the first entry that has not been purged. The payloads of that entry and of all
    /// later ones are pinned. Blocks.
    pub fn first_entry(&self) -> Result<u64> {
        Ok(self.log.last_purged()?.next_index())
    }

    /// Purges the entries that no follower is likely to need. Call it every few
    /// heartbeats, because entries are dated by these calls.
    #[tracing::instrument(level = "debug", skip_all, fields(replica = %self.id()))]
    pub async fn purge_log(&self) -> Result<()> {
        let host = self.host();
        let metrics = self.raft.metrics().borrow_watched().clone();
        let is_alone = metrics.membership_config.nodes().count() == 1;
        // A full disk gets its space back only once the entries that filled it are purged.
        let keeps_nothing = is_alone || host.health().space.is_full();
        let max_age = if keeps_nothing { Duration::ZERO } else { host.timing.log_retention };
        let now = Checkpoint {
            at: host.env().now(),
            written_bytes: *host.store.written_bytes().borrow(),
            // openraft purges only what its last snapshot covers.
            applied_end: metrics.snapshot.next_index(),
        };
        let old_end = self.retention.lock().advance(now, max_age);

        // Purging past a follower that is catching up would send it one snapshot after another.
        let followers = metrics.replication.iter().flatten();
        let catching_up = followers.filter(|(follower, _)| {
            self.network.health_of(**follower).is_some_and(|health| !health.space.is_full())
        });
        let end = catching_up.map(|(_, matched)| matched.next_index()).fold(old_end, u64::min);

        if metrics.snapshot < metrics.last_applied {
            self.raft.trigger().snapshot().await.map_err(unavailable)?;
        }
        let started = host.env().now();
        for step_start in (metrics.purged.next_index()..end).step_by(ENTRIES_PER_STEP as usize) {
            let step_end = end.min(step_start + ENTRIES_PER_STEP);
            self.raft.trigger().purge_log(step_end - 1).await.map_err(unavailable)?;
            let mut metrics = self.raft.metrics();
            let purged = metrics.wait_until(|metrics| metrics.purged.next_index() >= step_end);
            let time_left = STEPPING_TIME.saturating_sub(host.env().elapsed(started));
            if step_end < end && timeout(time_left, purged).await.is_err() {
                return self.raft.trigger().purge_log(end - 1).await.map_err(unavailable);
            }
        }
        Ok(())
    }
}
