//! How much of the log is kept. The state needs none of it: it is for followers, which would
//! otherwise need a snapshot after every restart.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use openraft::{LogIdOptionExt, async_runtime::WatchReceiver};

use crate::{
    Member,
    error::{Result, unavailable},
};

/// An entry is not kept once the node has written so much after it, or a busy stream would take far
/// more disk than its retention allows.
const KEPT_BYTES: u64 = 256 << 20;

struct Milestone {
    at: Instant,
    written_bytes: u64,
    applied_end: u64,
}

/// How many entries had been applied at earlier times, oldest first.
#[derive(Default)]
pub(crate) struct Milestones(VecDeque<Milestone>);

impl Milestones {
    /// Adds the present one, and gives the latest of those that are old, in time or in bytes.
    fn pass(&mut self, applied_end: u64, written_bytes: u64, age: Duration) -> u64 {
        let is_old = |it: &&Milestone| {
            it.at.elapsed() >= age || written_bytes - it.written_bytes >= KEPT_BYTES
        };
        self.0.push_back(Milestone { at: Instant::now(), written_bytes, applied_end });
        while self.0.get(1).filter(is_old).is_some() {
            self.0.pop_front();
        }
        self.0.front().filter(is_old).map_or(0, |it| it.applied_end)
    }
}

impl Member {
    /// The index of the first entry that the log still holds, and whose payloads it needs.
    pub fn first_entry(&self) -> Result<u64> {
        Ok(self.log.purged()?.next_index())
    }

    /// Starts to purge what no follower is likely to need. Call it every few beats.
    pub async fn purge_log(&self) -> Result<()> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let is_alone = metrics.membership_config.nodes().count() == 1;
        // A full disk gets its room back only once the entries that filled it have gone.
        let is_hurried = is_alone || self.host().condition().is_full;
        let age = if is_hurried { Duration::ZERO } else { self.host().pace.log_kept };
        let written_bytes = *self.host().store.written_bytes().borrow();
        let old_end =
            self.milestones.lock().pass(metrics.snapshot.next_index(), written_bytes, age);

        // A follower that is catching up would be sent back to a snapshot, again and again.
        let followers = metrics.replication.iter().flatten();
        let catching_up = followers
            .filter(|(seat, _)| self.network.condition_of(**seat).is_some_and(|it| !it.is_full));
        let end = catching_up.map(|(_, matched)| matched.next_index()).fold(old_end, u64::min);

        if metrics.snapshot < metrics.last_applied {
            self.raft.trigger().snapshot().await.map_err(unavailable)?;
        }
        if end > metrics.purged.next_index() {
            self.raft.trigger().purge_log(end - 1).await.map_err(unavailable)?;
        }
        Ok(())
    }
}
