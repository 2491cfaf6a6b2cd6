//! One wake-up in each beat for all of a node's replicas.
//!
//! Left alone, openraft wakes each replica five times a beat, each at its own moment, which is most
//! of what an idle node costs. It needs that only to time an election.

use std::sync::{LazyLock, Weak};

use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::{Member, Pace};

/// With the beat that may pass before this is noticed, it is still short of an election timeout.
const DOUBT_BEATS: u32 = 2;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(crate) async fn run(member: Weak<Member>, pace: Pace) {
    let mut beats = interval_at(*EPOCH, pace.beat);
    beats.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        beats.tick().await;
        let Some(member) = member.upgrade().filter(|it| it.is_running()) else { return };
        let (is_leader, is_alone) = {
            let metrics = member.raft.server_metrics();
            let metrics = metrics.borrow_watched();
            (metrics.state.is_leader(), metrics.membership_config.nodes().count() == 1)
        };
        let is_led = member
            .heard_from_leader
            .lock()
            .is_some_and(|at| at.elapsed() < pace.beats(DOUBT_BEATS));
        member.raft.runtime_config().tick(!is_leader && !is_led);
        if is_leader && !is_alone && member.raft.trigger().heartbeat().await.is_err() {
            return;
        }
    }
}
