//! The keys of a region's records.
//!
//! ```text
//! c                        RegionState::catalog_version
//! l partition              Log
//! e partition              Repacking
//! k partition              Clock
//! r reader partition       Progress
//! b reader partition       KafkaProgress
//! w partition client       ProducerState, until the retry window has passed
//! p partition b end        Batch, under the position after its last row
//! p partition e entry      nothing: it marks the block that this Raft entry carried as stored
//! p partition s key        the state of the stage that writes the partition
//! p partition t key        a table's row, or a processor's state for a device
//! p partition w source     ProducerState of a stage that sends rows here
//! p partition x            the greatest key that has expired from the table
//! p partition z end        Span, under the position after its last row
//! ```

use runnel_model::{Id, PartitionId};

use crate::command::Writer;

pub(crate) const KAFKA_PROGRESS: &[u8] = b"b";
pub(crate) const CATALOG_VERSION: &[u8] = b"c";
pub(crate) const REPACKINGS: &[u8] = b"e";
pub(crate) const CLOCKS: &[u8] = b"k";
pub(crate) const LOGS: &[u8] = b"l";
pub(crate) const PROGRESS: &[u8] = b"r";
pub(crate) const CLIENT_PRODUCERS: &[u8] = b"w";

pub(crate) fn log(partition: PartitionId) -> Vec<u8> {
    [LOGS, &partition.to_bytes()].concat()
}

pub(crate) fn repacking(partition: PartitionId) -> Vec<u8> {
    [REPACKINGS, &partition.to_bytes()].concat()
}

pub(crate) fn clock(partition: PartitionId) -> Vec<u8> {
    [CLOCKS, &partition.to_bytes()].concat()
}

pub(crate) fn progress(reader: Id, partition: PartitionId) -> Vec<u8> {
    [PROGRESS, &reader.0.to_be_bytes(), &partition.to_bytes()].concat()
}

pub(crate) fn kafka_progress(reader: Id, partition: PartitionId) -> Vec<u8> {
    [KAFKA_PROGRESS, &reader.0.to_be_bytes(), &partition.to_bytes()].concat()
}

/// The prefix of the records that are erased page by page when the partition is deleted.
pub(crate) fn contents(partition: PartitionId) -> Vec<u8> {
    [&b"p"[..], &partition.to_bytes()].concat()
}

pub(crate) fn batches(partition: PartitionId) -> Vec<u8> {
    [&contents(partition)[..], b"b"].concat()
}

pub(crate) fn batch(partition: PartitionId, end: u64) -> Vec<u8> {
    [&batches(partition)[..], &end.to_be_bytes()].concat()
}

pub(crate) fn block_entry(partition: PartitionId, entry: u64) -> Vec<u8> {
    [&contents(partition)[..], b"e", &entry.to_be_bytes()].concat()
}

pub(crate) fn spans(partition: PartitionId) -> Vec<u8> {
    [&contents(partition)[..], b"z"].concat()
}

pub(crate) fn span(partition: PartitionId, end: u64) -> Vec<u8> {
    [&spans(partition)[..], &end.to_be_bytes()].concat()
}

/// The partition, if this is the key of a batch.
pub(crate) fn partition_of_batch(key: &[u8]) -> Option<PartitionId> {
    let (partition, rest) = key.strip_prefix(b"p")?.split_at_checked(PartitionId::BYTES)?;
    PartitionId::from_bytes(partition).filter(|_| rest.starts_with(b"b"))
}

pub(crate) fn table_row(partition: PartitionId, key: &[u8]) -> Vec<u8> {
    [&contents(partition)[..], b"t", key].concat()
}

pub(crate) fn greatest_expired(partition: PartitionId) -> Vec<u8> {
    [&contents(partition)[..], b"x"].concat()
}

pub(crate) fn state(partition: PartitionId, key: &[u8]) -> Vec<u8> {
    [&contents(partition)[..], b"s", key].concat()
}

pub(crate) fn producer(partition: PartitionId, writer: Writer) -> Vec<u8> {
    match writer {
        Writer::Client(id) => [CLIENT_PRODUCERS, &partition.to_bytes(), id.as_bytes()].concat(),
        Writer::Stage { source } => [&contents(partition)[..], b"w", &source.to_bytes()].concat(),
    }
}
