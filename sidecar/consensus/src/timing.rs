use std::time::Duration;

const PEER_TIMEOUT_HEARTBEATS: u32 = 6;

/// The intervals and timeouts of a cluster.
///
/// Clocks decide only when to give up on a peer, and never what is true: there are no lease reads,
/// and a read is confirmed with a majority.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// The interval between heartbeats. Every timeout between nodes is a multiple of it.
    pub heartbeat: Duration,
    /// How long applied entries stay in the log, for a follower that is offline.
    pub log_retention: Duration,
}

impl Default for Timing {
    /// Heartbeats are most of an idle node's work, so they are as slow as a failover within three
    /// seconds allows. A follower stands for election after 2.1 to 2.4 s without one.
    fn default() -> Self {
        Self { heartbeat: Duration::from_millis(500), log_retention: Duration::from_mins(1) }
    }
}

impl Timing {
    /// The length of `count` heartbeat intervals.
    pub fn heartbeats(self, count: u32) -> Duration {
        self.heartbeat * count
    }

    /// A replica that has heard from no majority for this long sends its clients elsewhere. That is
    /// just before the others elect a new leader.
    pub(crate) fn cut_off_after(self) -> Duration {
        self.heartbeats(7) / 2
    }

    /// A peer that has not been heard from for this long counts as unreachable.
    pub fn peer_timeout(self) -> Duration {
        self.heartbeats(PEER_TIMEOUT_HEARTBEATS)
    }
}
