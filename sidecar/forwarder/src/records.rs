//! The records that a forwarder stores. A batch's rows are a payload, keyed by the batch's
//! sequence.

use std::ops::{AddAssign, SubAssign};

use runnel_model::{Id, PartitionId, StreamName};
use runnel_proto as proto;
use runnel_storage::{Changes, Namespace, PayloadKey, RetentionClass, Space};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) const NAMESPACE: Namespace = Namespace(0);

/// The key of the [`BufferState`].
pub(crate) const BUFFER_STATE: &[u8] = b"l";
/// The key of the precision that the cluster last reported.
pub(crate) const PRECISION: &[u8] = b"p";
/// The prefix of each waiting [`Entry`], followed by its sequence.
pub(crate) const WAITING: &[u8] = b"w";
/// The prefix of each [`Refused`] batch, followed by its sequence.
pub(crate) const SET_ASIDE: &[u8] = b"a";
/// The prefix of each [`ProducerState`], followed by the id of an application's writer.
pub(crate) const PRODUCERS: &[u8] = b"m";
/// The prefix of each stream's last known schema, followed by the stream's name.
pub(crate) const SCHEMAS: &[u8] = b"s";
/// The routes of MQTT topics, as the cluster last listed them.
pub(crate) const MQTT_ROUTES: &[u8] = b"q";

pub(crate) fn changes() -> Changes {
    Changes::new(NAMESPACE, Space::Log)
}

pub(crate) fn key(prefix: &[u8], sequence: u64) -> Vec<u8> {
    [prefix, &sequence.to_be_bytes()].concat()
}

pub(crate) fn producer_key(writer: Uuid) -> Vec<u8> {
    [PRODUCERS, writer.as_bytes()].concat()
}

pub(crate) fn payload_key(sequence: u64) -> PayloadKey {
    PayloadKey {
        class: RetentionClass::Transient,
        entry: sequence,
        slot: 0,
        partition: PartitionId::new(Id(0), 0),
    }
}

/// The queue's positions and totals. Every commit writes them, so opening need not scan the queue.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct BufferState {
    /// Counts the commits.
    pub(crate) version: u64,
    /// The sequence of the last batch that was queued.
    pub(crate) last_sequence: u64,
    /// The sequence for the next batch. Those of format 1 have gaps.
    pub(crate) next_sequence: u64,
    /// Every batch before this has been forwarded or set aside.
    pub(crate) head: u64,
    pub(crate) sent: Sent,
    pub(crate) waiting: Tally,
    pub(crate) set_aside: Tally,
    pub(crate) forwarded: Tally,
}

/// Says that the waiting batches before the sequence `end` may have reached the cluster, and that
/// none of them was sent before `since_nanos`.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Sent {
    pub(crate) end: u64,
    pub(crate) since_nanos: i64,
}

/// A batch in the queue, without its rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) sequence: u64,
    pub(crate) stream: StreamName,
    pub(crate) received_nanos: i64,
    pub(crate) size: Tally,
    /// Whether the batch was set aside after an attempt that got no response, and that the cluster
    /// may therefore have stored.
    pub(crate) may_be_stored: bool,
    /// The writer that the cluster knows it by. `None` stands for the one in the folder's identity.
    #[serde(default)]
    pub(crate) writer: Option<Uuid>,
}

/// A batch that is set aside, with the cluster's reason for refusing it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Refused {
    pub(crate) entry: Entry,
    pub(crate) refusal: String,
}

/// The sequence and time of the last batch that was taken from an application's writer.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ProducerState {
    pub(crate) sequence: u64,
    pub(crate) seen_nanos: i64,
}

/// The size of some batches.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) batches: u64,
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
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
