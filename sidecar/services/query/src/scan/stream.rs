//! Reads a stream's rows, one partition after another, up to where each ended when the query began.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
};

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_catalog::{Catalog, GroupId, Stream};
use runnel_cluster::{RegionClient, Router};
use runnel_error::Result;
use runnel_language::Rows;
use runnel_model::PartitionId;
use runnel_partitions::{ReadBatches, ReadLogs};
use runnel_proto::Reason;
use runnel_region::{RowShape, chunks};

use super::page::Page;

/// The partitions that a query has still to read, in order.
pub(super) struct StreamScan(VecDeque<PartitionScan>);

struct PartitionScan {
    region: usize,
    partition: PartitionId,
    /// The positions that are still to be read.
    positions: Range<u64>,
}

impl StreamScan {
    pub(super) async fn new(router: &Router, catalog: &Catalog, source: &Stream) -> Result<Self> {
        let region_of = |partition: &PartitionId| catalog.region_of(source, partition.index);
        let by_region = source.partitions().into_group_map_by(region_of).into_iter();
        let reads = by_region.sorted_by_key(|(region, _)| *region).map(|(region, partitions)| {
            router.call_leader(GroupId::Region(region), ReadLogs { region, partitions })
        });
        let logs: HashMap<_, _> = try_join_all(reads).await?.into_iter().flatten().collect();
        let scans = source.partitions().map(|partition| {
            let positions = logs.get(&partition).map_or(0..0, |log| log.first_readable()..log.end);
            PartitionScan { region: region_of(&partition), partition, positions }
        });
        Ok(Self(scans.collect()))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.iter().all(|scan| scan.positions.is_empty())
    }

    /// Returns `None` once all partitions have been read.
    pub(super) async fn next_page(
        &mut self,
        router: &Router,
        regions: &RegionClient,
        shape: RowShape<'_>,
    ) -> Result<Option<Page>> {
        while let Some(scan) = self.0.front_mut() {
            if scan.positions.is_empty() {
                self.0.pop_front();
                continue;
            }
            match scan.next_page(router, regions, shape).await {
                Err(error)
                    if error.reason == Reason::NotFound && scan.skip_expired(router).await? => {}
                page => return page.map(Some),
            }
        }
        Ok(None)
    }
}

impl PartitionScan {
    /// Moves past the rows that have expired since the query began, and returns whether there were
    /// any. A query does not hold retention back, so they may have been removed.
    async fn skip_expired(&mut self, router: &Router) -> Result<bool> {
        let request = ReadLogs { region: self.region, partitions: vec![self.partition] };
        let logs = router.call_leader(GroupId::Region(self.region), request).await?;
        let first_kept = logs
            .into_iter()
            .map(|(_, log)| log.kept.position)
            .find(|position| *position > self.positions.start);
        self.positions.start = first_kept.unwrap_or(self.positions.start);
        Ok(first_kept.is_some())
    }

    /// The leader lists the batches. Their rows come from this node's replica if it has them.
    async fn next_page(
        &mut self,
        router: &Router,
        regions: &RegionClient,
        shape: RowShape<'_>,
    ) -> Result<Page> {
        let Self { region, partition, .. } = *self;
        let mut positions = shape.limit(&self.positions);
        let request = ReadBatches { region, partition, positions: positions.clone() };
        let batches = router.call_leader(GroupId::Region(region), request).await?;
        let keys = batches.iter().map(|batch| batch.payload_key(partition)).collect();
        let payloads = regions.payloads(region, keys).await?;

        positions.end = batches.last().map_or(positions.end, |last| last.chunk_end(positions.end));
        self.positions.start = positions.end;
        Ok(Box::new(move |layout| {
            let schema = &layout.query_schema();
            let chunks = chunks(&batches, payloads, &positions, schema)?;
            Ok(Rows::concat(schema, chunks.iter().map(|chunk| &chunk.rows))?)
        }))
    }
}
