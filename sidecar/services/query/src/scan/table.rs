//! Reads a table's rows, and merges its partitions into the order of their keys.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::future::try_join_all;
use itertools::Itertools;
use runnel_catalog::{Catalog, GroupId, Stream};
use runnel_cluster::Router;
use runnel_error::Result;
use runnel_language::{KeyRange, Record};
use runnel_model::PartitionId;
use runnel_partitions::ReadTable;
use runnel_region::PageLimits;

use crate::service::Queries;

/// The partitions that can hold the keys that a query asks for.
#[derive(Clone)]
pub(super) struct TableScan {
    table: Arc<Stream>,
    partitions: Vec<PartitionScan>,
    limits: PageLimits,
}

#[derive(Clone)]
struct PartitionScan {
    region: usize,
    partition: PartitionId,
    /// Records that have been fetched but not returned, in the order of their keys.
    buffer: Vec<Record>,
    /// The keys that are still to be fetched, or `None` if there are no more.
    remaining: Option<KeyRange>,
}

impl TableScan {
    /// Each of the `partitions` is read in pages within `limits`.
    pub(super) fn new(
        catalog: &Catalog,
        table: &Arc<Stream>,
        partitions: &[PartitionId],
        keys: &KeyRange,
        limits: PageLimits,
    ) -> Self {
        let scans = partitions.iter().map(|&partition| PartitionScan {
            region: catalog.region_of(table, partition.index),
            partition,
            buffer: Vec::new(),
            remaining: Some(keys.clone()),
        });
        Self { table: table.clone(), partitions: scans.collect(), limits }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.partitions.iter().all(|scan| scan.buffer.is_empty() && scan.remaining.is_none())
    }

    /// The next rows in key order.
    pub(super) async fn next_rows(
        &mut self,
        Queries { env, router, regions, .. }: &Queries,
    ) -> Result<RecordBatch> {
        let oldest_nanos = self.table.oldest_row_nanos(env.unix_nanos());
        // Consecutive partitions lie in different regions, so each region gets one read at a time.
        for scans in self.partitions.chunks_mut(regions.count()) {
            try_join_all(
                scans.iter_mut().map(|scan| scan.refill(router, self.limits, oldest_nanos)),
            )
            .await?;
        }
        let values = self.take_ready();
        let is_one_row = values.len() <= 1;
        let table = self.table.clone();
        let decode = move || Ok(table.layout.decode_rows(&values)?);
        if is_one_row { decode() } else { env.compute(decode).await? }
    }

    fn take_ready(&mut self) -> Vec<Bytes> {
        // A row must wait while some partition may still have a smaller key.
        let next_keys =
            self.partitions.iter().filter_map(|scan| match scan.remaining.as_ref()? {
                KeyRange::One(key) | KeyRange::Between(key, _) => Some(key.clone()),
            });
        let bound = next_keys.min();
        let ready = self.partitions.iter_mut().map(|PartitionScan { buffer, .. }| {
            let count =
                buffer.partition_point(|(key, _)| bound.as_ref().is_none_or(|bound| key < bound));
            buffer.drain(..count).collect_vec()
        });
        let merged = ready.kmerge_by(|one: &Record, other: &Record| one.0 < other.0);
        merged.map(|(_, value)| value).collect()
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
