//! A stream or a table, as the leaf of an execution plan.

use std::{collections::HashSet, fmt, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array},
    compute::{cast, take_record_batch},
    datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef},
};
use async_trait::async_trait;
use datafusion::{
    catalog::{Session, TableProvider},
    common::Result as PlanResult,
    logical_expr::{Expr, TableProviderFilterPushDown, TableType},
    physical_plan::ExecutionPlan,
};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use itertools::Itertools;
use runnel_catalog::{Catalog, Stream};
use runnel_error::{Result, error};
use runnel_language::{KeyRange, QueryPlan, StreamKind};
use runnel_model::{OFFSET, PartitionId, Schema, ipc};
use runnel_partitions::Selection;
use runnel_region::{PageLimits, RowShape};
use runnel_sql::{TableOptions, leaf, with_offsets};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    pushdown::Bounds,
    stream::{Page, PartitionScan},
    table::TableScan,
};
use crate::{
    failure::{from_engine, into_engine},
    service::Queries,
};

/// A query's pages are this much smaller than a pipeline's, since a slow client keeps one in memory.
const PAGE_DIVISOR: usize = 8;
/// The most that an operator is given at once, unless one row is larger.
const PIECE_BYTES: usize = 3 << 20;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone)]
pub(crate) struct Source {
    queries: Queries,
    /// Where calls to the cluster are made, because its connections must not run in the background.
    foreground: Handle,
    catalog: Arc<Catalog>,
    stream: Arc<Stream>,
    /// The columns that the query sees.
    schema: SchemaRef,
}

/// What one of a plan's partitions reads.
#[derive(Clone)]
enum Scan {
    Stream(PartitionScan, Arc<Selection>),
    Table(TableScan),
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
        }
    }

    /// The rows of a `scan` or a `get`: a stream's by partition and position, and a table's by key.
    pub(crate) async fn in_order(&self, query: &QueryPlan) -> Result<Plan> {
        let is_asked =
            |partition: &PartitionId| query.partition.is_none_or(|only| only == partition.index);
        let partitions = self.stream.partitions().filter(is_asked).collect_vec();
        let shape =
            RowShape { schema: &self.stream.layout.schema, added_cells: query.cells_per_row() };
        let scans = if self.stream.is_table() {
            vec![self.table_scan(
                &partitions,
                &query.keys,
                PageLimits::of(shape, PAGE_DIVISOR * partitions.len()),
            )]
        } else {
            let selection = Arc::new(Selection {
                columns: names(&self.schema).collect(),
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
        self.leaf(self.schema.clone(), vec![scans], shape.added_cells).map_err(from_engine)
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
        match &self.stream.layout.kind {
            StreamKind::Table { key } => {
                let keys = bounds.keys(key)?;
                let mut limits = PageLimits::of(
                    RowShape { schema: &self.stream.layout.schema, added_cells: 0 },
                    PAGE_DIVISOR,
                );
                limits.rows = limits.rows.min(limit.unwrap_or(usize::MAX)).max(1);
                Ok(partitions
                    .into_iter()
                    .map(|partition| self.table_scan(&[partition], &keys, limits))
                    .collect())
            }
            _ => {
                let selection = Arc::new(Selection {
                    columns: names(schema).collect(),
                    times: bounds.times(),
                    values: bounds.short_lists(),
                    limit,
                });
                let Self { queries, catalog, stream, .. } = self.clone();
                let scans = self
                    .in_foreground(async move {
                        PartitionScan::begin(&queries.router, &catalog, &stream, &partitions).await
                    })
                    .await?;
                let shares = scans
                    .into_iter()
                    .flat_map(|scan| scan.split(if limit.is_some() { 1 } else { cores }));
                Ok(shares.map(|scan| Scan::Stream(scan, selection.clone())).collect())
            }
        }
    }

    fn table_scan(&self, partitions: &[PartitionId], keys: &KeyRange, limits: PageLimits) -> Scan {
        Scan::Table(TableScan::new(&self.catalog, &self.stream, partitions, keys, limits))
    }

    /// A plan with the columns of `schema`, each of whose partitions runs a list of scans.
    fn leaf(
        &self,
        schema: SchemaRef,
        lists: Vec<Vec<Scan>>,
        added_cells: usize,
    ) -> PlanResult<Plan> {
        let shaper = Arc::new(Shaper::new(&self.stream, schema.clone(), added_cells));
        let starts = lists.into_iter().map(|scans| {
            let source = self.clone();
            let shaper = shaper.clone();
            move |_| {
                let source = source.clone();
                let shaper = shaper.clone();
                let pages =
                    stream::iter(scans.clone()).flat_map(move |scan| source.clone().pages(scan));
                pages
                    .map_ok(move |page| shaper.clone().batches(page))
                    .try_flatten()
                    .map_err(into_engine)
                    .boxed()
            }
        });
        leaf(schema, starts)
    }

    fn pages(self, scan: Scan) -> BoxStream<'static, Result<Page>> {
        let next = async |(source, scan): (Self, Scan)| {
            let queries = source.queries.clone();
            let (page, scan) = match scan {
                Scan::Stream(mut scan, selection) if !scan.has_ended() => {
                    source
                        .in_foreground(async move {
                            Ok((
                                scan.next_page(&queries, selection.clone()).await?,
                                Scan::Stream(scan, selection),
                            ))
                        })
                        .await?
                }
                Scan::Table(mut scan) if !scan.has_ended() => {
                    let mut scan = source
                        .in_foreground(async move { scan.fetch(&queries).await.map(|()| scan) })
                        .await?;
                    (Page { parts: vec![scan.decode()?], ..Page::default() }, Scan::Table(scan))
                }
                _ => return Ok(None),
            };
            Ok(Some((page, (source, scan))))
        };
        stream::try_unfold((self, scan), next).boxed()
    }

    async fn in_foreground<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let task = AbortOnDropHandle::new(self.foreground.spawn(work.in_current_span()));
        task.await.map_err(|cause| error!(Unavailable, "{cause}"))?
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
        self.leaf(schema, lists, 0)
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

/// Gives stored rows the columns of a plan's leaf.
struct Shaper {
    /// The stream's columns that the leaf has.
    stored: Schema,
    leaf: SchemaRef,
    /// The columns that a row lacks are filled in for this many rows at a time.
    max_rows: usize,
}

impl Shaper {
    fn new(stream: &Stream, leaf: SchemaRef, added_cells: usize) -> Self {
        let wanted: HashSet<_> = names(&leaf).collect();
        let stored = stream.layout.query_schema().select(|column| wanted.contains(&*column.name));
        let max_rows =
            RowShape { schema: &stored, added_cells }.rows_per_page().div_ceil(PAGE_DIVISOR);
        Self { stored, leaf, max_rows }
    }

    fn batches(
        self: Arc<Self>,
        Page { parts, memory }: Page,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let max_rows = self.max_rows;
        let pieces = parts.into_iter().flat_map(move |part| pieces(part, max_rows));
        let shape = move |rows: Result<RecordBatch>| {
            let _held = &memory;
            self.shape(&rows?)
        };
        stream::iter(pieces.map(shape)).boxed()
    }

    fn shape(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let aligned = self.stored.aligned_columns(rows)?;
        let column = |field: &Arc<Field>| -> Result<ArrayRef> {
            let values = match self.stored.position(field.name()) {
                Some(position) => &aligned[position],
                None => rows
                    .column_by_name(OFFSET)
                    .ok_or_else(|| error!(Internal, "the rows have no offsets"))?,
            };
            // At most the time zone differs.
            Ok(cast(values, field.data_type())?)
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            self.leaf.clone(),
            self.leaf.fields().iter().map(column).try_collect()?,
            &options,
        )?)
    }
}

/// Cuts rows into pieces of at most `max_rows`, and about [`PIECE_BYTES`].
fn pieces(rows: RecordBatch, max_rows: usize) -> impl Iterator<Item = Result<RecordBatch>> {
    let count = rows.num_rows();
    let piece_count = ipc::data_bytes(&rows).div_ceil(PIECE_BYTES).max(1);
    let step = count.div_ceil(piece_count).clamp(1, max_rows);
    (0..count).step_by(step).map(move |start| {
        let end = count.min(start + step);
        match piece_count {
            1 => Ok(rows.slice(start, end - start)),
            // A copy, because a sort would be charged for all the rows with each slice of them.
            _ => Ok(take_record_batch(
                &rows,
                &UInt64Array::from_iter_values(start as u64..end as u64),
            )?),
        }
    })
}
