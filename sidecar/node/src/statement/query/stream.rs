//! A stream's rows, partition by partition, up to its ends when the query began.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
};

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_language::Rows;
use runnel_model::PartitionId;
use runnel_proto::Reason;

use super::Page;
use crate::{
    Node,
    catalog::{Catalog, GroupId, Stream},
    error::Result,
    region::{ReadBatches, ReadLogs, Shape, pieces},
};

pub(super) struct StreamScan(VecDeque<Unread>);

/// What is left of one partition.
struct Unread {
    region: usize,
    partition: PartitionId,
    positions: Range<u64>,
}

impl StreamScan {
    pub(super) async fn new(node: &Node, catalog: &Catalog, source: &Stream) -> Result<Self> {
        let region_of = |partition: &PartitionId| catalog.region_of(source, partition.index);
        let by_region = source.partitions().into_group_map_by(region_of).into_iter();
        let asks = by_region.map(|(region, partitions)| {
            node.ask_leader(GroupId::Region(region), ReadLogs { region, partitions })
        });
        let logs: HashMap<_, _> = try_join_all(asks).await?.into_iter().flatten().collect();
        let unread = source.partitions().map(|partition| {
            let positions = logs.get(&partition).map_or(0..0, |log| log.first_readable()..log.end);
            Unread { region: region_of(&partition), partition, positions }
        });
        Ok(Self(unread.collect()))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.iter().all(|unread| unread.positions.is_empty())
    }

    pub(super) async fn next_page(
        &mut self,
        node: &Node,
        shape: Shape<'_>,
    ) -> Result<Option<Page>> {
        while let Some(unread) = self.0.front_mut() {
            if unread.positions.is_empty() {
                self.0.pop_front();
                continue;
            }
            match unread.page(node, shape).await {
                Err(error)
                    if error.reason == Reason::NotFound && unread.skip_expired(node).await? => {}
                page => return page.map(Some),
            }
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

    async fn page(&mut self, node: &Node, shape: Shape<'_>) -> Result<Page> {
        let (region, partition, mut positions) =
            (self.region, self.partition, shape.limit(&self.positions));
        let ask = ReadBatches { region, partition, positions: positions.clone() };
        let batches = node.ask_leader(GroupId::Region(region), ask).await?;
        let payloads = node
            .payloads(region, batches.iter().map(|it| it.payload_key(partition)).collect())
            .await?;
        positions.end = batches.last().map_or(positions.end, |last| last.piece_end(positions.end));
        self.positions.start = positions.end;
        Ok(Box::new(move |schema| {
            let pieces = pieces(&batches, payloads, &positions, schema)?;
            Ok(Rows::concat(schema, pieces.iter().map(|piece| &piece.rows))?)
        }))
    }
}
