//! The record that indexes one stored batch of rows. The rows themselves are a payload in the
//! store, which the Raft entry and this record share.

use std::{
    iter,
    ops::{Range, RangeInclusive},
};

use arrow::{
    array::{AsArray, Int64Array, RecordBatch},
    compute::{max, min},
    datatypes::TimestampNanosecondType,
};
use bytes::Bytes;
use itertools::{Either, Itertools};
use runnel_error::{Error, Result, error};
use runnel_language::{Changes, Rows};
use runnel_model::{ColumnType, Invalid, PartitionId, Schema, ipc};
use runnel_storage::{PayloadKey, RetentionClass};
use serde::{Deserialize, Serialize};

use crate::{
    arrival::Arrival,
    block::{BatchList, Block, Listed},
    boundary::Boundary,
    payload::{StoredRows, Wanted},
};

/// A partition's record of one batch, or of one block.
///
/// A batch that is taken out of a block has that block's event times, which include its own, and that
/// block's `arrival`, so that a reader finishes the block before it turns to another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Batch {
    /// The position of its first row.
    pub start: u64,
    /// The uncompressed size of all earlier batches, including those that are trimmed.
    pub(crate) bytes_before: u64,
    /// The offset that follows the last row of the previous batch.
    pub(crate) offset_before: u64,
    /// The greatest event time in this or any earlier batch. It never falls, so it allows a binary
    /// search, which the event times themselves do not.
    pub(crate) greatest_time_so_far: i64,
    pub class: RetentionClass,
    pub arrival: Arrival,
    pub arrival_nanos: i64,
    pub summary: Summary,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) block: Option<Block>,
}

/// What can be known of a batch without decoding it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    rows: u64,
    /// The size before compression, so that limits and lags do not depend on compression.
    pub bytes: u64,
    /// The payload's length. Outside a block, it is less than `bytes` exactly if the payload is
    /// compressed.
    pub stored_bytes: u64,
    /// The number of columns, which are stored in the stream's order. It is 0 if any are hidden.
    pub columns: usize,
    /// The least and the greatest event time.
    pub times: RangeInclusive<i64>,
    /// The offsets that the rows inherited from a parent stream, if any. Each is stored as the
    /// difference from the one before, which keeps the numbers small.
    offset_steps: Option<Vec<i64>>,
    /// See [`rank_sum`]. A batch that 0.1.0 stored has none.
    #[serde(default)]
    rank_sum: Option<u32>,
}

impl Batch {
    /// The positions of its rows.
    pub fn positions(&self) -> Range<u64> {
        self.start..self.start + self.summary.rows
    }

    /// The boundary at its start.
    pub fn boundary(&self) -> Boundary {
        Boundary {
            position: self.start,
            bytes_before: self.bytes_before,
            offset: self.offset_before,
            arrival_nanos: self.arrival_nanos,
        }
    }

    /// The key of its rows in the store.
    pub fn payload_key(&self, partition: PartitionId) -> PayloadKey {
        let of_block = |block: &Block| Arrival { entry: block.entry, slot: 0 };
        let Arrival { entry, slot } = self.block.as_ref().map_or(self.arrival, of_block);
        PayloadKey { class: self.class, entry, slot, partition }
    }

    /// Whether its rows are those of a block, or some of them.
    pub fn is_repacked(&self) -> bool {
        self.block.is_some()
    }

    /// Turns its payload into an Arrow IPC stream, by decompressing it if need be. It must not
    /// [be repacked](Self::is_repacked).
    pub fn unpack(&self, payload: Bytes) -> Result<Bytes> {
        match self.summary.is_compressed() {
            true => ipc::decompress(&payload).map_err(damaged),
            false => Ok(payload),
        }
    }

    /// Decodes its payload, and gives each row its offset.
    pub fn decode(&self, payload: &StoredRows) -> Result<Rows> {
        let batch = match &self.block {
            None => ipc::decode_stored(self.unpack(payload.bytes.clone())?).map_err(damaged)?,
            Some(block) => payload
                .block()?
                .slice((self.start - block.start) as usize, self.summary.rows as usize),
        };
        Ok(Rows { batch, offsets: Some(self.offsets()) })
    }

    /// Decodes the columns that are `wanted`. It must be a whole block, or a batch that is in none.
    pub fn decode_columns(
        &self,
        payload: &StoredRows,
        wanted: impl Fn(&str) -> Wanted,
    ) -> Result<RecordBatch> {
        if self.is_repacked() {
            return payload.columns_of_block(wanted);
        }
        let batch = ipc::decode_stored(self.unpack(payload.bytes.clone())?).map_err(damaged)?;
        let columns = batch
            .schema_ref()
            .fields()
            .iter()
            .positions(|field| wanted(field.name()) != Wanted::No);
        Ok(batch.project(&columns.collect_vec())?)
    }

    /// Those of the `decoded` rows that are at `positions`, with exactly the columns of `schema`.
    pub fn part(&self, decoded: &Rows, positions: &Range<u64>, schema: &Schema) -> Result<Rows> {
        let rows = decoded.slice(
            (positions.start - self.start) as usize,
            (positions.end - positions.start) as usize,
        );
        Ok(Rows { batch: schema.align(&rows.batch)?, ..rows })
    }

    /// The offset that follows its last row.
    pub fn end_offset(&self) -> u64 {
        let inherited = |steps: &Vec<i64>| steps.iter().sum::<i64>().cast_unsigned() + 1;
        self.summary.offset_steps.as_ref().map_or(self.positions().end, inherited)
    }

    /// The offset of each row.
    pub fn offsets(&self) -> Int64Array {
        match &self.summary.offset_steps {
            None => self.positions().map(u64::cast_signed).collect(),
            Some(steps) => Int64Array::from_iter_values(steps.iter().scan(0, |offset, step| {
                *offset += step;
                Some(*offset)
            })),
        }
    }
}

impl Batch {
    /// The record of a block of `batches`, from `first` to `last`. Its entry is not known yet.
    pub(crate) fn block_of(
        first: &Self,
        last: &Self,
        batches: &[Self],
        rows: &Rows,
        payload: &Bytes,
        class: RetentionClass,
    ) -> Self {
        let list = |Self { summary, arrival_nanos, .. }: &Self| Listed {
            rows: summary.rows,
            bytes: summary.bytes,
            columns: summary.columns,
            arrival_nanos: *arrival_nanos,
        };
        let block = Block {
            entry: 0,
            start: first.start,
            last_arrival: last.arrival,
            batches: batches.iter().map(list).collect(),
        };
        Self {
            greatest_time_so_far: last.greatest_time_so_far,
            class,
            summary: Summary {
                bytes: last.end_bytes() - first.bytes_before,
                ..Summary::of(rows, payload, payload)
            },
            block: Some(block),
            ..*first
        }
    }

    /// The batches in this record as they were written, from the one that holds `position`.
    pub fn written_from(self, position: u64) -> impl Iterator<Item = Self> + Send {
        let Some(block) = self.block.clone() else { return Either::Left(iter::once(self)) };
        let offsets = self.summary.inherits_offsets().then(|| self.offsets());
        let placed = block.placed().skip_while(move |(positions, ..)| positions.end <= position);
        Either::Right(placed.map(move |(Range { start, .. }, bytes_before, listed)| {
            let Listed { rows, bytes, columns, arrival_nanos } = listed;
            let index = (start - self.start) as usize;
            let offset_before = match &offsets {
                _ if index == 0 => self.offset_before,
                Some(offsets) => offsets.value(index - 1).cast_unsigned() + 1,
                None => start,
            };
            let offset_steps =
                offsets.as_ref().map(|offsets| steps(&offsets.values()[index..][..rows as usize]));
            let times = self.summary.times.clone();
            Self {
                start,
                bytes_before: self.bytes_before + bytes_before,
                offset_before,
                arrival_nanos,
                summary: Summary { rows, bytes, columns, times, offset_steps, ..self.summary },
                block: Some(Block { batches: BatchList::default(), ..block }),
                ..self
            }
        }))
    }

    /// The uncompressed size of this batch and all earlier ones.
    pub(crate) fn end_bytes(&self) -> u64 {
        self.bytes_before + self.summary.bytes
    }
}

impl Summary {
    pub(crate) fn inherits_offsets(&self) -> bool {
        self.offset_steps.is_some()
    }

    /// Whether the payload of a batch that is not repacked is compressed with LZ4.
    pub fn is_compressed(&self) -> bool {
        self.stored_bytes < self.bytes
    }

    /// Whether the payload has exactly the columns of its stream's `schema`, in their present types,
    /// and so can be sent undecoded.
    pub fn has_columns_of(&self, schema: &Schema) -> bool {
        let has_present_types =
            self.rank_sum.map_or(!schema.is_retyped(), |sum| sum == rank_sum(schema.kinds()));
        self.columns == schema.columns().len() && has_present_types
    }

    /// Summarises `rows`, given their IPC encoding and the payload that is stored for them.
    pub(crate) fn of(rows: &Rows, encoded: &Bytes, stored: &Bytes) -> Self {
        let times = rows.batch.column(0).as_primitive::<TimestampNanosecondType>();
        let offset_steps = rows.offsets.as_ref().map(|offsets| steps(offsets.values()));
        let columns = rows.batch.columns().iter();
        let kinds = columns.filter_map(|values| ColumnType::from_arrow(values.data_type()));
        Self {
            rank_sum: Some(rank_sum(kinds)),
            rows: rows.count() as u64,
            bytes: encoded.len() as u64,
            stored_bytes: stored.len() as u64,
            columns: Some(rows.batch.num_columns())
                .filter(|all| *all == Changes::visible_columns(&rows.batch))
                .unwrap_or(0),
            times: min(times).unwrap_or(i64::MIN)..=max(times).unwrap_or(i64::MAX),
            offset_steps,
        }
    }
}

/// Each offset's difference from the one before.
fn steps(offsets: &[i64]) -> Vec<i64> {
    iter::zip(offsets, [0].iter().chain(offsets))
        .map(|(offset, previous)| offset - previous)
        .collect()
}

/// Gives each type a rank that every [widening](ColumnType::widens_to) raises, and sums the ranks. So
/// two versions of the same columns have the same sum only if they have the same types.
fn rank_sum(kinds: impl Iterator<Item = ColumnType>) -> u32 {
    let rank = |kind| match kind {
        ColumnType::Int64 => 1,
        ColumnType::Double => 2,
        ColumnType::Decimal { precision, .. } => precision.into(),
        _ => 0,
    };
    kinds.map(rank).sum()
}

fn damaged(cause: Invalid) -> Error {
    error!(Damaged, "{cause}")
}

#[cfg(test)]
mod tests {
    use arrow::array::{RecordBatch, new_null_array};
    use runnel_model::Column;

    use super::*;

    #[test]
    fn only_a_batch_in_the_present_types_can_be_sent_undecoded() {
        let summary_in = |schema: &Schema| {
            let columns = schema.kinds().map(|kind| new_null_array(&kind.arrow(), 1)).collect();
            let batch = RecordBatch::try_new(schema.arrow().clone(), columns).unwrap();
            Summary::of(&batch.into(), &Bytes::new(), &Bytes::new())
        };
        let with_kind = |kind| Schema::new([Column::parse("n", kind, "").unwrap()]).unwrap();
        for kinds in [
            &["int32", "int64", "double"][..],
            &["float", "double"],
            &["int64", "decimal(19,0)", "decimal(20,1)"],
        ] {
            let mut schema = with_kind(kinds[0]);
            let mut stored = vec![Summary { rank_sum: None, ..summary_in(&schema) }];
            assert!(stored[0].has_columns_of(&schema));
            for kind in &kinds[1..] {
                stored.push(summary_in(&schema));
                schema = schema.evolved(with_kind(kind).columns()).unwrap();
                assert!(!stored.iter().any(|summary| summary.has_columns_of(&schema)), "{kind}");
                assert!(summary_in(&schema).has_columns_of(&schema));
            }
        }
    }
}
