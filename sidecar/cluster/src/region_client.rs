//! Writes to and reads from a region, whether or not this node has a replica of it.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use itertools::Itertools;
use parking_lot::Mutex;
use runnel_catalog::{GroupId, NodeId};
use runnel_consensus::{History, Leadership, Outcome, Proposal};
use runnel_env::Env;
use runnel_error::{Result, blocking, error};
use runnel_region::{Command, RegionReplica, RegionState, StoredRows};
use runnel_storage::PayloadKey;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::{
    proposal_queue::{ProposalQueue, Queued},
    region_leader::{self, RegionLeader},
    replicas::{Replicas, no_replica},
    router::Router,
    rpc::{Handler, Handlers, Rpc},
};

/// How long [`RegionClient::recent_state`] waits for a leader on another node.
const RECENT_STATE_HEARTBEATS: u32 = 2;

/// This node's access to every region. Cheap to clone.
#[derive(Clone)]
pub struct RegionClient(Arc<Client>);

struct Client {
    env: Env,
    replicas: Replicas,
    router: Router,
    /// One proposal queue for each region. They are unbounded, because every caller limits the
    /// bytes that it has in flight.
    queues: Vec<mpsc::UnboundedSender<Queued>>,
    /// For each region, the last state that its leader sent.
    fetched: Vec<Mutex<AppliedState>>,
}

/// A region's state after `end` entries of its log.
#[derive(Clone, Default, Serialize, Deserialize)]
struct AppliedState {
    end: u64,
    state: Arc<RegionState>,
}

/// Reads how many entries a region's leader has applied.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadEnd {
    pub(crate) region: usize,
}

impl Rpc for ReadEnd {
    const NAME: &str = "ReadEnd";
    type Response = u64;
}

/// Reads a region's state from its leader, unless that has applied just `known_end` entries.
#[derive(Clone, Serialize, Deserialize)]
struct ReadState {
    region: usize,
    known_end: u64,
}

impl Rpc for ReadState {
    const NAME: &str = "ReadState";
    type Response = Option<AppliedState>;
}

/// Reads which entries a region's leader has applied.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadHistory {
    pub(crate) region: usize,
}

impl Rpc for ReadHistory {
    const NAME: &str = "ReadHistory";
    type Response = History;
}

/// Reads batches of rows. Any replica that has applied them may answer.
#[derive(Clone, Serialize, Deserialize)]
struct ReadPayloads {
    region: usize,
    keys: Vec<PayloadKey>,
}

impl Rpc for ReadPayloads {
    const NAME: &str = "ReadPayloads";
    type Response = Vec<Bytes>;
}

impl RegionClient {
    /// Also returns a proposal queue for each region, which the caller must run.
    pub(crate) fn new(env: Env, replicas: Replicas, router: Router) -> (Self, Vec<ProposalQueue>) {
        let channel = |region| {
            let (sender, incoming) = mpsc::unbounded_channel();
            (sender, ProposalQueue::new(region, incoming))
        };
        let (queues, to_run): (Vec<_>, _) = (0..replicas.region_count()).map(channel).unzip();
        let fetched = queues.iter().map(|_| Mutex::default()).collect();
        (Self(Arc::new(Client { env, replicas, router, queues, fetched })), to_run)
    }

    pub(crate) fn register(&self, handlers: &mut Handlers) {
        handlers.register::<ReadEnd>(self);
        handlers.register::<ReadHistory>(self);
        handlers.register::<ReadPayloads>(self);
        handlers.register::<ReadState>(self);
    }

    /// The number of regions in the cluster.
    pub fn count(&self) -> usize {
        self.0.queues.len()
    }

    /// Queues a command behind all that this node has queued for the region.
    ///
    /// The command is sent again to a new leader, so it must be safe to apply twice. Dropping the
    /// future does not withdraw it.
    pub fn submit<P: Into<Proposal<Command>>>(
        &self,
        region: usize,
        proposal: P,
    ) -> Result<impl Future<Output = Result<Outcome>> + Send + use<P>> {
        let proposal = region_leader::encode(&self.0.replicas, proposal.into())?;
        let (outcome, received) = oneshot::channel();
        // If the queue has stopped, this drops the sender, which the receiver reports.
        let _ = self.0.queues[region].send(Queued { proposal, outcome });
        Ok(received
            .map(|outcome| outcome.map_err(|_| error!(Unavailable, "the node is stopping"))?))
    }

    /// The region's state, with everything that was acknowledged before the call.
    pub async fn current_state(&self, region: usize) -> Result<Arc<RegionState>> {
        let known = self.known_state(region);
        let request = ReadState { region, known_end: known.end };
        let newer = self.0.router.call_leader(GroupId::Region(region), request).await?;
        Ok(newer.map_or(known.state, |newer| self.remember(region, newer)))
    }

    /// The newest state that can be had quickly. For an unavailable region it is the last one known.
    pub async fn recent_state(&self, region: usize) -> Arc<RegionState> {
        if let Some(replica) = self.following_replica(region) {
            return replica.state();
        }
        let known = self.known_state(region);
        let request = ReadState { region, known_end: known.end };
        match self.0.router.call_region_within(RECENT_STATE_HEARTBEATS, region, &request).await {
            Ok(Some(newer)) => self.remember(region, newer),
            _ => known.state,
        }
    }

    /// How many log entries a replica must apply to hold all that was acknowledged before the call.
    pub async fn current_end(&self, region: usize) -> Result<u64> {
        self.0.router.call_leader(GroupId::Region(region), ReadEnd { region }).await
    }

    /// Reads batches of rows. A committed batch is the same everywhere, so the local replica is tried first.
    pub async fn payloads(&self, region: usize, keys: Vec<PayloadKey>) -> Result<Vec<StoredRows>> {
        // The batches of one block have one key.
        let request = ReadPayloads { region, keys: keys.iter().copied().dedup().collect() };
        let payloads = match self.handle(request.clone()).await {
            Ok(payloads) => payloads,
            Err(_) => self.0.router.call_leader(GroupId::Region(region), request).await?,
        };
        Ok(StoredRows::for_keys(&keys, payloads))
    }

    /// Reads one batch of rows from the replica on `node`.
    pub async fn payload_on(&self, node: NodeId, region: usize, key: PayloadKey) -> Result<Bytes> {
        let mut payloads =
            self.0.router.call_node(node, ReadPayloads { region, keys: vec![key] }).await?;
        payloads.pop().ok_or_else(|| error!(Internal, "a peer has sent no rows"))
    }

    /// Fails unless the region has a leader that answers within a heartbeat.
    pub async fn check_available(&self, region: usize) -> Result<()> {
        self.0.router.call_region_within(1, region, &ReadEnd { region }).await.map(drop)
    }

    /// The local replica, if it votes and is in contact with a leader, and so is at most a moment behind.
    pub fn following_replica(&self, region: usize) -> Option<RegionReplica> {
        self.0
            .replicas
            .region(region)
            .filter(|replica| replica.is_voter() && replica.is_connected())
    }

    /// The local replica, if a majority confirms that it leads. Its state then holds everything
    /// that was acknowledged before the call.
    pub async fn leader(&self, region: usize) -> Result<RegionLeader> {
        self.leader_in(region, self.0.replicas.confirmed_leadership(GroupId::Region(region)).await?)
    }

    /// The local replica, if it believes that it leads.
    pub fn unconfirmed_leader(&self, region: usize) -> Result<RegionLeader> {
        self.leader_in(region, self.0.replicas.leadership(GroupId::Region(region))?)
    }

    pub fn leader_in(&self, region: usize, leadership: Leadership) -> Result<RegionLeader> {
        RegionLeader::new(&self.0.replicas, region, leadership)
    }

    /// Runs a blocking `read` on the local replica, which must lead from before it until after it.
    /// On a follower, a snapshot could replace the records while they are being read.
    pub async fn read_as_leader<T: Send + 'static>(
        &self,
        region: usize,
        read: impl FnOnce(&RegionReplica) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let leader = self.leader(region).await?;
        blocking(&self.0.env, move || {
            let outcome = read(&leader);
            leader.leadership.check()?;
            outcome
        })
        .await
    }

    /// The local replica, unless its history differs from the leader's.
    fn sound_replica(&self, region: usize) -> Option<RegionReplica> {
        self.0.replicas.region(region).filter(|replica| replica.divergence().is_none())
    }

    /// The newer of the local replica's state and the last one fetched.
    fn known_state(&self, region: usize) -> AppliedState {
        let fetched = self.0.fetched[region].lock().clone();
        let local = self
            .sound_replica(region)
            .map(|replica| AppliedState { end: replica.applied_end(), state: replica.state() });
        local.filter(|local| local.end >= fetched.end).unwrap_or(fetched)
    }

    fn remember(&self, region: usize, newer: AppliedState) -> Arc<RegionState> {
        *self.0.fetched[region].lock() = newer.clone();
        newer.state
    }
}

impl Handler<ReadEnd> for RegionClient {
    async fn handle(&self, ReadEnd { region }: ReadEnd) -> Result<u64> {
        Ok(self.leader(region).await?.applied_end())
    }
}

impl Handler<ReadHistory> for RegionClient {
    async fn handle(&self, ReadHistory { region }: ReadHistory) -> Result<History> {
        Ok(self.leader(region).await?.history().await?)
    }
}

impl Handler<ReadState> for RegionClient {
    async fn handle(
        &self,
        ReadState { region, known_end }: ReadState,
    ) -> Result<Option<AppliedState>> {
        let leader = self.leader(region).await?;
        let end = leader.applied_end();
        Ok((end != known_end).then(|| AppliedState { end, state: leader.state() }))
    }
}

impl Handler<ReadPayloads> for RegionClient {
    async fn handle(&self, ReadPayloads { region, keys }: ReadPayloads) -> Result<Vec<Bytes>> {
        let replica = self.sound_replica(region).ok_or_else(no_replica)?;
        blocking(&self.0.env, move || keys.iter().map(|key| replica.payload(key)).collect()).await
    }
}
