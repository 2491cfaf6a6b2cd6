//! The snapshots that a node holds for backups that are under way.

use std::collections::HashMap;

use parking_lot::Mutex;
use runnel_catalog::GroupId;
use runnel_consensus::{Export, Leadership, Timing};
use runnel_env::Instant;
use tokio::sync::OwnedRwLockWriteGuard;
use uuid::Uuid;

/// How long a backup that has died can keep a region's pipelines paused.
pub(crate) const PAUSE_TIMEOUT_HEARTBEATS: u32 = 30;

/// How long a backup that has died can keep a snapshot, and so keep its rows from being
/// reclaimed.
pub(crate) const IDLE_TIMEOUT_HEARTBEATS: u32 = 600;

/// The snapshots on this node, by the backup's id and the group.
#[derive(Default)]
pub(crate) struct HeldSnapshots(Mutex<HashMap<(Uuid, GroupId), HeldSnapshot>>);

/// One group's part in one backup.
pub(crate) struct HeldSnapshot {
    /// The term in which the backup began here.
    pub(crate) leadership: Leadership,
    /// Keeps the region's pipelines paused.
    pub(crate) pipeline_pause: Option<OwnedRwLockWriteGuard<()>>,
    /// The snapshot, once it has been taken.
    pub(crate) export: Option<Export>,
    pub(crate) pages_read: u64,
    pub(crate) last_used: Instant,
}

impl HeldSnapshots {
    pub(crate) fn remove(&self, backup: Uuid, group: GroupId) -> Option<HeldSnapshot> {
        self.0.lock().remove(&(backup, group))
    }

    pub(crate) fn insert(&self, backup: Uuid, group: GroupId, snapshot: HeldSnapshot) {
        self.0.lock().insert((backup, group), snapshot);
    }

    /// Drops the snapshots whose backup has sent no step for too long.
    pub(crate) fn drop_abandoned(&self, timing: Timing, now: Instant) {
        let limit = |held: &HeldSnapshot| {
            timing.heartbeats(if held.pipeline_pause.is_some() {
                PAUSE_TIMEOUT_HEARTBEATS
            } else {
                IDLE_TIMEOUT_HEARTBEATS
            })
        };
        self.0.lock().retain(|_, held| now - held.last_used < limit(held));
    }
}
