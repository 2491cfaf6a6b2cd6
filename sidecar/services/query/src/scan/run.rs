//! Plans a query, and gives the plan pages until it has ended.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::StreamExt;
use runnel_catalog::{Caller, Stream};
use runnel_env::{Purpose, Reservation};
use runnel_error::Result;
use runnel_language::{QueryPlan, syntax::Query};
use runnel_model::{Privilege, limits};
use runnel_region::{PageLimits, RowShape};

use super::{stream::StreamScan, table::TableScan};
use crate::{
    script::{Output, Script},
    service::Queries,
};

/// Sorts may hold this much within the query's own reservation.
const SMALL_SORT_BYTES: usize = 2 << 20;
/// The largest sort, with what the allocator adds to each row.
const LARGE_SORT_BYTES: usize = limits::SORT_BYTES / 2 * 3;
/// A query's pages are this much smaller than a pipeline's, since a slow client keeps one in memory.
const PAGE_DIVISOR: usize = 8;

struct RunningQuery {
    queries: Queries,
    caller: Caller,
    source: Arc<Stream>,
    scan: Scan,
    plan: QueryPlan,
    /// Taken once its sorts hold more than a little.
    sort_memory: Option<Reservation>,
    /// Every query returns at least one batch, so that its caller learns the result's columns.
    has_returned_batch: bool,
}

enum Scan {
    Stream(Box<StreamScan>),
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
            let scan = StreamScan::new(&self.router, &catalog, &source, plan.times.clone());
            Scan::Stream(scan.await?.into())
        };
        let running = RunningQuery {
            queries: self.clone(),
            caller: caller.clone(),
            source,
            scan,
            plan,
            sort_memory: None,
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

        let env = self.queries.env.clone();
        if self.sort_memory.is_none() && self.plan.sort_bytes() > SMALL_SORT_BYTES {
            self.sort_memory = Some(env.memory().reserve(Purpose::Sort, LARGE_SORT_BYTES).await?);
        }
        if self.plan.wants_input() {
            self.fetch().await?;
        }
        env.compute(move || Ok(self.process()?.map(|batch| (batch, self)))).await?
    }

    fn has_ended(&self) -> bool {
        self.has_returned_batch && self.plan.has_ended()
    }

    fn shape(&self) -> RowShape<'_> {
        RowShape { schema: &self.source.layout.schema, added_cells: self.plan.cells_per_row() }
    }

    async fn fetch(&mut self) -> Result<()> {
        let partition_count = self.source.layout.partitioning.count.into();
        let limits = PageLimits::of(
            self.shape(),
            PAGE_DIVISOR * self.plan.partition.map_or(partition_count, |_| 1),
        );
        match &mut self.scan {
            Scan::Stream(scan) => scan.fetch(&self.queries).await,
            Scan::Table(scan) => {
                let Queries { env, router, regions, .. } = &self.queries;
                let oldest_nanos = self.source.oldest_row_nanos(env.unix_nanos());
                scan.fetch(router, regions.count(), limits, oldest_nanos).await
            }
        }
    }

    /// Decodes a page if the plan wants one, and runs the plan. Returns `None` once the query has ended.
    fn process(&mut self) -> Result<Option<RecordBatch>> {
        let layout = &self.source.layout;
        let max_rows = self.shape().rows_per_page().div_ceil(PAGE_DIVISOR);
        let rows = match &mut self.scan {
            _ if !self.plan.wants_input() => None,
            Scan::Stream(scan) => scan.decode(&layout.query_schema(), max_rows as u64)?,
            Scan::Table(scan) => Some(scan.decode(layout)?),
        };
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
