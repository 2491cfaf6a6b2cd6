//! The keys of a region's records.
//!
//! ```text
//! c                        the version of the catalog that explains the rest
//! l partition              Log
//! k partition              Clock
//! r reader partition       Progress
//! b reader partition       Bookmark of a Kafka group
//! w partition client       Mark, until the retry window has passed
//! p partition b end        Batch, under the position after its last row
//! p partition s key        the state of the stage that writes the partition
//! p partition t key        a table's row, or what a processor remembers of a device
//! p partition w source     Mark of a stage that sends rows here
//! p partition z end        Span, under the position after its last row
//! ```

use runnel_model::{Id, PartitionId};

use super::Writer;

pub(super) const BOOKMARKS: &[u8] = b"b";
pub(super) const CATALOG_VERSION: &[u8] = b"c";
pub(super) const CLOCKS: &[u8] = b"k";
pub(super) const LOGS: &[u8] = b"l";
pub(super) const PROGRESS: &[u8] = b"r";
pub(super) const CLIENTS: &[u8] = b"w";

pub(super) fn log(partition: PartitionId) -> Vec<u8> {
    [LOGS, &partition.to_bytes()].concat()
}

pub(super) fn clock(partition: PartitionId) -> Vec<u8> {
    [CLOCKS, &partition.to_bytes()].concat()
}

pub(super) fn progress(reader: Id, partition: PartitionId) -> Vec<u8> {
    [PROGRESS, &reader.0.to_be_bytes(), &partition.to_bytes()].concat()
}

pub(super) fn bookmark(reader: Id, partition: PartitionId) -> Vec<u8> {
    [BOOKMARKS, &reader.0.to_be_bytes(), &partition.to_bytes()].concat()
}

/// The prefix of all that goes when the partition does.
pub(super) fn contents(partition: PartitionId) -> Vec<u8> {
    [&b"p"[..], &partition.to_bytes()].concat()
}

pub(super) fn batches(partition: PartitionId) -> Vec<u8> {
    [&contents(partition)[..], b"b"].concat()
}

pub(super) fn batch(partition: PartitionId, end: u64) -> Vec<u8> {
    [&batches(partition)[..], &end.to_be_bytes()].concat()
}

pub(super) fn spans(partition: PartitionId) -> Vec<u8> {
    [&contents(partition)[..], b"z"].concat()
}

pub(super) fn span(partition: PartitionId, end: u64) -> Vec<u8> {
    [&spans(partition)[..], &end.to_be_bytes()].concat()
}

/// The partition, if this is the key of a batch.
pub(super) fn partition_of_batch(key: &[u8]) -> Option<PartitionId> {
    let (partition, rest) = key.strip_prefix(b"p")?.split_at_checked(PartitionId::BYTES)?;
    PartitionId::from_bytes(partition).filter(|_| rest.starts_with(b"b"))
}

pub(super) fn table_row(partition: PartitionId, key: &[u8]) -> Vec<u8> {
    [&contents(partition)[..], b"t", key].concat()
}

pub(super) fn state(partition: PartitionId, key: &[u8]) -> Vec<u8> {
    [&contents(partition)[..], b"s", key].concat()
}

pub(super) fn mark(partition: PartitionId, writer: Writer) -> Vec<u8> {
    match writer {
        Writer::Client(id) => [CLIENTS, &partition.to_bytes(), id.as_bytes()].concat(),
        Writer::Stage { source } => [&contents(partition)[..], b"w", &source.to_bytes()].concat(),
    }
}
