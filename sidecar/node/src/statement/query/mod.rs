//! Queries, a page at a time, so that a result of any size takes bounded memory.

mod stream;
mod table;

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::StreamExt;
use runnel_language::{QueryPlan, Rows, syntax::Query};
use runnel_model::{Privilege, Schema, time};
use stream::StreamScan;
use table::TableScan;

use super::{Output, Script};
use crate::{
    Node,
    access::Caller,
    catalog::Stream,
    error::{Result, blocking},
    region::Shape,
};

struct Running {
    node: Node,
    caller: Caller,
    source: Arc<Stream>,
    scan: Scan,
    plan: QueryPlan,
    has_answered: bool,
}

enum Scan {
    Stream(StreamScan),
    Table(TableScan),
}

/// A page that has been fetched but not decoded.
type Page = Box<dyn FnOnce(&Schema) -> Result<Rows> + Send>;

impl Node {
    pub(super) async fn query(
        &self,
        caller: &Caller,
        script: &Script,
        query: &Query,
    ) -> Result<Output> {
        let catalog = self.current_catalog().await?;
        let (rights, name) = (self.rights(caller, &catalog)?, script.resolve(&query.source)?);
        rights.require(Privilege::Select, &name)?;
        let source = match catalog.streams.find(&name) {
            Some(source) => source.clone(),
            None => script.stream(&catalog.visible_to(&rights), &query.source)?.clone(),
        };
        let plan = script.locate(QueryPlan::new(
            query,
            &source.layout,
            catalog.cluster().precision,
            time::now(),
        ))?;
        let scan = match source.is_table() {
            true => Scan::Table(TableScan::new(&catalog, &source, &plan)),
            false => Scan::Stream(StreamScan::new(self, &catalog, &source).await?),
        };
        let running = Running {
            node: self.clone(),
            caller: caller.clone(),
            source,
            scan,
            plan,
            has_answered: false,
        };
        Ok(futures::stream::try_unfold(running, Running::next_batch).boxed())
    }
}

impl Running {
    /// It may be empty, so that a caller who has left is noticed between pages.
    async fn next_batch(mut self) -> Result<Option<(RecordBatch, Self)>> {
        if self.has_answered && self.plan.has_ended() {
            return Ok(None);
        }
        self.node.recent_rights(&self.caller)?.require(Privilege::Select, &self.source.name)?;
        let page = if self.plan.wants_input() { self.next_page().await? } else { None };
        let is_last = match &self.scan {
            Scan::Stream(scan) => scan.has_ended(),
            Scan::Table(scan) => scan.has_ended(),
        };
        blocking(move || {
            self.plan
                .give(page.map(|decode| decode(&self.source.layout.schema)).transpose()?, is_last);
            let batch = self.plan.take()?;
            if batch.is_none() && self.has_answered && self.plan.has_ended() {
                return Ok(None);
            }
            self.has_answered = true;
            Ok(Some((
                batch.unwrap_or_else(|| RecordBatch::new_empty(self.plan.schema.clone())),
                self,
            )))
        })
        .await
    }

    async fn next_page(&mut self) -> Result<Option<Page>> {
        let shape =
            Shape { schema: &self.source.layout.schema, added_cells: self.plan.cells_per_row() };
        match &mut self.scan {
            Scan::Stream(scan) => scan.next_page(&self.node, shape).await,
            Scan::Table(scan) => scan
                .next_page(&self.node, shape, self.source.oldest_row_nanos(time::now()))
                .await
                .map(Some),
        }
    }
}
