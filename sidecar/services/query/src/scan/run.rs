//! Plans a query, and gives the plan pages until it has ended.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::StreamExt;
use runnel_catalog::{Caller, Stream};
use runnel_error::{Result, blocking};
use runnel_language::{QueryPlan, syntax::Query};
use runnel_model::Privilege;
use runnel_region::RowShape;

use super::{page::Page, stream::StreamScan, table::TableScan};
use crate::{
    script::{Output, Script},
    service::Queries,
};

struct RunningQuery {
    queries: Queries,
    caller: Caller,
    source: Arc<Stream>,
    scan: Scan,
    plan: QueryPlan,
    /// Every query returns at least one batch, so that its caller learns the result's columns.
    has_returned_batch: bool,
}

enum Scan {
    Stream(StreamScan),
    Table(TableScan),
}

impl Queries {
    /// Checks and plans a query. Its rows are read only as the output is polled.
    pub(crate) async fn query(
        &self,
        caller: &Caller,
        script: &Script,
        query: &Query,
    ) -> Result<Output> {
        let catalog = self.catalog.current().await?;
        let rights = self.authorizer.rights(caller, &catalog)?;
        let name = script.resolve(&query.source)?;
        rights.require(Privilege::Select, &name)?;
        let source = match catalog.streams.find(&name) {
            Some(source) => source.clone(),
            // This fails, with a hint that names only streams that the caller may know of.
            None => script.stream(&catalog.visible_to(&rights), &query.source)?.clone(),
        };

        let precision = catalog.cluster().precision;
        let plan = QueryPlan::new(query, &source.layout, precision, self.env.unix_nanos());
        let plan = script.locate(plan)?;
        let scan = if source.is_table() {
            Scan::Table(TableScan::new(&catalog, &source, &plan))
        } else {
            Scan::Stream(StreamScan::new(&self.router, &catalog, &source).await?)
        };
        let running = RunningQuery {
            queries: self.clone(),
            caller: caller.clone(),
            source,
            scan,
            plan,
            has_returned_batch: false,
        };
        Ok(futures::stream::try_unfold(running, RunningQuery::next_batch).boxed())
    }
}

impl RunningQuery {
    /// Reads at most one page. If that gives no rows the batch is empty, so that a gateway can notice
    /// between pages that its client has left.
    #[tracing::instrument(level = "debug", skip_all, fields(stream = %self.source.name))]
    async fn next_batch(mut self) -> Result<Option<(RecordBatch, Self)>> {
        if self.has_ended() {
            return Ok(None);
        }
        // The privilege may have been revoked since the last page.
        let rights = self.queries.authorizer.recent_rights(&self.caller)?;
        rights.require(Privilege::Select, &self.source.name)?;

        let page = if self.plan.wants_input() { self.next_page().await? } else { None };
        let env = self.queries.env.clone();
        blocking(&env, move || Ok(self.process(page)?.map(|batch| (batch, self)))).await
    }

    fn has_ended(&self) -> bool {
        self.has_returned_batch && self.plan.has_ended()
    }

    async fn next_page(&mut self) -> Result<Option<Page>> {
        let Queries { env, router, regions, .. } = &self.queries;
        let shape =
            RowShape { schema: &self.source.layout.schema, added_cells: self.plan.cells_per_row() };
        match &mut self.scan {
            Scan::Stream(scan) => scan.next_page(router, regions, shape).await,
            Scan::Table(scan) => {
                let oldest_nanos = self.source.oldest_row_nanos(env.unix_nanos());
                scan.next_page(router, regions.count(), shape, oldest_nanos).await.map(Some)
            }
        }
    }

    /// Decodes the page and runs the plan on it. Returns `None` once the query has ended.
    fn process(&mut self, page: Option<Page>) -> Result<Option<RecordBatch>> {
        let rows = page.map(|decode| decode(&self.source.layout)).transpose()?;
        let is_last = match &self.scan {
            Scan::Stream(scan) => scan.has_ended(),
            Scan::Table(scan) => scan.has_ended(),
        };
        self.plan.give(rows, is_last);
        let batch = self.plan.take()?;
        if batch.is_none() && self.has_ended() {
            return Ok(None);
        }
        self.has_returned_batch = true;
        Ok(Some(batch.unwrap_or_else(|| RecordBatch::new_empty(self.plan.schema.clone()))))
    }
}
