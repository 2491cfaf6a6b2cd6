//! The RPCs that read a partition by offset or by time, as Kafka clients do.

use std::time::Duration;

use itertools::Itertools;
use runnel_cluster::{Handler, Rpc};
use runnel_error::Result;
use runnel_model::PartitionId;
use runnel_proto::Reason;
use runnel_region::{Batch, Log, RegionReplica};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::service::Partitions;

/// Where a Kafka fetch reads one partition from, and about how much.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OffsetToLocate {
    pub partition: PartitionId,
    pub offset: u64,
    pub limit_bytes: u64,
    /// Whether an offset that has expired stands for the first that has not, as in a compacted topic.
    pub skips_expired: bool,
}

impl OffsetToLocate {
    /// Where to read from, unless that is out of the log's range.
    pub fn within(&self, log: Log) -> Option<u64> {
        let offset =
            if self.skips_expired { self.offset.max(log.kept.offset) } else { self.offset };
        (log.kept.offset..=log.end_offset).contains(&offset).then_some(offset)
    }
}

/// Finds the batches that a Kafka fetch should return. Both limits in bytes are soft: a partition
/// that is read at all gives at least one batch.
#[derive(Clone, Serialize, Deserialize)]
pub struct LocateBatches {
    pub region: usize,
    pub wanted: Vec<OffsetToLocate>,
    pub limit_bytes: u64,
}

impl Rpc for LocateBatches {
    const NAME: &str = "LocateBatches";
    /// One entry for each partition, in order. Its first batch may begin before the offset.
    type Response = Vec<(Log, Vec<Batch>)>;
}

impl Handler<LocateBatches> for Partitions {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: LocateBatches) -> Result<Vec<(Log, Vec<Batch>)>> {
        let LocateBatches { region, wanted, limit_bytes } = request;
        let leader = self.regions.leader(region).await?;
        self.expire(&leader, &wanted.iter().map(|fetch| fetch.partition).collect_vec()).await?;
        self.regions
            .read_as_leader(region, move |replica| locate(replica, &wanted, limit_bytes))
            .await
    }
}

fn locate(
    replica: &RegionReplica,
    fetches: &[OffsetToLocate],
    total_limit_bytes: u64,
) -> Result<Vec<(Log, Vec<Batch>)>> {
    let mut total_bytes = 0;
    let mut located = Vec::new();
    for fetch @ &OffsetToLocate { partition, limit_bytes, .. } in fetches {
        let log = replica.state().log(partition);
        let mut batches = Vec::new();
        if let Some(offset) = fetch.within(log).filter(|offset| *offset < log.end_offset)
            && total_bytes < total_limit_bytes
        {
            let position = replica.position_of(partition, offset);
            let found =
                match position.and_then(|start| replica.stored(partition, &(start..log.end))) {
                    // Retention has just removed the rows. The client's next fetch is told so.
                    Err(error) if error.reason == Reason::NotFound => Vec::new(),
                    found => found?,
                };
            let enough_bytes = total_bytes + limit_bytes;
            batches.extend(found.into_iter().take_while_inclusive(|batch| {
                total_bytes += batch.summary.bytes;
                total_bytes < enough_bytes
            }));
        }
        located.push((log, batches));
    }
    Ok(located)
}

/// Finds a partition's first batch or block from `position` on that has an event time of `nanos` or later.
#[derive(Clone, Serialize, Deserialize)]
pub struct LocateTime {
    pub region: usize,
    pub partition: PartitionId,
    pub position: u64,
    pub nanos: i64,
}

impl Rpc for LocateTime {
    const NAME: &str = "LocateTime";
    type Response = Option<Batch>;
}

impl Handler<LocateTime> for Partitions {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: LocateTime) -> Result<Option<Batch>> {
        let LocateTime { region, partition, position, nanos } = request;
        self.regions
            .read_as_leader(region, move |replica| {
                replica.first_reaching(partition, position, nanos)
            })
            .await
    }
}

/// Returns when one of the partitions has grown past the given end, or after `wait`.
#[derive(Clone, Serialize, Deserialize)]
pub struct WaitForAppend {
    pub region: usize,
    pub ends: Vec<(PartitionId, u64)>,
    pub wait: Duration,
}

impl Rpc for WaitForAppend {
    const NAME: &str = "WaitForAppend";
    type Response = ();
}

impl Handler<WaitForAppend> for Partitions {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: WaitForAppend) -> Result<()> {
        let WaitForAppend { region, ends, wait } = request;
        let leader = self.regions.unconfirmed_leader(region)?;
        let mut states = leader.watch();
        let grown = async {
            let _ = states
                .wait_for(|state| {
                    ends.iter().any(|(partition, end)| state.log(*partition).end > *end)
                })
                .await;
        };
        Ok(leader.leadership.unless_ended(timeout(wait, grown)).await.map(drop)?)
    }
}
