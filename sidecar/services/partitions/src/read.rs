//! The RPCs that read a partition by position, on its region's leader.

use std::ops::{Range, RangeInclusive};

use runnel_cluster::{Handler, Rpc};
use runnel_error::{Result, error};
use runnel_language::KeyRange;
use runnel_model::PartitionId;
use runnel_region::{Batch, Log, PageLimits, RegionReplica, RegionState, TablePage};
use serde::{Deserialize, Serialize};

use crate::service::Partitions;

/// Reads where partitions begin and end, after expiring their rows that are due.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadLogs {
    pub region: usize,
    pub partitions: Vec<PartitionId>,
}

impl Rpc for ReadLogs {
    const NAME: &str = "ReadLogs";
    type Response = Vec<(PartitionId, Log)>;
}

impl Handler<ReadLogs> for Partitions {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: ReadLogs) -> Result<Vec<(PartitionId, Log)>> {
        let ReadLogs { region, partitions } = request;
        let leader = self.regions.leader(region).await?;
        self.expire(&leader, &partitions).await?;
        let state = leader.state();
        self.check_not_deleted(&state, &partitions).await?;
        Ok(partitions.into_iter().map(|partition| (partition, state.log(partition))).collect())
    }
}

/// Reads the records of the first batches and blocks at these positions, without their payloads.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadBatches {
    pub region: usize,
    pub partition: PartitionId,
    pub positions: Range<u64>,
    /// Batches that have none of these event times may be left out, but not from between two others.
    pub times: RangeInclusive<i64>,
}

impl Rpc for ReadBatches {
    const NAME: &str = "ReadBatches";
    /// The batches, and the position from which to read on.
    type Response = (Vec<Batch>, u64);
}

impl Handler<ReadBatches> for Partitions {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: ReadBatches) -> Result<(Vec<Batch>, u64)> {
        let ReadBatches { region, partition, positions, times } = request;
        let read =
            move |replica: &RegionReplica| replica.stored_during(partition, &positions, &times);
        self.regions.read_as_leader(region, read).await
    }
}

/// Reads when the rows at these positions arrived. A row that is no longer stored gives `None`.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadArrivals {
    pub region: usize,
    pub positions: Vec<(PartitionId, u64)>,
}

impl Rpc for ReadArrivals {
    const NAME: &str = "ReadArrivals";
    type Response = Vec<Option<i64>>;
}

impl Handler<ReadArrivals> for Partitions {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: ReadArrivals) -> Result<Vec<Option<i64>>> {
        let ReadArrivals { region, positions } = request;
        let read = move |replica: &RegionReplica| {
            let arrival_nanos = |(partition, position)| {
                replica.batch_at(partition, position).ok().map(|batch| batch.arrival_nanos)
            };
            Ok(positions.into_iter().map(arrival_nanos).collect())
        };
        self.regions.read_as_leader(region, read).await
    }
}

/// Reads the first page of a table's rows within a range of keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadTable {
    pub region: usize,
    pub partition: PartitionId,
    pub keys: KeyRange,
    /// Rows that are older than this have expired, and are left out.
    pub oldest_nanos: i64,
    pub limits: PageLimits,
}

impl Rpc for ReadTable {
    const NAME: &str = "ReadTable";
    type Response = TablePage;
}

impl Handler<ReadTable> for Partitions {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: ReadTable) -> Result<TablePage> {
        let ReadTable { region, partition, keys, oldest_nanos, limits } = request;
        let read = move |replica: &RegionReplica| {
            Ok((replica.table(partition, Some(oldest_nanos)).page(&keys, limits)?, replica.state()))
        };
        let (page, state) = self.regions.read_as_leader(region, read).await?;
        self.check_not_deleted(&state, &[partition]).await.map(|()| page)
    }
}

impl Partitions {
    /// A partition that is being erased looks like a short one. So a read counts only if its stream
    /// still exists afterwards, in a catalog that knows of every erasure in `state`.
    async fn check_not_deleted(
        &self,
        state: &RegionState,
        partitions: &[PartitionId],
    ) -> Result<()> {
        let catalog = self.catalog.at_least(state.catalog_version).await?;
        match partitions.iter().any(|partition| catalog.has_deleted(partition.stream)) {
            true => {
                Err(error!(NotFound, "the stream was deleted or rebuilt while it was being read"))
            }
            false => Ok(()),
        }
    }
}
