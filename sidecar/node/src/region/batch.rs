use std::ops::{Range, RangeInclusive};

use arrow::{
    array::{AsArray, Int64Array},
    compute::{max, min},
    datatypes::TimestampNanosecondType,
};
use bytes::Bytes;
use runnel_language::Rows;
use runnel_model::{Invalid, PartitionId, Schema, ipc};
use runnel_storage::{PayloadKey, RetentionClass};
use serde::{Deserialize, Serialize};

use super::Boundary;
use crate::error::{Error, Result, error};

/// Where a batch stands in its region's log. This orders batches across partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub(crate) entry: u64,
    pub(crate) slot: u32,
}

/// A partition's record of one stored batch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) start: u64,
    pub(super) bytes_before: u64,
    pub(super) offset_before: u64,
    /// In this batch or an earlier one. Unlike the times themselves, it can be searched.
    pub(super) greatest_time_so_far: i64,
    pub(crate) class: RetentionClass,
    pub(crate) arrival: Arrival,
    pub(crate) arrival_nanos: i64,
    pub(crate) summary: Summary,
}

/// What can be known of a batch without decoding it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Summary {
    rows: u64,
    /// Before compression, so that limits and lags do not depend on it.
    pub(crate) bytes: u64,
    /// The payload's length, which is less only if it is compressed.
    pub(super) stored_bytes: u64,
    /// Columns are stored in the stream's order, so as many as the stream has are all of them.
    pub(crate) columns: usize,
    pub(crate) times: RangeInclusive<i64>,
    /// Inherited offsets, each as its step from the one before, which keeps them small.
    offset_steps: Option<Vec<i64>>,
}

impl Batch {
    pub(crate) fn positions(&self) -> Range<u64> {
        self.start..self.start + self.summary.rows
    }

    /// Where it starts.
    pub(crate) fn boundary(&self) -> Boundary {
        Boundary {
            position: self.start,
            bytes_before: self.bytes_before,
            offset: self.offset_before,
            arrival_nanos: self.arrival_nanos,
        }
    }

    pub(crate) fn payload_key(&self, partition: PartitionId) -> PayloadKey {
        let Arrival { entry, slot } = self.arrival;
        PayloadKey { class: self.class, entry, slot, partition }
    }

    /// Its payload as an Arrow IPC stream.
    pub(crate) fn unpack(&self, payload: Bytes) -> Result<Bytes> {
        match self.summary.is_compressed() {
            true => ipc::decompress(&payload).map_err(damaged),
            false => Ok(payload),
        }
    }

    pub(crate) fn decode(&self, payload: Bytes) -> Result<Rows> {
        let batch = ipc::decode_stored(self.unpack(payload)?).map_err(damaged)?;
        Ok(Rows { batch, offsets: Some(self.offsets()) })
    }

    /// Those of the `decoded` rows that are at `positions`, with exactly the columns of `schema`.
    pub(crate) fn part(
        &self,
        decoded: &Rows,
        positions: &Range<u64>,
        schema: &Schema,
    ) -> Result<Rows> {
        let rows = decoded.slice(
            (positions.start - self.start) as usize,
            (positions.end - positions.start) as usize,
        );
        Ok(Rows { batch: schema.align(&rows.batch)?, ..rows })
    }

    /// The offset after its last row's.
    pub(crate) fn end_offset(&self) -> u64 {
        let inherited = |steps: &Vec<i64>| steps.iter().sum::<i64>().cast_unsigned() + 1;
        self.summary.offset_steps.as_ref().map_or(self.positions().end, inherited)
    }

    pub(crate) fn offsets(&self) -> Int64Array {
        match &self.summary.offset_steps {
            None => self.positions().map(u64::cast_signed).collect(),
            Some(steps) => Int64Array::from_iter_values(steps.iter().scan(0, |offset, step| {
                *offset += step;
                Some(*offset)
            })),
        }
    }
}

impl Summary {
    pub(crate) fn is_compressed(&self) -> bool {
        self.stored_bytes < self.bytes
    }

    pub(super) fn of(rows: &Rows, encoded: &Bytes, stored: &Bytes) -> Self {
        let times = rows.batch.column(0).as_primitive::<TimestampNanosecondType>();
        let offset_steps = rows.offsets.as_ref().map(|offsets| {
            let previous = [0].iter().chain(offsets.values());
            offsets
                .values()
                .iter()
                .zip(previous)
                .map(|(offset, previous)| offset - previous)
                .collect()
        });
        Self {
            rows: rows.count() as u64,
            bytes: encoded.len() as u64,
            stored_bytes: stored.len() as u64,
            columns: rows.batch.num_columns(),
            times: min(times).unwrap_or(i64::MIN)..=max(times).unwrap_or(i64::MAX),
            offset_steps,
        }
    }
}

fn damaged(cause: Invalid) -> Error {
    error!(Damaged, "{cause}")
}
