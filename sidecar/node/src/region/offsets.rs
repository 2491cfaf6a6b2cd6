//! Reading by offset, as Kafka clients do. Offsets rise with positions, but a filter leaves gaps in them.

use std::time::Duration;

use itertools::Itertools;
use runnel_model::PartitionId;
use runnel_proto::Reason;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Batch, Log, RegionReplica};
use crate::{Node, catalog::GroupId, cluster::Ask, error::Result};

impl RegionReplica {
    /// The position of the first row at or after `offset`. For one that has expired it is an estimate.
    pub(super) fn position_of(&self, partition: PartitionId, offset: u64) -> Result<u64> {
        let log = self.state().log(partition);
        if offset < log.kept.offset || offset >= log.end_offset {
            return Ok(offset.min(if offset < log.kept.offset {
                log.kept.position
            } else {
                log.end
            }));
        }
        // No row's offset is below its position, and no two have the same. Without gaps, that leaves one.
        let earliest = log.end.saturating_sub(log.end_offset - offset).max(log.first_readable());
        if log.end == log.end_offset {
            return Ok(earliest);
        }
        let batch = self.search(partition, earliest..log.end.min(offset + 1), |batch| {
            batch.end_offset() > offset
        })?;
        Ok(batch.map_or(log.end, |batch| {
            batch.start
                + batch.offsets().values().partition_point(|it| it.cast_unsigned() < offset) as u64
        }))
    }

    /// The first readable batch with a row whose time is at or after `nanos`.
    fn first_reaching(&self, partition: PartitionId, nanos: i64) -> Result<Option<Batch>> {
        let log = self.state().log(partition);
        let first = self.search(partition, log.first_readable()..log.end, |it| {
            it.greatest_time_so_far >= nanos
        })?;
        // That is the one, unless a row that has expired was the first to reach the time.
        let batches = first.into_iter().flat_map(|first| self.batches_from(partition, first.start));
        batches.filter_ok(|batch| *batch.summary.times.end() >= nanos).next().transpose()
    }
}

/// What a fetch wants of one partition.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sought {
    pub(crate) partition: PartitionId,
    pub(crate) offset: u64,
    pub(crate) limit_bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Locate {
    pub(crate) region: usize,
    pub(crate) sought: Vec<Sought>,
    pub(crate) limit_bytes: u64,
}

impl Ask for Locate {
    /// For each that is sought. The first batch may begin before the offset.
    type Answer = Vec<(Log, Vec<Batch>)>;

    async fn answer(self, node: &Node) -> Result<Self::Answer> {
        node.region_leader(self.region)
            .await?
            .expire(&self.sought.iter().map(|it| it.partition).collect_vec())
            .await?;
        let mut bytes = 0;
        let mut locate = move |replica: &RegionReplica,
                               Sought { partition, offset, limit_bytes }| {
            let (log, mut batches) = (replica.state().log(partition), Vec::new());
            if (log.kept.offset..log.end_offset).contains(&offset) && bytes < self.limit_bytes {
                let found = replica
                    .position_of(partition, offset)
                    .and_then(|it| replica.batches(partition, &(it..log.end)));
                // If retention has just overtaken the reader, its next fetch says so.
                let found = found.or_else(|error| {
                    if error.reason == Reason::NotFound { Ok(Vec::new()) } else { Err(error) }
                })?;
                let enough = bytes + limit_bytes;
                batches.extend(found.into_iter().take_while_inclusive(|batch| {
                    bytes += batch.summary.bytes;
                    bytes < enough
                }));
            }
            Ok((log, batches))
        };
        node.read_as_leader(self.region, move |replica| {
            self.sought.into_iter().map(|it| locate(replica, it)).collect()
        })
        .await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LocateTime {
    pub(crate) region: usize,
    pub(crate) partition: PartitionId,
    pub(crate) nanos: i64,
}

impl Ask for LocateTime {
    type Answer = Option<Batch>;

    async fn answer(self, node: &Node) -> Result<Option<Batch>> {
        node.read_as_leader(self.region, move |it| it.first_reaching(self.partition, self.nanos))
            .await
    }
}

/// Ends when one of the partitions has grown past its position, or after `wait`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AwaitGrowth {
    pub(crate) region: usize,
    pub(crate) ends: Vec<(PartitionId, u64)>,
    pub(crate) wait: Duration,
}

impl Ask for AwaitGrowth {
    type Answer = ();

    async fn answer(self, node: &Node) -> Result<()> {
        let leader =
            node.region_leader_in(self.region, node.leadership(GroupId::Region(self.region))?)?;
        let mut states = leader.watch();
        let grown = async {
            let _ = states
                .wait_for(|state| {
                    self.ends.iter().any(|(partition, end)| state.log(*partition).end > *end)
                })
                .await;
        };
        Ok(leader.leadership.unless_ended(timeout(self.wait, grown)).await.map(drop)?)
    }
}
