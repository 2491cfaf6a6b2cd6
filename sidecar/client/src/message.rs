//! What a poll returns.

use arrow::array::RecordBatch;
use bytes::Bytes;
use runnel_model::{invalid, ipc};
use runnel_proto as proto;

use crate::error::Result;

/// The result of one poll.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Polled {
    pub messages: Vec<Message>,
    /// The next commit acknowledges these gaps, even a commit of no messages. Until then they can
    /// be reported again.
    pub gaps: Vec<Gap>,
    /// Whether there may be rows that are not ready yet, such as those of a TsFile that is still
    /// open.
    pub more_soon: bool,
    /// Why rows are held back until someone acts, as when a topic's filter names no known column.
    /// Each is given once, when it begins.
    pub warnings: Vec<String>,
}

impl Polled {
    /// Whether the topics have nothing more for this consumer, not even rows that are not ready
    /// yet.
    pub fn is_idle(&self) -> bool {
        self.messages.is_empty()
            && self.gaps.is_empty()
            && self.warnings.is_empty()
            && !self.more_soon
    }
}

/// Rows that retention removed before the group had committed them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    pub topic: String,
    pub stream: String,
    pub partition: u32,
    pub lost_rows: u64,
}

impl From<proto::Gap> for Gap {
    fn from(proto::Gap { topic, stream, partition, lost_rows, .. }: proto::Gap) -> Self {
        Self { topic, stream, partition, lost_rows }
    }
}

/// Rows from one partition, as a batch or as a TsFile.
#[derive(Debug, Clone)]
pub struct Message {
    pub topic: String,
    /// The stream, as `database.table`. A TsFile itself names only the table.
    pub stream: String,
    pub partition: u32,
    /// 1 for the first delivery, and one more for each that ended without a commit.
    pub delivery_count: u32,
    place: proto::Place,
    body: Body,
    row_count: usize,
    first_offset: u64,
    offsets: Vec<u64>,
    pub(crate) receipt: Bytes,
}

/// A token that commits a message, so that its rows need not be kept. Equal receipts stand for the
/// same rows.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Receipt(pub(crate) Bytes);

#[derive(Debug, Clone)]
enum Body {
    Rows(RecordBatch),
    TsFile(Bytes),
}

impl Message {
    /// Returns the rows, or `None` if the topic delivers TsFiles.
    pub fn rows(&self) -> Option<&RecordBatch> {
        if let Body::Rows(rows) = &self.body { Some(rows) } else { None }
    }

    /// Returns the file's bytes, or `None` if the topic delivers records.
    pub fn tsfile(&self) -> Option<&Bytes> {
        if let Body::TsFile(file) = &self.body { Some(file) } else { None }
    }

    pub fn receipt(&self) -> Receipt {
        Receipt(self.receipt.clone())
    }

    /// Where the rows are stored, by which a consumer can tell those that it has had before.
    pub fn place(&self) -> &proto::Place {
        &self.place
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// Returns each row's offset in its partition. A TsFile stores its rows in another order than
    /// this.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = u64> {
        (0..self.row_count)
            .map(|row| self.offsets.get(row).copied().unwrap_or(self.first_offset + row as u64))
    }

    pub(crate) fn decode(message: proto::Message) -> Result<Self> {
        let proto::Message {
            topic,
            stream,
            partition,
            body,
            row_count,
            first_offset,
            offsets,
            receipt,
            delivery_count,
            place,
        } = message;
        let body = match body
            .ok_or_else(|| invalid!("topic {topic:?} has a format that this client cannot read"))?
        {
            proto::message::Body::Rows(rows) => Body::Rows(ipc::decode_stored(rows)?),
            proto::message::Body::Lz4Rows(rows) => {
                Body::Rows(ipc::decode_stored(ipc::decompress(&rows)?)?)
            }
            proto::message::Body::Tsfile(file) => Body::TsFile(file),
        };
        Ok(Self {
            topic,
            stream,
            partition,
            // A node of 0.1.0 sends no count.
            delivery_count: delivery_count.max(1),
            place: place.unwrap_or_default(),
            body,
            row_count: row_count as usize,
            first_offset,
            offsets,
            // Copied, because a slice would keep the whole poll response in memory while the
            // receipt is held.
            receipt: Bytes::copy_from_slice(&receipt),
        })
    }
}
