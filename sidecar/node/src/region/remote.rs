//! Reading a region from any node.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use runnel_language::KeyRange;
use runnel_model::PartitionId;
use runnel_storage::PayloadKey;
use serde::{Deserialize, Serialize};

use super::{Batch, Log, PageLimits, RegionReplica, State, TablePage};
use crate::{
    Node,
    catalog::GroupId,
    cluster::Ask,
    error::{Result, blocking},
};

impl Node {
    /// The state with all that was acknowledged before the call.
    pub(crate) async fn current_state(&self, region: usize) -> Result<Arc<State>> {
        let (known_end, known) = self.known_state(region);
        let newer =
            self.ask_leader(GroupId::Region(region), ReadState { region, known_end }).await?;
        Ok(newer.map_or(known, |newer| self.remember(region, newer)))
    }

    /// The best that can be had in a moment.
    pub(crate) async fn recent_state(&self, region: usize) -> Arc<State> {
        if let Some(replica) = self.regions[region].following_replica() {
            return replica.state();
        }
        let (known_end, known) = self.known_state(region);
        match self.ask_region_within(2, region, &ReadState { region, known_end }).await {
            Ok(Some(newer)) => self.remember(region, newer),
            _ => known,
        }
    }

    /// The number of entries that hold all that was acknowledged before the call.
    pub(crate) async fn current_end(&self, region: usize) -> Result<u64> {
        self.ask_leader(GroupId::Region(region), ReadEnd { region }).await
    }

    /// A committed payload is the same everywhere, so this node's own replica is tried first.
    pub(crate) async fn payloads(
        &self,
        region: usize,
        keys: Vec<PayloadKey>,
    ) -> Result<Vec<Bytes>> {
        let ask = ReadPayloads { region, keys };
        match ask.clone().answer(self).await {
            Ok(payloads) => Ok(payloads),
            Err(_) => self.ask_leader(GroupId::Region(region), ask).await,
        }
    }

    fn known_state(&self, region: usize) -> (u64, Arc<State>) {
        let fetched = self.regions[region].fetched.lock().clone();
        let own = self.regions[region].replica().map(|it| (it.applied_end(), it.state()));
        own.filter(|(end, _)| *end >= fetched.0).unwrap_or(fetched)
    }

    fn remember(&self, region: usize, (end, state): (u64, Arc<State>)) -> Arc<State> {
        *self.regions[region].fetched.lock() = (end, state.clone());
        state
    }

    /// Reads on the leader. Had it become a follower meanwhile, a snapshot might have replaced the records.
    pub(crate) async fn read_as_leader<T: Send + 'static>(
        &self,
        region: usize,
        read: impl FnOnce(&RegionReplica) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let leader = self.region_leader(region).await?;
        blocking(move || {
            let outcome = read(&leader);
            leader.leadership.check()?;
            outcome
        })
        .await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadEnd {
    region: usize,
}

impl Ask for ReadEnd {
    type Answer = u64;

    async fn answer(self, node: &Node) -> Result<u64> {
        Ok(node.region_leader(self.region).await?.applied_end())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadState {
    region: usize,
    known_end: u64,
}

impl Ask for ReadState {
    /// None if nothing has been applied past the known end.
    type Answer = Option<(u64, Arc<State>)>;

    async fn answer(self, node: &Node) -> Result<Self::Answer> {
        let leader = node.region_leader(self.region).await?;
        let end = leader.applied_end();
        Ok((end > self.known_end).then(|| (end, leader.state())))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadLogs {
    pub(crate) region: usize,
    pub(crate) partitions: Vec<PartitionId>,
}

impl Ask for ReadLogs {
    type Answer = Vec<(PartitionId, Log)>;

    async fn answer(self, node: &Node) -> Result<Self::Answer> {
        let leader = node.region_leader(self.region).await?;
        leader.expire(&self.partitions).await?;
        let state = leader.state();
        Ok(self.partitions.into_iter().map(|partition| (partition, state.log(partition))).collect())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadBatches {
    pub(crate) region: usize,
    pub(crate) partition: PartitionId,
    pub(crate) positions: Range<u64>,
}

impl Ask for ReadBatches {
    type Answer = Vec<Batch>;

    async fn answer(self, node: &Node) -> Result<Vec<Batch>> {
        node.read_as_leader(self.region, move |it| it.batches(self.partition, &self.positions))
            .await
    }
}

/// When the rows at these positions arrived, for those that are still stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadArrivals {
    pub(crate) region: usize,
    pub(crate) positions: Vec<(PartitionId, u64)>,
}

impl Ask for ReadArrivals {
    type Answer = Vec<Option<i64>>;

    async fn answer(self, node: &Node) -> Result<Self::Answer> {
        node.read_as_leader(self.region, move |replica| {
            let batches = self
                .positions
                .into_iter()
                .map(|(partition, position)| replica.batch_at(partition, position));
            Ok(batches.map(|batch| batch.ok().map(|it| it.arrival_nanos)).collect())
        })
        .await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadTable {
    pub(crate) region: usize,
    pub(crate) partition: PartitionId,
    pub(crate) keys: KeyRange,
    pub(crate) oldest_nanos: i64,
    pub(crate) limits: PageLimits,
}

impl Ask for ReadTable {
    type Answer = TablePage;

    async fn answer(self, node: &Node) -> Result<TablePage> {
        let Self { region, partition, keys, oldest_nanos, limits } = self;
        node.read_as_leader(region, move |it| {
            it.table(partition, Some(oldest_nanos)).page(&keys, limits)
        })
        .await
    }
}

/// Any replica that has them may answer.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadPayloads {
    region: usize,
    keys: Vec<PayloadKey>,
}

impl Ask for ReadPayloads {
    type Answer = Vec<Bytes>;

    async fn answer(self, node: &Node) -> Result<Vec<Bytes>> {
        let replica = node.region_replica(self.region)?;
        blocking(move || self.keys.iter().map(|key| replica.payload(key)).collect()).await
    }
}
