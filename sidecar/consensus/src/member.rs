use std::{sync::Arc, time::Instant};

use futures::{FutureExt, future::BoxFuture};
use openraft::{Config, Instant as _, SnapshotPolicy, async_runtime::WatchReceiver};
use parking_lot::Mutex;
use runnel_storage::{Records, Space};
use uuid::Uuid;

use crate::{
    Error, Export, Host, Import, Pace, Raft, SeatId,
    error::{Result, unavailable},
    log_store::LogStore,
    machine::Driver,
    network::Network,
    pulse,
    purge::Milestones,
    snapshot::Contents,
    state_machine::{Shown, StateMachine},
};

/// The part of a [`crate::Replica`] that does not depend on its machine.
pub struct Member {
    pub(crate) seat: SeatId,
    pub(crate) raft: Raft,
    pub(crate) network: Network,
    pub(crate) log: LogStore,
    pub(crate) shown: Arc<Shown>,
    pub(crate) heard_from_leader: Mutex<Option<Instant>>,
    /// The snapshot that is arriving, under the id of its transfer.
    pub(crate) incoming: tokio::sync::Mutex<Option<(Uuid, Import)>>,
    pub(crate) milestones: Mutex<Milestones>,
}

impl Member {
    /// Boxed, so that openraft's generic code is compiled in this crate and not in each caller.
    pub(crate) fn open(
        host: Host,
        seat: SeatId,
        driver: Box<dyn Driver>,
    ) -> BoxFuture<'static, Result<Arc<Self>>> {
        async move {
            let (store, tail) = (&host.store, Arc::default());
            let log = LogStore::new(store.clone(), seat.shelf(), Arc::clone(&tail));
            let machine = StateMachine::open(store.clone(), seat, tail, driver)?;
            let shown = machine.shown.clone();
            // A transfer or an installation that a crash cut short has left records there.
            store.clear(seat.shelf(), Space::State(shown.side().other())).await?;

            let config = Arc::new(config(host.pace).validate().map_err(unavailable)?);
            let network = Network::new(host);
            let raft = Raft::new(seat, config, network.clone(), log.clone(), machine).await;
            let raft = raft.map_err(unavailable)?;
            let voters = raft.with_raft_state(|it| {
                it.membership_state.effective().voter_ids().collect::<Vec<_>>()
            });
            if voters.await.map_err(unavailable)? == [seat] {
                raft.trigger().elect(false).await.map_err(unavailable)?;
            }
            let member = Arc::new(Self {
                seat,
                raft,
                network,
                log,
                shown,
                heard_from_leader: Mutex::default(),
                incoming: tokio::sync::Mutex::default(),
                milestones: Mutex::default(),
            });
            tokio::spawn(pulse::run(Arc::downgrade(&member), member.host().pace));
            Ok(member)
        }
        .boxed()
    }

    pub fn seat(&self) -> SeatId {
        self.seat
    }

    /// The machine's records. They may be ahead of its state, never behind it. On a follower, a
    /// snapshot may replace them while they are read.
    pub fn records(&self) -> Records {
        self.host().store.records(self.seat.shelf(), Space::State(self.shown.side()))
    }

    /// The number of entries that the state is known to hold.
    pub fn applied_end(&self) -> u64 {
        *self.shown.applied_end.borrow()
    }

    /// Ends once the state holds so many entries.
    pub async fn reach(&self, applied_end: u64) {
        // This fails only if the sender has gone, and `self` has it.
        let _ = self.shown.applied_end.subscribe().wait_for(|end| *end >= applied_end).await;
    }

    pub async fn export(&self) -> Result<Export> {
        match self.raft.get_snapshot().await.map_err(unavailable)?.map(|it| it.snapshot) {
            Some(Contents::Outgoing(export)) => Ok(export),
            _ => Err(unavailable("the replica is empty")),
        }
    }

    /// The leader as this replica last knew it.
    pub fn leader(&self) -> Option<SeatId> {
        self.raft.server_metrics().borrow_watched().current_leader
    }

    /// It rises with each election.
    pub fn term(&self) -> u64 {
        self.raft.metrics().borrow_watched().current_term
    }

    /// Ends once [`Self::leader`] is one that `is_awaited`, or the replica has stopped.
    pub async fn await_leader(&self, is_awaited: impl Fn(Option<SeatId>) -> bool + Sync) {
        let _ = self.raft.server_metrics().wait_until(|it| is_awaited(it.current_leader)).await;
    }

    pub fn is_voter(&self) -> bool {
        let metrics = self.raft.server_metrics();
        metrics.borrow_watched().committed_membership_config.voter_ids().any(|it| it == self.seat)
    }

    /// Whether it has lately heard from a leader or, as the leader, from a majority.
    pub fn is_in_touch(&self) -> bool {
        let is_recent = |at: Instant| at.elapsed() < self.host().pace.silence();
        self.has_majority() || self.heard_from_leader.lock().is_some_and(is_recent)
    }

    /// Whether it leads, and has lately heard from a majority.
    pub fn has_majority(&self) -> bool {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let is_recent =
            metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < self.host().pace.silence());
        metrics.state.is_leader()
            && (is_recent || metrics.membership_config.voter_ids().eq([self.seat]))
    }

    pub fn is_running(&self) -> bool {
        self.raft.metrics().borrow_watched().running_state.is_ok()
    }

    /// Ends when the replica stops, as it does if the disk fails, with the reason.
    pub async fn stopped(&self) -> Error {
        let _ = self.raft.server_metrics().wait_until(|_| false).await;
        let state = self.raft.metrics().borrow_watched().running_state.clone();
        state.map_or_else(unavailable, |()| unavailable("the replica has stopped"))
    }

    pub async fn shut_down(&self) -> Result<()> {
        self.raft.shutdown().await.map_err(unavailable)?;
        // Waits for a page that is being stored.
        *self.incoming.lock().await = None;
        Ok(())
    }

    pub(crate) fn host(&self) -> &Host {
        &self.network.host
    }
}

fn config(pace: Pace) -> Config {
    let beat = pace.beat.as_millis() as u64;
    Config {
        heartbeat_interval: beat,
        // `pulse` sends them.
        enable_heartbeat: false,
        // A follower first waits out the leader's lease, which is the longest of these, so it
        // stands for election between 4.2 and 4.8 beats after the last that it heard.
        election_timeout_min: beat * 9 / 5,
        election_timeout_max: beat * 12 / 5,
        // A node that comes back from a partition must not unseat a working leader.
        enable_pre_vote: Some(true),
        // The commit index is not stored, so a restarted leader must learn it from an election.
        enable_leader_restore: Some(false),
        // Otherwise one volume that was rolled back would make its leader panic.
        allow_log_reversion: Some(true),
        backoff: format!("{}ms ...{beat}ms", beat.div_ceil(10)),
        // `Member::purge_log` decides.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // openraft allocates these up front, for every group.
        api_channel_size: Some(1_024),
        notification_channel_size: Some(1_024),
        ..Config::default()
    }
}
