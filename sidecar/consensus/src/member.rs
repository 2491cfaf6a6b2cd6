use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use openraft::{Config, Instant as _, Raft, SnapshotPolicy, async_runtime::WatchReceiver};
use parking_lot::Mutex;
use runnel_env::Instant;
use runnel_storage::{Records, Space};
use tokio::sync::watch;

use crate::{
    applier::{Applier, ApplyProgress},
    erased::SharedMachine,
    error::{Error, Result, unavailable},
    host::Host,
    invariants::Invariants,
    log_reader::LogReader,
    log_store::LogStore,
    network::Network,
    replica_id::ReplicaId,
    retention::LogRetention,
    snapshot::{Export, IncomingSnapshot, Snapshot, SnapshotData},
    timing::Timing,
    types::Types,
};

/// A running member of a Raft group: the part of a `Replica` that does not depend on the type of
/// its state machine.
pub struct Member {
    id: ReplicaId,
    pub(crate) raft: Raft<Types, Applier>,
    pub(crate) network: Network,
    pub(crate) log: LogReader,
    pub(crate) progress: Arc<ApplyProgress>,
    pub(crate) heard_from_leader_at: Mutex<Option<Instant>>,
    pub(crate) incoming_snapshot: tokio::sync::Mutex<Option<IncomingSnapshot>>,
    pub(crate) retention: Mutex<LogRetention>,
    /// See [`Self::divergence`].
    pub(crate) divergence: Mutex<Option<u64>>,
    /// See [`Self::cut_off`].
    pub(crate) cut_off: watch::Sender<bool>,
}

impl Member {
    /// The future is boxed, so that openraft's generic code is compiled in this crate and not in
    /// each caller.
    pub(crate) fn open(
        host: Host,
        id: ReplicaId,
        machine: SharedMachine,
    ) -> BoxFuture<'static, Result<Arc<Self>>> {
        async move {
            let store = &host.store;
            let tail = Arc::default();
            let invariants = Invariants::new(id);
            let log_store = LogStore::new(store.clone(), id, Arc::clone(&tail), invariants.clone());
            let log = log_store.reader.clone();
            let applier = Applier::open(store.clone(), id, tail, invariants, machine).await?;
            let progress = applier.progress.clone();
            // A crash while a snapshot was received or installed leaves records on the spare side.
            store.clear(id.namespace(), Space::State(progress.active_side().other())).await?;

            let config = Arc::new(config(host.timing).validate().map_err(unavailable)?);
            let network = Network::new(host, id);
            let raft = Raft::new(id, config, network.clone(), log_store, applier).await;
            let raft = raft.map_err(unavailable)?;
            let voters = raft.with_raft_state(|state| {
                state.membership_state.effective().voter_ids().collect::<Vec<_>>()
            });
            // The only voter of a group need not wait for an election timeout.
            if voters.await.map_err(unavailable)? == [id] {
                raft.trigger().elect(false).await.map_err(unavailable)?;
            }
            Ok(Arc::new(Self {
                id,
                raft,
                network,
                log,
                progress,
                heard_from_leader_at: Mutex::default(),
                incoming_snapshot: tokio::sync::Mutex::default(),
                retention: Mutex::default(),
                divergence: Mutex::default(),
                cut_off: watch::Sender::default(),
            }))
        }
        .boxed()
    }

    /// The id of this replica.
    pub fn id(&self) -> ReplicaId {
        self.id
    }

    /// The state machine's records. They may be ahead of the published state, but never behind it.
    /// On a follower, a snapshot may replace them while they are being read.
    pub fn records(&self) -> Records {
        self.host().store.records(self.id.namespace(), Space::State(self.progress.active_side()))
    }

    /// The number of entries that have been applied. The published state has at least these.
    pub fn applied_end(&self) -> u64 {
        *self.progress.applied_end.borrow()
    }

    /// Waits until [`Self::applied_end`] is at least `applied_end`.
    pub async fn wait_applied(&self, applied_end: u64) {
        // This fails only if the sender is dropped, and `self` owns the sender.
        let _ = self.progress.applied_end.subscribe().wait_for(|end| *end >= applied_end).await;
    }

    /// Takes a snapshot of the state. Fails if the replica has applied nothing.
    pub async fn export(&self) -> Result<Export> {
        match self.raft.get_snapshot().await.map_err(unavailable)? {
            Some(Snapshot { snapshot: SnapshotData::Outgoing(export), .. }) => Ok(export),
            _ => Err(unavailable("the replica is empty")),
        }
    }

    /// The group's leader, as far as this replica knows.
    pub fn leader(&self) -> Option<ReplicaId> {
        self.raft.server_metrics().borrow_watched().current_leader
    }

    /// How many elections the group has had, as far as this replica knows.
    pub fn elections(&self) -> u64 {
        self.raft.metrics().borrow_watched().current_term.elections()
    }

    /// Waits until [`Self::leader`] satisfies `is_awaited`, or the replica stops.
    pub async fn wait_leader(&self, is_awaited: impl Fn(Option<ReplicaId>) -> bool + Sync) {
        let mut metrics = self.raft.server_metrics();
        let _ = metrics.wait_until(|metrics| is_awaited(metrics.current_leader)).await;
    }

    /// Whether this replica is a voter in the committed membership.
    pub fn is_voter(&self) -> bool {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        metrics.committed_membership_config.voter_ids().any(|voter| voter == self.id)
    }

    /// Whether this replica has heard, within the peer timeout, from its leader or, if it leads,
    /// from a majority.
    pub fn is_connected(&self) -> bool {
        self.has_majority() || self.has_heard_from_leader(self.host().timing.peer_timeout())
    }

    /// Ends once this replica has lost touch with both its leader and a majority, at once if it has
    /// already. The others are then about to go on without it.
    pub async fn cut_off(&self) {
        // This fails only if the sender is dropped, and `self` owns the sender.
        let _ = self.cut_off.subscribe().wait_for(|is_cut_off| *is_cut_off).await;
    }

    /// The number of entries that the log has had, including those that were purged.
    pub fn log_end(&self) -> u64 {
        self.raft.metrics().borrow_watched().last_log_index.map_or(0, |index| index + 1)
    }

    /// Whether this replica leads, and has heard from a majority within the peer timeout.
    pub fn has_majority(&self) -> bool {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let timeout = self.host().timing.peer_timeout();
        // openraft's instants cannot be converted, so this one is compared with openraft's clock.
        // That is tokio's clock, with which every `Env` agrees.
        let is_recent = metrics.last_quorum_acked.is_some_and(|acked| acked.elapsed() < timeout);
        metrics.state.is_leader()
            && (is_recent || metrics.membership_config.voter_ids().eq([self.id]))
    }

    /// Whether the replica has neither failed nor been shut down.
    pub fn is_running(&self) -> bool {
        self.raft.metrics().borrow_watched().running_state.is_ok()
    }

    /// Waits until the replica stops, as it does if the disk fails, and returns the reason.
    pub async fn stopped(&self) -> Error {
        let _ = self.raft.server_metrics().wait_until(|_| false).await;
        let state = self.raft.metrics().borrow_watched().running_state.clone();
        state.map_or_else(unavailable, |()| unavailable("the replica has stopped"))
    }

    /// Stops the replica. Its data stays in the store, and may then be deleted or opened again.
    pub async fn shut_down(&self) -> Result<()> {
        self.raft.shutdown().await.map_err(unavailable)?;
        // openraft does not wait for the entries or the snapshot that it has handed to the applier.
        self.progress.stopped().await;
        // Taking the lock waits for a snapshot's page that is being stored.
        *self.incoming_snapshot.lock().await = None;
        Ok(())
    }

    pub(crate) fn host(&self) -> &Host {
        &self.network.host
    }

    pub(crate) fn has_heard_from_leader(&self, within: Duration) -> bool {
        self.heard_from_leader_at.lock().is_some_and(|at| self.host().env().elapsed(at) < within)
    }
}

fn config(timing: Timing) -> Config {
    let heartbeat_millis = timing.heartbeat.as_millis() as u64;
    Config {
        heartbeat_interval: heartbeat_millis,
        // The ticker sends the heartbeats.
        enable_heartbeat: false,
        // A follower first waits out the leader's lease, which equals the maximum below. So it
        // stands for election 4.2 to 4.8 heartbeat intervals after it last heard from the leader.
        election_timeout_min: heartbeat_millis * 9 / 5,
        election_timeout_max: heartbeat_millis * 12 / 5,
        // A node that comes back from a partition must not depose a working leader.
        enable_pre_vote: Some(true),
        // The commit index is not stored, so a restarted leader must learn it through an election.
        enable_leader_restore: Some(false),
        // Without this, a follower whose volume was rolled back would make its leader panic.
        allow_log_reversion: Some(true),
        backoff: format!("{}ms ...{heartbeat_millis}ms", heartbeat_millis.div_ceil(10)),
        // `Member::purge_log` decides when to take a snapshot and what to purge.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // These are kept small because openraft allocates them up front, for every group.
        api_channel_size: Some(1_024),
        notification_channel_size: Some(1_024),
        ..Config::default()
    }
}
