//! Reads a stream's rows, up to where each partition ended when the query began.

use std::{collections::HashMap, ops::Range, sync::Arc};

use arrow::array::RecordBatch;
use futures::future::try_join_all;
use itertools::Itertools;
use runnel_catalog::{Catalog, GroupId, Stream};
use runnel_cluster::Router;
use runnel_env::{Purpose, Reservation};
use runnel_error::{Result, error};
use runnel_model::PartitionId;
use runnel_partitions::{IpcBatch, ReadBatches, ReadLogs, SelectRows, Selection};
use runnel_proto::Reason;

use crate::service::Queries;

/// Batches up to this size fit the query's own reservation.
pub(super) const SMALL_FETCH_BYTES: u64 = 3 << 20;
/// A partition is shared among cores only if each gets this many rows.
const MIN_SHARE_ROWS: u64 = 100_000;

/// Rows of one partition that a query has still to read.
#[derive(Clone)]
pub(super) struct PartitionScan {
    region: usize,
    partition: PartitionId,
    positions: Range<u64>,
    /// Whether rows before `positions` are in the result.
    has_begun: bool,
}

/// Rows with the columns that they were stored with.
#[derive(Default)]
pub(super) struct Page {
    pub(super) parts: Vec<RecordBatch>,
    pub(super) memory: Reservation,
}

impl PartitionScan {
    /// The scans of those of the `partitions` that have rows, in the same order.
    pub(super) async fn begin(
        router: &Router,
        catalog: &Catalog,
        source: &Stream,
        partitions: &[PartitionId],
    ) -> Result<Vec<Self>> {
        let region_of = |partition: &PartitionId| catalog.region_of(source, partition.index);
        let by_region = partitions.iter().copied().into_group_map_by(region_of).into_iter();
        let reads = by_region.sorted_by_key(|(region, _)| *region).map(|(region, partitions)| {
            router.call_leader(GroupId::Region(region), ReadLogs { region, partitions })
        });
        let logs: HashMap<_, _> = try_join_all(reads).await?.into_iter().flatten().collect();
        let scans = partitions.iter().map(|&partition| {
            let positions = logs.get(&partition).map_or(0..0, |log| log.first_readable()..log.end);
            Self { region: region_of(&partition), partition, positions, has_begun: false }
        });
        Ok(scans.filter(|scan| !scan.has_ended()).collect())
    }

    /// Leaves out all but its last `rows`.
    pub(super) fn last(self, rows: u64) -> Self {
        let Range { start, end } = self.positions;
        Self { positions: start.max(end.saturating_sub(rows))..end, ..self }
    }

    /// Divides it into at most `count` scans of about the same size.
    pub(super) fn split(self, count: usize) -> impl Iterator<Item = Self> {
        let Range { start, end } = self.positions;
        let share = (end - start).div_ceil(count as u64).max(MIN_SHARE_ROWS);
        (start..end).step_by(share as usize).map(move |first| Self {
            positions: first..end.min(first + share),
            has_begun: first > start,
            ..self.clone()
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.positions.is_empty()
    }

    /// The next page, which may have no rows.
    pub(super) async fn next_page(
        &mut self,
        queries: &Queries,
        selection: Arc<Selection>,
    ) -> Result<Page> {
        match self.fetch(queries, selection).await {
            Err(error) if error.reason == Reason::NotFound => {
                self.skip_expired(&queries.router).await.map(|()| Page::default())
            }
            page => page,
        }
    }

    /// Moves past the rows that have expired since the query began. A query does not hold retention
    /// back. Fails if that would leave a hole in the result. If none has, the missing batches were repacked,
    /// and the next fetch finds their block.
    async fn skip_expired(&mut self, router: &Router) -> Result<()> {
        let request = ReadLogs { region: self.region, partitions: vec![self.partition] };
        let logs = router.call_leader(GroupId::Region(self.region), request).await?;
        let log = logs.first().map(|(_, log)| *log).unwrap_or_default();
        if (log.start..log.end).contains(&self.positions.start) {
            return Ok(());
        }
        if self.has_begun || log.kept.position <= self.positions.start {
            return Err(error!(
                NotFound,
                "rows expired before the query had read them; read faster, or raise the stream's retention"
            ));
        }
        self.positions.start = log.kept.position;
        Ok(())
    }

    /// The leader lists the batches, and any replica can decode them.
    async fn fetch(&mut self, queries: &Queries, selection: Arc<Selection>) -> Result<Page> {
        let Self { region, partition, .. } = *self;
        let positions = self.positions.clone();
        let request = ReadBatches {
            region,
            partition,
            positions: positions.clone(),
            times: selection.times.clone(),
        };
        let (batches, next) = queries.router.call_leader(GroupId::Region(region), request).await?;
        let mut page = Page::default();
        if !batches.is_empty() {
            let bytes: u64 = batches.iter().map(|batch| batch.summary.bytes).sum();
            if bytes > SMALL_FETCH_BYTES {
                page.memory =
                    queries.env.memory().reserve(Purpose::Reply, 2 * bytes as usize).await?;
            }
            let parts = queries
                .partitions
                .select_rows(SelectRows { region, partition, batches, positions, selection })
                .await?;
            page.parts = parts.into_iter().map(|IpcBatch(part)| part).collect();
            self.has_begun = true;
        }
        self.positions.start = next;
        Ok(page)
    }
}
