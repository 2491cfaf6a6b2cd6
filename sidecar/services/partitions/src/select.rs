//! Decodes stored batches for a query, on a node that holds them, and keeps only what the query asks for.

use std::{
    collections::HashSet,
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use arrow::{
    array::{
        ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, Scalar, TimestampNanosecondArray,
    },
    compute::{and, concat_batches, filter_record_batch, kernels::cmp, or},
    datatypes::{DataType, Field, Schema},
};
use bytes::Bytes;
use itertools::Itertools;
use runnel_catalog::{GroupId, Stream};
use runnel_cluster::{Handler, Rpc};
use runnel_error::Result;
use runnel_language::KeyRange;
use runnel_model::{EVENT_TIME, OFFSET, PartitionId, ipc, strict_cast, time};
use runnel_region::{Batch, StoredRows, TablePage, Wanted};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::{read::ReadTable, service::Partitions};

/// Operators are slow on the many tiny batches that small writes leave, so those with fewer rows are joined.
const SMALL_PART_ROWS: usize = 2_048;

/// The rows and the columns that a query needs. It may be given other rows too.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Selection {
    /// Their names, among which `offset` may be.
    pub columns: HashSet<String>,
    /// Those of them that may come as dictionaries.
    pub dictionaries: HashSet<String>,
    pub times: RangeInclusive<i64>,
    /// Each has one of the `columns`, with the values that a row may have in it.
    pub values: Vec<IpcBatch>,
    /// How many rows are enough.
    pub limit: Option<usize>,
}

/// A batch that goes to other nodes as Arrow IPC.
#[derive(Debug, Clone)]
pub struct IpcBatch(pub RecordBatch);

/// Reads the rows at `positions`, which `batches` hold.
#[derive(Clone, Serialize, Deserialize)]
pub struct SelectRows {
    pub region: usize,
    pub partition: PartitionId,
    pub batches: Vec<Batch>,
    pub positions: Range<u64>,
    pub selection: Arc<Selection>,
}

impl Rpc for SelectRows {
    const NAME: &str = "SelectRows";
    /// Each has those of the columns that it was stored with, in the types that they had then.
    type Response = Vec<IpcBatch>;
}

impl Handler<SelectRows> for Partitions {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: SelectRows) -> Result<Vec<IpcBatch>> {
        let keys = request.batches.iter().map(|batch| batch.payload_key(request.partition));
        let payloads = self.regions.payloads(request.region, keys.collect()).await?;
        self.env.compute(move || request.decode(&payloads)).await?
    }
}

/// Reads the first page of a table's rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct SelectTableRows {
    pub read: ReadTable,
    pub table: Arc<Stream>,
    pub selection: Arc<Selection>,
}

impl Rpc for SelectTableRows {
    const NAME: &str = "SelectTableRows";
    /// The rows, and the keys that come after the page.
    type Response = (IpcBatch, Option<KeyRange>);
}

impl Handler<SelectTableRows> for Partitions {
    async fn handle(&self, request: SelectTableRows) -> Result<(IpcBatch, Option<KeyRange>)> {
        let SelectTableRows { read, table, selection } = request;
        let page: TablePage = self.handle(read).await?;
        let decode = move || {
            let rows = table.layout.decode_rows(&page.values())?;
            let fields = rows.schema_ref().fields().iter();
            let wanted = fields.positions(|field| selection.columns.contains(field.name()));
            let rows = selection.filter(rows.project(&wanted.collect_vec())?, &time::ALL)?;
            Ok((IpcBatch(rows), page.rest))
        };
        self.env.compute(decode).await?
    }
}

impl Partitions {
    /// Serves the request here if this node has a replica of the region, and otherwise on its leader.
    pub async fn select_rows(&self, request: SelectRows) -> Result<Vec<IpcBatch>> {
        match self.regions.following_replica(request.region) {
            Some(_) => self.handle(request).await,
            None => self.router.call_leader(GroupId::Region(request.region), request).await,
        }
    }
}

impl SelectRows {
    fn decode(&self, payloads: &[StoredRows]) -> Result<Vec<IpcBatch>> {
        let mut parts = Vec::new();
        let mut missing_rows = self.selection.limit.unwrap_or(usize::MAX);
        for (batch, payload) in self.batches.iter().zip(payloads) {
            if missing_rows > 0 && time::overlap(&batch.summary.times, &self.selection.times) {
                let part = self
                    .selection
                    .filter(self.decode_one(batch, payload)?, &batch.summary.times)?;
                let count = part.num_rows().min(missing_rows);
                missing_rows -= count;
                parts.extend((count > 0).then(|| part.slice(0, count)));
            }
        }
        let is_small = |part: &RecordBatch| part.num_rows() < SMALL_PART_ROWS;
        let alike = parts.chunk_by(|one, next| {
            is_small(one) && is_small(next) && one.schema_ref() == next.schema_ref()
        });
        Ok(alike
            .map(|parts| concat_batches(parts[0].schema_ref(), parts).map(IpcBatch))
            .try_collect()?)
    }

    fn decode_one(&self, batch: &Batch, payload: &StoredRows) -> Result<RecordBatch> {
        let Selection { columns, dictionaries, .. } = &*self.selection;
        let wanted = |name: &str| match name {
            _ if dictionaries.contains(name) => Wanted::MayBeDictionary,
            _ if columns.contains(name) => Wanted::Plain,
            _ => Wanted::No,
        };
        let mut rows = batch.decode_columns(payload, wanted)?;
        if columns.contains(OFFSET) {
            let fields = rows.schema_ref().fields().iter().cloned().chain([Field::new(
                OFFSET,
                DataType::Int64,
                false,
            )
            .into()]);
            let columns = rows.columns().iter().cloned().chain([Arc::new(batch.offsets()) as _]);
            let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
            rows = RecordBatch::try_new_with_options(
                Schema::new(fields.collect_vec()).into(),
                columns.collect(),
                &options,
            )?;
        }
        let start = self.positions.start.max(batch.start);
        let end = self.positions.end.min(batch.positions().end);
        Ok(rows.slice((start - batch.start) as usize, end.saturating_sub(start) as usize))
    }
}

impl Selection {
    /// `held` spans the event times of the `rows`.
    fn filter(&self, mut rows: RecordBatch, held: &RangeInclusive<i64>) -> Result<RecordBatch> {
        for IpcBatch(allowed) in &self.values {
            // A column that the rows lack may have a default, so the query must judge them.
            if let Some(column) = rows.column_by_name(allowed.schema_ref().field(0).name()) {
                rows = filter_record_batch(&rows, &is_among(column, allowed.column(0))?)?;
            }
        }
        let are_all_within = self.times.contains(held.start()) && self.times.contains(held.end());
        if !are_all_within && let Some(times) = rows.column_by_name(EVENT_TIME) {
            let bound = |nanos: &i64| {
                Scalar::new(
                    TimestampNanosecondArray::from(vec![*nanos])
                        .with_data_type(times.data_type().clone()),
                )
            };
            let is_within = and(
                &cmp::gt_eq(times, &bound(self.times.start()))?,
                &cmp::lt_eq(times, &bound(self.times.end()))?,
            )?;
            rows = filter_record_batch(&rows, &is_within)?;
        }
        Ok(rows)
    }
}

/// None of the `allowed` values may be null.
fn is_among(column: &ArrayRef, allowed: &ArrayRef) -> Result<BooleanArray> {
    let column = strict_cast(column, allowed.data_type())?;
    let mut found = BooleanArray::from(vec![false; column.len()]);
    for index in 0..allowed.len() {
        found = or(&found, &cmp::eq(&column, &Scalar::new(allowed.slice(index, 1)))?)?;
    }
    Ok(found)
}

impl Serialize for IpcBatch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ipc::encode(&self.0).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for IpcBatch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ipc::decode_stored(Bytes::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}
