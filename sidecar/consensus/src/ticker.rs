//! Wakes all of a node's replicas together, once in each heartbeat interval.
//!
//! By default openraft wakes each replica five times an interval, each at a different moment, and
//! those wake-ups are most of what an idle node costs. It needs them only to time an election. So
//! the ticker sends a leader's heartbeats itself, and turns openraft's timer on only for a replica
//! that has stopped hearing from its leader.

use std::{
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use openraft::{Instant as _, async_runtime::WatchReceiver};
use runnel_env::{Env, Instant};
use tokio::time::{Interval, MissedTickBehavior, interval_at, timeout};

use crate::{member::Member, message::Request};

/// openraft's timer is turned on after this long without a message from the leader. The ticker may
/// notice one interval late, and the sum must stay below the election timeout.
const LEADER_SILENCE_HEARTBEATS: u32 = 2;

/// Starts the ticker of a replica. It ends when the replica stops or is dropped.
pub(crate) fn spawn(member: &Arc<Member>) {
    let host = member.host();
    let start = last_boundary(host.env(), host.timing.heartbeat);
    let mut ticks = interval_at(start, host.timing.heartbeat);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    tokio::spawn(run(Arc::downgrade(member), ticks, host.env().now()));
}

/// The last moment at which the wall clock was a multiple of `period`. Tickers that start from it
/// tick together without sharing any state. If the wall clock jumps, replicas that are opened
/// afterwards tick at another moment, which costs only the extra wake-ups.
fn last_boundary(env: &Env, period: Duration) -> Instant {
    let now = env.now();
    let since_boundary_nanos = u128::from(env.unix_nanos().unsigned_abs()) % period.as_nanos();
    now.checked_sub(Duration::from_nanos(since_boundary_nanos as u64)).unwrap_or(now)
}

async fn run(member: Weak<Member>, mut ticks: Interval, started: Instant) {
    loop {
        ticks.tick().await;
        let Some(member) = member.upgrade().filter(|member| member.is_running()) else { return };
        let server = member.raft.server_metrics();
        let is_leader = server.borrow_watched().state.is_leader();
        let is_alone = server.borrow_watched().membership_config.nodes().count() == 1;
        let max_silence = member.host().timing.heartbeats(LEADER_SILENCE_HEARTBEATS);
        let may_stand = !is_leader && member.divergence().is_none();
        member.raft.runtime_config().tick(may_stand && !member.has_heard_from_leader(max_silence));
        let is_cut_off =
            if is_leader { has_lost_followers(&member) } else { has_lost_peers(&member, started) };
        member.cut_off.send_if_modified(|was| mem::replace(was, is_cut_off) != is_cut_off);
        if is_leader && !is_alone && member.raft.trigger().heartbeat().await.is_err() {
            return;
        }
    }
}

fn has_lost_followers(leader: &Member) -> bool {
    let metrics = leader.raft.metrics();
    let metrics = metrics.borrow_watched();
    let limit = leader.host().timing.cut_off_after();
    metrics.membership_config.voter_ids().ne([leader.id()])
        && metrics.last_quorum_acked.is_some_and(|acked| acked.elapsed() > limit)
}

/// Followers do not talk to each other. So one whose leader is silent probes the other voters, to
/// learn which of the two has gone.
fn has_lost_peers(follower: &Member, started: Instant) -> bool {
    let host = follower.host();
    let limit = host.timing.cut_off_after();
    let silence = host.env().elapsed(follower.heard_from_leader_at.lock().unwrap_or(started));
    if silence < limit / 2 {
        return false;
    }
    let members = follower.raft.server_metrics().borrow_watched().membership_config.clone();
    let mut answering = 0;
    for voter in members.voter_ids() {
        answering +=
            usize::from(voter == follower.id() || follower.network.has_replied(voter, limit));
        if let Some(node) = members.get_node(&voter).filter(|_| voter != follower.id()) {
            let network = follower.network.clone();
            let address = node.addr.clone();
            tokio::spawn(timeout(limit, async move {
                network.call(voter, &address, Request::Probe).await
            }));
        }
    }
    silence > limit && answering * 2 <= members.voter_ids().count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn tickers_that_start_at_different_times_tick_together() {
        let env = Env::seeded(1);
        let period = Duration::from_millis(500);
        tokio::time::advance(Duration::from_millis(120)).await;
        let first = last_boundary(&env, period);
        tokio::time::advance(Duration::from_millis(1_234)).await;
        assert_eq!(last_boundary(&env, period), first + period * 2);
    }
}
