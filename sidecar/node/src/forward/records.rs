//! What a forwarder stores. A batch's rows are a payload under its sequence.

use std::ops::{AddAssign, SubAssign};

use runnel_model::{Id, PartitionId, StreamName};
use runnel_proto as proto;
use runnel_storage::{Changes, PayloadKey, RetentionClass, Shelf, Space};
use serde::{Deserialize, Serialize};

pub(super) const SHELF: Shelf = Shelf(0);

pub(super) const LEDGER: &[u8] = b"l";
pub(super) const PRECISION: &[u8] = b"p";
/// Before a sequence.
pub(super) const WAITING: &[u8] = b"w";
pub(super) const SET_ASIDE: &[u8] = b"a";
/// Before an application's writer.
pub(super) const MARKS: &[u8] = b"m";
/// Before a stream's name.
pub(super) const SCHEMAS: &[u8] = b"s";

pub(super) fn changes() -> Changes {
    Changes::new(SHELF, Space::Log)
}

pub(super) fn key(prefix: &[u8], sequence: u64) -> Vec<u8> {
    [prefix, &sequence.to_be_bytes()].concat()
}

pub(super) fn payload_key(sequence: u64) -> PayloadKey {
    PayloadKey {
        class: RetentionClass::Transient,
        entry: sequence,
        slot: 0,
        partition: PartitionId::new(Id(0), 0),
    }
}

/// It is written with every change, so that a start reads no batch.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// Counts the commits.
    pub(super) version: u64,
    pub(super) last_sequence: u64,
    /// It jumps ahead at each start.
    pub(super) next_sequence: u64,
    /// Every batch before this has been forwarded or set aside.
    pub(super) head: u64,
    pub(super) sent: Sent,
    pub(super) waiting: Tally,
    pub(super) set_aside: Tally,
    pub(super) forwarded: Tally,
}

/// The waiting batches before `end` may have reached the cluster, and none earlier than `since_nanos`.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Sent {
    pub(super) end: u64,
    pub(super) since_nanos: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) sequence: u64,
    pub(super) stream: StreamName,
    pub(super) received_nanos: i64,
    pub(super) size: Tally,
    /// Whether it has been set aside after an attempt that got no answer.
    pub(super) may_be_stored: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Refused {
    pub(super) entry: Entry,
    pub(super) refusal: String,
}

/// The last batch that was taken from an application's writer.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) sequence: u64,
    pub(super) seen_nanos: i64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(super) batches: u64,
    pub(super) rows: u64,
    pub(super) bytes: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.batches += other.batches;
        self.rows += other.rows;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Tally {
    fn sub_assign(&mut self, other: Self) {
        self.batches -= other.batches;
        self.rows -= other.rows;
        self.bytes -= other.bytes;
    }
}

impl From<Tally> for proto::Tally {
    fn from(Tally { batches, rows, bytes }: Tally) -> Self {
        Self { batches, rows, bytes }
    }
}

impl From<Refused> for proto::SetAsideBatch {
    fn from(Refused { entry, refusal }: Refused) -> Self {
        Self {
            id: entry.sequence,
            stream: entry.stream.to_string(),
            rows: entry.size.rows,
            received_nanos: entry.received_nanos,
            refusal,
            may_be_stored: entry.may_be_stored,
        }
    }
}
