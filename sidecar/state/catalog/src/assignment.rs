//! What one reader reads of one partition.

use std::sync::Arc;

use runnel_model::{Id, PartitionId};
use serde::{Deserialize, Serialize};

use crate::records::{Epoch, Seek, Stream};

/// One partition, as one subscription or stage reads it.
#[derive(Debug, Clone)]
pub struct Assignment {
    /// The id of a subscription, or of the stream that a stage writes.
    pub reader: Id,
    pub partition: PartitionId,
    pub stream: Arc<Stream>,
    /// The index of the region that holds the partition.
    pub region: usize,
    pub extent: Extent,
    /// Set if it reads nothing from this position on, because the rows there are of a later generation.
    pub until: Option<u64>,
    /// The subscription's last seek, unless the stream was made after it.
    pub seek: Option<Seek>,
    /// Set if a processor reads these rows. It writes its samples to that partition, and consumers
    /// read them there.
    pub sampled_into: Option<PartitionId>,
}

/// The part of an [`Assignment`] that a region needs in order to find the reader's progress.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Cursor {
    pub reader: Id,
    pub partition: PartitionId,
    pub extent: Extent,
    pub until: Option<u64>,
    pub epoch: Epoch,
}

impl From<&Assignment> for Cursor {
    fn from(&Assignment { reader, partition, extent, until, seek, .. }: &Assignment) -> Self {
        Self { reader, partition, extent, until, epoch: seek.map(|seek| seek.id) }
    }
}

/// Which of a partition's rows a reader gets. All but `Whole` need a start marker in the region.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    /// Every row, from the partition's first.
    Whole,
    /// The rows that have not expired at the marker, and all later ones.
    Kept,
    /// Like `Kept`, but only the rows that arrived at or after this time.
    Since(i64),
    /// The rows that have not expired at the marker, and no later ones.
    Past,
    /// The rows after the marker.
    Future,
    /// The rows from this position on.
    From(u64),
}
