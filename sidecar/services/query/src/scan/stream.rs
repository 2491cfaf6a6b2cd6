//! Reads a stream's rows, one partition after another, up to where each ended when the query began.

use std::{
    collections::{HashMap, VecDeque},
    ops::{Range, RangeInclusive},
};

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_catalog::{Catalog, GroupId, Stream};
use runnel_cluster::Router;
use runnel_env::{Purpose, Reservation};
use runnel_error::{Result, error};
use runnel_language::Rows;
use runnel_model::{PartitionId, Schema};
use runnel_partitions::{ReadBatches, ReadLogs};
use runnel_proto::Reason;
use runnel_region::{Batch, StoredRows};

use crate::service::Queries;

/// Batches up to this size fit the query's own reservation.
const SMALL_FETCH_BYTES: u64 = 2 << 20;

/// The partitions that a query has still to read, in order.
pub(super) struct StreamScan {
    partitions: VecDeque<PartitionScan>,
    /// Batches that have none of these event times need not be read.
    times: RangeInclusive<i64>,
    fetched: Fetched,
}

/// Batches that have been fetched, and not yet handed to the query.
#[derive(Default)]
struct Fetched {
    batches: VecDeque<(Batch, StoredRows)>,
    /// The first of them, once it is decoded. A large batch makes many pages.
    decoded: Option<Rows>,
    /// The positions in them that the query is still to get.
    positions: Range<u64>,
    _memory: Reservation,
}

struct PartitionScan {
    region: usize,
    partition: PartitionId,
    /// The positions that are still to be read.
    positions: Range<u64>,
    has_begun: bool,
}

impl StreamScan {
    pub(super) async fn new(
        router: &Router,
        catalog: &Catalog,
        source: &Stream,
        times: RangeInclusive<i64>,
    ) -> Result<Self> {
        let region_of = |partition: &PartitionId| catalog.region_of(source, partition.index);
        let by_region = source.partitions().into_group_map_by(region_of).into_iter();
        let reads = by_region.sorted_by_key(|(region, _)| *region).map(|(region, partitions)| {
            router.call_leader(GroupId::Region(region), ReadLogs { region, partitions })
        });
        let logs: HashMap<_, _> = try_join_all(reads).await?.into_iter().flatten().collect();
        let scans = source.partitions().map(|partition| {
            let positions = logs.get(&partition).map_or(0..0, |log| log.first_readable()..log.end);
            PartitionScan { region: region_of(&partition), partition, positions, has_begun: false }
        });
        Ok(Self { partitions: scans.collect(), times, fetched: Fetched::default() })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.fetched.positions.is_empty()
            && self.partitions.iter().all(|scan| scan.positions.is_empty())
    }

    /// Fetches the next batches, unless some are left or all have been read.
    pub(super) async fn fetch(&mut self, queries: &Queries) -> Result<()> {
        while self.fetched.positions.is_empty()
            && let Some(scan) = self.partitions.front_mut()
        {
            // This frees the last batches' memory before more is waited for.
            self.fetched = Fetched::default();
            if scan.positions.is_empty() {
                self.partitions.pop_front();
                continue;
            }
            match scan.fetch(queries, self.times.clone()).await {
                Err(error) if error.reason == Reason::NotFound => {
                    scan.skip_expired(&queries.router).await?
                }
                fetched => self.fetched = fetched?,
            }
        }
        Ok(())
    }

    /// Decodes up to `max_rows` of the rows that are fetched. Blocks.
    pub(super) fn decode(&mut self, schema: &Schema, max_rows: u64) -> Result<Option<Rows>> {
        let Fetched { batches, decoded, positions, .. } = &mut self.fetched;
        let page_end = positions.end.min(positions.start + max_rows);
        let mut parts = Vec::new();
        while positions.start < page_end
            && let Some((batch, payload)) = batches.front()
        {
            let stored = decoded.take().map_or_else(|| batch.decode(payload), Ok)?;
            let end = page_end.min(batch.positions().end);
            parts.push(batch.part(&stored, &(positions.start..end), schema)?);
            positions.start = end;
            if end < batch.positions().end {
                *decoded = Some(stored);
            } else {
                batches.pop_front();
            }
        }
        Ok((!parts.is_empty()).then(|| Rows::concat(schema, &parts)).transpose()?)
    }
}

impl PartitionScan {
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

    /// The leader lists the batches. Their rows come from this node's replica if it has them.
    async fn fetch(
        &mut self,
        Queries { env, router, regions, .. }: &Queries,
        times: RangeInclusive<i64>,
    ) -> Result<Fetched> {
        let Self { region, partition, .. } = *self;
        let request = ReadBatches { region, partition, positions: self.positions.clone(), times };
        let (batches, next) = router.call_leader(GroupId::Region(region), request).await?;
        let bytes: u64 = batches.iter().map(|batch| batch.summary.bytes).sum();
        let _memory = match bytes {
            ..=SMALL_FETCH_BYTES => Reservation::default(),
            _ => env.memory().reserve(Purpose::Reply, 2 * bytes as usize).await?,
        };
        let keys = batches.iter().map(|batch| batch.payload_key(partition)).collect();
        let payloads = regions.payloads(region, keys).await?;
        let start = batches.first().map_or(next, |first| first.start.max(self.positions.start));
        let positions = start..batches.last().map_or(next, |last| last.positions().end.min(next));
        self.positions.start = next;
        self.has_begun |= !batches.is_empty();
        Ok(Fetched {
            batches: batches.into_iter().zip(payloads).collect(),
            decoded: None,
            positions,
            _memory,
        })
    }
}
