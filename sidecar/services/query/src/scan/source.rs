//! A stream or a table, as the leaf of an execution plan.

use std::{collections::HashSet, fmt, sync::Arc};

use arrow::datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef};
use async_trait::async_trait;
use datafusion::{
    catalog::{Session, TableProvider},
    common::Result as PlanResult,
    logical_expr::{Expr, TableProviderFilterPushDown, TableType},
    physical_plan::ExecutionPlan,
};
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use itertools::Itertools;
use runnel_catalog::{Catalog, GroupId, Stream};
use runnel_env::Purpose;
use runnel_error::{Result, error};
use runnel_language::{KeyRange, QueryPlan, StreamKind};
use runnel_model::{Category, PartitionId};
use runnel_partitions::{IpcBatch, ReadTable, SelectTableRows, Selection};
use runnel_region::{PageLimits, RowShape};
use runnel_sql::{TableOptions, leaf, with_offsets};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    pushdown::Bounds,
    shaper::{PAGE_DIVISOR, Shaper},
    stream::{Page, PartitionScan, SMALL_FETCH_BYTES},
    table::TableScan,
};
use crate::{
    failure::{from_engine, into_engine},
    service::Queries,
};

type Plan = Arc<dyn ExecutionPlan>;
type PendingPage = BoxFuture<'static, Result<Option<(Page, Scan)>>>;

#[derive(Clone)]
pub(crate) struct Source {
    queries: Queries,
    /// Where calls to the cluster are made, because its connections must not run in the background.
    foreground: Handle,
    catalog: Arc<Catalog>,
    stream: Arc<Stream>,
    /// The columns that the query sees.
    schema: SchemaRef,
    last_rows: Option<u64>,
}

/// What one of a plan's partitions reads.
#[derive(Clone)]
enum Scan {
    Stream(PartitionScan, Arc<Selection>),
    /// One partition of a table.
    Table(Option<SelectTableRows>),
    /// Partitions of a table, in the order of their keys.
    Merged(TableScan),
}

impl Scan {
    /// The next page, and the scan that goes on after it. `None` at the end.
    async fn advance(mut self, queries: Queries) -> Result<Option<(Page, Self)>> {
        let of_rows = |rows| Page { parts: vec![rows], ..Page::default() };
        let page = match &mut self {
            Self::Stream(scan, selection) if !scan.has_ended() => {
                scan.next_page(&queries, selection.clone()).await?
            }
            Self::Table(next) => {
                let Some(request) = next.take() else { return Ok(None) };
                let region = GroupId::Region(request.read.region);
                let (IpcBatch(rows), rest) =
                    queries.router.call_leader(region, request.clone()).await?;
                *next = rest.map(|keys| SelectTableRows {
                    read: ReadTable { keys, ..request.read },
                    ..request
                });
                of_rows(rows)
            }
            Self::Merged(scan) if !scan.has_ended() => of_rows(scan.next_rows(&queries).await?),
            _ => return Ok(None),
        };
        Ok(Some((page, self)))
    }
}

/// When a scan reads its next page.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    /// When the plan asks for it, and on the task that asks, which must be in the foreground.
    Inline,
    OnDemand,
    /// While the plan is working on the page before, if there is memory for both.
    Ahead,
}

impl Source {
    pub(crate) fn new(
        queries: &Queries,
        foreground: &Handle,
        catalog: &Arc<Catalog>,
        stream: &Arc<Stream>,
        options: Option<&TableOptions>,
    ) -> Self {
        let has_offsets = !stream.is_table() && options.is_none_or(|options| options.has_offsets);
        let mut schema = with_offsets(&stream.layout.query_schema(), has_offsets);
        if let Some(TableOptions { time_zone, .. }) = options {
            let in_zone = |field: &Field| match field.data_type() {
                DataType::Timestamp(unit, _) => field
                    .clone()
                    .with_data_type(DataType::Timestamp(*unit, Some(time_zone.clone()))),
                _ => field.clone(),
            };
            // A column's metadata would get in the way of unions, and tells a query nothing.
            let plain = |field: Field| {
                Field::new(field.name(), field.data_type().clone(), field.is_nullable())
            };
            schema = ArrowSchema::new(
                schema.fields().iter().map(|field| plain(in_zone(field))).collect_vec(),
            )
            .into();
        }
        Self {
            queries: queries.clone(),
            foreground: foreground.clone(),
            catalog: catalog.clone(),
            stream: stream.clone(),
            schema,
            last_rows: None,
        }
    }

    pub(crate) fn with_last_rows(self, last_rows: Option<u64>) -> Self {
        Self { last_rows, ..self }
    }

    /// The rows of a `scan` or a `get`: a stream's by partition and position, and a table's by key.
    pub(crate) async fn in_order(&self, query: &QueryPlan) -> Result<Plan> {
        let is_asked =
            |partition: &PartitionId| query.partition.is_none_or(|only| only == partition.index);
        let partitions = self.stream.partitions().filter(is_asked).collect_vec();
        let shape =
            RowShape { schema: &self.stream.layout.schema, added_cells: query.cells_per_row() };
        let scans = if self.stream.is_table() {
            let limits = PageLimits::of(shape, PAGE_DIVISOR * partitions.len());
            vec![Scan::Merged(TableScan::new(
                &self.catalog,
                &self.stream,
                &partitions,
                &query.keys,
                limits,
            ))]
        } else {
            let selection = Arc::new(Selection {
                columns: names(&self.schema).collect(),
                dictionaries: HashSet::new(),
                times: query.times.clone(),
                values: Vec::new(),
                limit: None,
            });
            let scans = PartitionScan::begin(
                &self.queries.router,
                &self.catalog,
                &self.stream,
                &partitions,
            )
            .await?;
            scans.into_iter().map(|scan| Scan::Stream(scan, selection.clone())).collect()
        };
        let pace =
            if matches!(query.keys, KeyRange::One(_)) { Pace::Inline } else { Pace::OnDemand };
        self.leaf(self.schema.clone(), vec![scans], shape.added_cells, pace).map_err(from_engine)
    }

    /// The scans of a `SELECT`, which may run in any order, and on this many `cores`.
    async fn scans(
        &self,
        schema: &SchemaRef,
        bounds: Bounds,
        limit: Option<usize>,
        cores: usize,
    ) -> Result<Vec<Scan>> {
        let partitions = bounds.partitions(&self.stream);
        let dictionaries = schema
            .fields()
            .iter()
            .filter(|field| matches!(field.data_type(), DataType::Dictionary(..)));
        let selection = Arc::new(Selection {
            columns: names(schema).collect(),
            dictionaries: dictionaries.map(|field| field.name().clone()).collect(),
            times: bounds.times(),
            values: bounds.short_lists(),
            limit,
        });
        match &self.stream.layout.kind {
            StreamKind::Table { key } => {
                let keys = bounds.keys(key)?;
                let mut limits = PageLimits::of(
                    RowShape { schema: &self.stream.layout.schema, added_cells: 0 },
                    PAGE_DIVISOR,
                );
                limits.rows = limits.rows.min(limit.unwrap_or(usize::MAX)).max(1);
                let oldest_nanos = self.stream.oldest_row_nanos(self.queries.env.unix_nanos());
                let scan = |partition: PartitionId| {
                    let region = self.catalog.region_of(&self.stream, partition.index);
                    let read =
                        ReadTable { region, partition, keys: keys.clone(), oldest_nanos, limits };
                    Scan::Table(Some(SelectTableRows {
                        read,
                        table: self.stream.clone(),
                        selection: selection.clone(),
                    }))
                };
                Ok(partitions.into_iter().map(scan).collect())
            }
            _ => {
                let Self { queries, catalog, stream, .. } = self.clone();
                let scans = self
                    .in_foreground(async move {
                        PartitionScan::begin(&queries.router, &catalog, &stream, &partitions).await
                    })
                    .await?;
                let shares = scans
                    .into_iter()
                    .map(|scan| scan.last(self.last_rows.unwrap_or(u64::MAX)))
                    .flat_map(|scan| scan.split(if limit.is_some() { 1 } else { cores }));
                Ok(shares.map(|scan| Scan::Stream(scan, selection.clone())).collect())
            }
        }
    }

    /// The same rows, in which the tags and attributes among `columns` are dictionaries.
    pub(super) fn with_dictionaries(&self, columns: &HashSet<&str>) -> Self {
        let stored = &self.stream.layout.schema;
        let has_few_values = |name: &str| {
            stored.column(name).is_some_and(|column| column.category != Category::Field)
        };
        let encode = |field: &Arc<Field>| match columns.contains(&**field.name())
            && has_few_values(field.name())
        {
            true => Field::new_dictionary(
                field.name(),
                DataType::Int32,
                DataType::Utf8,
                field.is_nullable(),
            )
            .into(),
            false => field.clone(),
        };
        let schema = ArrowSchema::new(self.schema.fields().iter().map(encode).collect_vec());
        Self { schema: schema.into(), ..self.clone() }
    }

    /// A plan with the columns of `schema`, each of whose partitions runs a list of scans.
    fn leaf(
        &self,
        schema: SchemaRef,
        lists: Vec<Vec<Scan>>,
        added_cells: usize,
        pace: Pace,
    ) -> PlanResult<Plan> {
        let shaper = Arc::new(Shaper::new(&self.stream, schema.clone(), added_cells));
        let starts = lists.into_iter().map(|scans| {
            let source = self.clone();
            let shaper = shaper.clone();
            move |_| {
                let source = source.clone();
                let shaper = shaper.clone();
                let pages = stream::iter(scans.clone())
                    .flat_map(move |scan| source.clone().pages(scan, pace));
                pages
                    .map_ok(move |page| shaper.clone().batches(page))
                    .try_flatten()
                    .map_err(into_engine)
                    .boxed()
            }
        });
        leaf(schema, starts)
    }

    fn pages(self, scan: Scan, pace: Pace) -> BoxStream<'static, Result<Page>> {
        let spare = (pace == Pace::Ahead).then(|| {
            self.queries.env.memory().try_reserve(Purpose::Operators, SMALL_FETCH_BYTES as usize)
        });
        let pace = if matches!(spare, Some(None)) { Pace::OnDemand } else { pace };
        let next = move |(pending, source): (PendingPage, Self)| {
            let _held = &spare;
            async move {
                Ok(pending.await?.map(|(page, scan)| (page, (source.read(scan, pace), source))))
            }
        };
        stream::try_unfold((self.read(scan, pace), self), next).boxed()
    }

    fn read(&self, scan: Scan, pace: Pace) -> PendingPage {
        let work = scan.advance(self.queries.clone());
        match pace {
            Pace::Inline => work.boxed(),
            Pace::OnDemand => {
                let source = self.clone();
                async move { source.in_foreground(work).await }.boxed()
            }
            Pace::Ahead => self.in_foreground(work).boxed(),
        }
    }

    /// Starts `work` at once. Dropping the result cancels it.
    fn in_foreground<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let task = AbortOnDropHandle::new(self.foreground.spawn(work.in_current_span()));
        async { task.await.map_err(|cause| error!(Unavailable, "{cause}"))? }
    }
}

#[async_trait]
impl TableProvider for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Plan> {
        let schema = match projection {
            Some(columns) => self.schema.project(columns)?.into(),
            None => self.schema.clone(),
        };
        let cores = state.config().target_partitions();
        let bounds = Bounds::of(filters, &self.stream.layout.schema);
        let scans = self.scans(&schema, bounds, limit, cores).await.map_err(into_engine)?;
        let mut lists = vec![Vec::new(); scans.len().clamp(1, cores)];
        for (scan, list) in scans.into_iter().zip((0..lists.len()).cycle()) {
            lists[list].push(scan);
        }
        self.leaf(schema, lists, 0, if limit.is_some() { Pace::OnDemand } else { Pace::Ahead })
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.stream.name)
    }
}

fn names(schema: &ArrowSchema) -> impl Iterator<Item = String> {
    schema.fields().iter().map(|field| field.name().clone())
}
