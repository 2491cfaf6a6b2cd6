//! A table's rows, merged from its partitions into the order of their keys.

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_language::{KeyRange, QueryPlan, Record, decode_table_rows};
use runnel_model::PartitionId;

use super::Page;
use crate::{
    Node,
    catalog::{Catalog, GroupId, Stream},
    error::Result,
    region::{PageLimits, ReadTable, Shape},
};

pub(super) struct TableScan(Vec<Unread>);

/// What is left of one partition.
struct Unread {
    region: usize,
    partition: PartitionId,
    fetched: Vec<Record>,
    rest: Option<KeyRange>,
}

impl TableScan {
    pub(super) fn new(catalog: &Catalog, table: &Stream, plan: &QueryPlan) -> Self {
        let partitions =
            table.partitions().filter(|it| plan.partition.is_none_or(|only| only == it.index));
        let unread = |partition: PartitionId| Unread {
            region: catalog.region_of(table, partition.index),
            partition,
            fetched: Vec::new(),
            rest: Some(plan.keys.clone()),
        };
        Self(partitions.map(unread).collect())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.iter().all(|unread| unread.fetched.is_empty() && unread.rest.is_none())
    }

    pub(super) async fn next_page(
        &mut self,
        node: &Node,
        shape: Shape<'_>,
        oldest_nanos: i64,
    ) -> Result<Page> {
        let limits = PageLimits::of(shape, self.0.len());
        for some in self.0.chunks_mut(node.regions.len()) {
            try_join_all(some.iter_mut().map(|unread| unread.top_up(node, limits, oldest_nanos)))
                .await?;
        }
        // No row can go out before a key that may still come from another partition.
        let next_keys = self.0.iter().filter_map(|unread| match unread.rest.as_ref()? {
            KeyRange::One(key) | KeyRange::Between(key, _) => Some(key.clone()),
        });
        let bound = next_keys.min();
        let ready = self.0.iter_mut().map(|Unread { fetched, .. }| {
            let count =
                fetched.partition_point(|(key, _)| bound.as_ref().is_none_or(|bound| key < bound));
            fetched.drain(..count).collect_vec()
        });
        let ready = ready.collect_vec();
        Ok(Box::new(move |schema| {
            let merged = ready.into_iter().kmerge_by(|one, other| one.0 < other.0);
            Ok(decode_table_rows(schema, &merged.map(|(_, value)| value).collect_vec())?.into())
        }))
    }
}

impl Unread {
    async fn top_up(&mut self, node: &Node, limits: PageLimits, oldest_nanos: i64) -> Result<()> {
        let bytes: usize = self.fetched.iter().map(|(key, value)| key.len() + value.len()).sum();
        let is_low = self.fetched.len() <= limits.rows / 2 && bytes <= limits.bytes / 2;
        let Some(keys) = self.rest.clone().filter(|_| is_low) else { return Ok(()) };
        let ask = ReadTable {
            region: self.region,
            partition: self.partition,
            keys,
            oldest_nanos,
            limits,
        };
        let page = node.ask_leader(GroupId::Region(self.region), ask).await?;
        self.fetched.extend(page.records);
        self.rest = page.rest;
        Ok(())
    }
}
