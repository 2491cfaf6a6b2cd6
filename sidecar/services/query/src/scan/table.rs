//! Reads a table's rows, and merges its partitions into the order of their keys.

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_catalog::{Catalog, GroupId, Stream};
use runnel_cluster::Router;
use runnel_error::Result;
use runnel_language::{KeyRange, Layout, QueryPlan, Record, Rows};
use runnel_model::PartitionId;
use runnel_partitions::ReadTable;
use runnel_region::PageLimits;

/// The partitions that can hold the keys that a query asks for.
pub(super) struct TableScan(Vec<PartitionScan>);

struct PartitionScan {
    region: usize,
    partition: PartitionId,
    /// Records that have been fetched but not returned, in the order of their keys.
    buffer: Vec<Record>,
    /// The keys that are still to be fetched, or `None` if there are no more.
    remaining: Option<KeyRange>,
}

impl TableScan {
    pub(super) fn new(catalog: &Catalog, table: &Stream, plan: &QueryPlan) -> Self {
        let partitions = table
            .partitions()
            .filter(|partition| plan.partition.is_none_or(|only| only == partition.index));
        let scans = partitions.map(|partition| PartitionScan {
            region: catalog.region_of(table, partition.index),
            partition,
            buffer: Vec::new(),
            remaining: Some(plan.keys.clone()),
        });
        Self(scans.collect())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.iter().all(|scan| scan.buffer.is_empty() && scan.remaining.is_none())
    }

    /// Fetches more of each partition's rows, without those last written before `oldest_nanos`.
    pub(super) async fn fetch(
        &mut self,
        router: &Router,
        region_count: usize,
        limits: PageLimits,
        oldest_nanos: i64,
    ) -> Result<()> {
        // Consecutive partitions lie in different regions, so each region gets one read at a time.
        for scans in self.0.chunks_mut(region_count) {
            let refills = scans.iter_mut().map(|scan| scan.refill(router, limits, oldest_nanos));
            try_join_all(refills).await?;
        }

        Ok(())
    }

    /// Decodes the next rows in key order. Blocks.
    pub(super) fn decode(&mut self, layout: &Layout) -> Result<Rows> {
        // A row must wait while some partition may still have a smaller key.
        let next_keys = self.0.iter().filter_map(|scan| match scan.remaining.as_ref()? {
            KeyRange::One(key) | KeyRange::Between(key, _) => Some(key.clone()),
        });
        let bound = next_keys.min();
        let ready = self.0.iter_mut().map(|PartitionScan { buffer, .. }| {
            let count =
                buffer.partition_point(|(key, _)| bound.as_ref().is_none_or(|bound| key < bound));
            buffer.drain(..count).collect_vec()
        });
        let merged = ready.kmerge_by(|one: &Record, other: &Record| one.0 < other.0);
        Ok(layout.decode_rows(&merged.map(|(_, value)| value).collect_vec())?.into())
    }
}

impl PartitionScan {
    /// Fetches more records if the buffer is at most half full.
    async fn refill(
        &mut self,
        router: &Router,
        limits: PageLimits,
        oldest_nanos: i64,
    ) -> Result<()> {
        let bytes: usize = self.buffer.iter().map(|(key, value)| key.len() + value.len()).sum();
        let is_low = self.buffer.len() <= limits.rows / 2 && bytes <= limits.bytes / 2;
        let Some(keys) = self.remaining.clone().filter(|_| is_low) else { return Ok(()) };
        let Self { region, partition, .. } = *self;
        let request = ReadTable { region, partition, keys, oldest_nanos, limits };
        let page = router.call_leader(GroupId::Region(region), request).await?;
        self.buffer.extend(page.records);
        self.remaining = page.rest;
        Ok(())
    }
}
