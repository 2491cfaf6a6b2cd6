//! `scan all` and `get`, a page at a time, so that a result of any size takes bounded memory.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use runnel_language::{QueryPlan, Rows, syntax::Query};
use runnel_model::PartitionId;

use super::{Output, Script};
use crate::{
    Node,
    catalog::Stream,
    error::{Result, blocking},
    region::Shape,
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
    cursor: Option<Vec<u8>>,
}

impl Node {
    pub(super) fn query(&self, script: &Script, query: &Query) -> Result<Output> {
        let view = self.view();
        let source = view.catalog.stream(&script.resolve(&query.source)?)?.clone();
        let plan = script.locate(QueryPlan::new(
            query,
            &source.layout,
            view.catalog.cluster().precision,
        ))?;
        let unread = source.partitions().map(|partition| {
            let region = view.catalog.region_of(&source, partition.index);
            let log = view.regions[region].log(partition);
            Unread { region, partition, positions: log.start..log.end, cursor: None }
        });
        let scan = Scan {
            node: self.clone(),
            unread: unread.collect(),
            source,
            plan,
            has_answered: false,
        };
        let next =
            |mut scan: Scan| blocking(move || Ok(scan.next_batch()?.map(|batch| (batch, scan))));
        Ok(stream::try_unfold(scan, next).boxed())
    }
}

impl Scan {
    /// One page's result. It may be empty, so that a caller who has left is noticed between pages.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let page = if self.plan.is_satisfied() { None } else { self.next_page()? };
        let batch = match page {
            Some(rows) => Some(self.plan.run(rows)?),
            None => (!self.has_answered).then(|| RecordBatch::new_empty(self.plan.schema.clone())),
        };
        self.has_answered = true;
        Ok(batch)
    }

    fn next_page(&mut self) -> Result<Option<Rows>> {
        let schema = &self.source.layout.schema;
        let shape = Shape { schema, added_cells: self.plan.cells_per_row() };
        while let Some(Unread { region, partition, positions, cursor }) = self.unread.front_mut() {
            let region = &self.node.regions[*region];
            if self.source.is_table() {
                if let Some(rows) =
                    region.table_page(*partition, &self.plan.key_prefix, shape, cursor)?
                {
                    return Ok(Some(rows));
                }
            } else if let pieces @ [.., last] = &region.page(*partition, positions, shape)?[..] {
                positions.start = last.end;
                return Ok(Some(Rows::concat(schema, pieces.iter().map(|piece| &piece.rows))?));
            }
            self.unread.pop_front();
        }
        Ok(None)
    }
}
