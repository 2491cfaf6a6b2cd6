//! `scan all` and `get`, a page at a time, so that a result of any size takes bounded memory.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::{StreamExt, future::try_join_all, stream};
use itertools::Itertools;
use runnel_language::{QueryPlan, Rows, decode_table_rows, syntax::Query};
use runnel_model::PartitionId;
use runnel_proto::Reason;

use super::{Output, Script};
use crate::{
    Node,
    catalog::{Catalog, GroupId, Stream},
    error::{Result, blocking},
    region::{ReadBatches, ReadLogs, ReadTable, Shape, pieces},
};

struct Scan {
    node: Node,
    source: Arc<Stream>,
    plan: QueryPlan,
    unread: VecDeque<Unread>,
    has_answered: bool,
}

/// What is left of one partition.
struct Unread {
    region: usize,
    partition: PartitionId,
    /// For a stream: up to its end when the query began.
    positions: Range<u64>,
    /// For a table: the last key that was read.
    after: Option<Bytes>,
}

/// A page that has been fetched but not decoded.
type Page = Box<dyn FnOnce(&Stream) -> Result<Rows> + Send>;

impl Node {
    pub(super) async fn query(&self, script: &Script, query: &Query) -> Result<Output> {
        let catalog = self.current_catalog().await?;
        let source = catalog.stream(&script.resolve(&query.source)?)?.clone();
        let plan =
            script.locate(QueryPlan::new(query, &source.layout, catalog.cluster().precision))?;
        let unread = self.unread(&catalog, &source).await?;
        let scan = Scan { node: self.clone(), unread, source, plan, has_answered: false };
        Ok(stream::try_unfold(scan, Scan::next_batch).boxed())
    }

    async fn unread(&self, catalog: &Catalog, source: &Stream) -> Result<VecDeque<Unread>> {
        let region_of = |partition: &PartitionId| catalog.region_of(source, partition.index);
        let by_region =
            source.partitions().filter(|_| !source.is_table()).into_group_map_by(region_of);
        let asks = by_region.into_iter().map(|(region, partitions)| {
            self.ask_leader(GroupId::Region(region), ReadLogs { region, partitions })
        });
        let logs: HashMap<_, _> = try_join_all(asks).await?.into_iter().flatten().collect();
        let unread = source.partitions().map(|partition| {
            let positions = logs.get(&partition).map_or(0..0, |log| log.first_readable()..log.end);
            Unread { region: region_of(&partition), partition, positions, after: None }
        });
        Ok(unread.collect())
    }
}

impl Scan {
    /// One page's result. It may be empty, so that a caller who has left is noticed between pages.
    async fn next_batch(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let page = if self.plan.is_satisfied() { None } else { self.next_page().await? };
        blocking(move || {
            let batch = match page {
                Some(decode) => Some(self.plan.run(decode(&self.source)?)?),
                None => {
                    (!self.has_answered).then(|| RecordBatch::new_empty(self.plan.schema.clone()))
                }
            };
            self.has_answered = true;
            Ok(batch.map(|batch| (batch, self)))
        })
        .await
    }

    async fn next_page(&mut self) -> Result<Option<Page>> {
        let shape =
            Shape { schema: &self.source.layout.schema, added_cells: self.plan.cells_per_row() };
        while let Some(unread) = self.unread.front_mut() {
            let page = match self.source.is_table() {
                true => unread.table_page(&self.node, &self.plan.key_prefix, shape).await?,
                false => match unread.stream_page(&self.node, shape).await {
                    Err(error)
                        if error.reason == Reason::NotFound
                            && unread.skip_expired(&self.node).await? =>
                    {
                        continue;
                    }
                    page => page?,
                },
            };
            if page.is_some() {
                return Ok(page);
            }
            self.unread.pop_front();
        }
        Ok(None)
    }
}

impl Unread {
    /// For a scan that retention has overtaken. Says whether it has.
    async fn skip_expired(&mut self, node: &Node) -> Result<bool> {
        let ask = ReadLogs { region: self.region, partitions: vec![self.partition] };
        let logs = node.ask_leader(GroupId::Region(self.region), ask).await?;
        let kept = logs
            .into_iter()
            .map(|(_, log)| log.kept.position)
            .find(|it| *it > self.positions.start);
        self.positions.start = kept.unwrap_or(self.positions.start);
        Ok(kept.is_some())
    }

    async fn table_page(
        &mut self,
        node: &Node,
        prefix: &[u8],
        shape: Shape<'_>,
    ) -> Result<Option<Page>> {
        let Self { region, partition, .. } = *self;
        let (prefix, after) = (Bytes::copy_from_slice(prefix), self.after.take());
        let ask = ReadTable { region, partition, prefix, after, most_rows: shape.rows_per_page() };
        let page = node.ask_leader(GroupId::Region(region), ask).await?;
        self.after = page.last_key;
        if page.rows.is_empty() {
            return Ok(None);
        }
        Ok(Some(Box::new(move |source| {
            Ok(decode_table_rows(&source.layout.schema, &page.rows)?.into())
        })))
    }

    async fn stream_page(&mut self, node: &Node, shape: Shape<'_>) -> Result<Option<Page>> {
        let (Self { region, partition, .. }, mut positions) =
            (&*self, shape.limit(&self.positions));
        if positions.is_empty() {
            return Ok(None);
        }
        let ask =
            ReadBatches { region: *region, partition: *partition, positions: positions.clone() };
        let batches = node.ask_leader(GroupId::Region(*region), ask).await?;
        let payloads = node
            .payloads(*region, batches.iter().map(|it| it.payload_key(*partition)).collect())
            .await?;
        positions.end = batches.last().map_or(positions.end, |last| last.piece_end(positions.end));
        self.positions.start = positions.end;
        Ok(Some(Box::new(move |source| {
            let pieces = pieces(&batches, payloads, &positions, &source.layout.schema)?;
            Ok(Rows::concat(&source.layout.schema, pieces.iter().map(|piece| &piece.rows))?)
        })))
    }
}
