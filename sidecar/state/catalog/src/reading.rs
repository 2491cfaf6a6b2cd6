//! What one reader reads of one stream.

use std::{ops::Range, sync::Arc};

use runnel_model::{Id, PartitionId};

use crate::{
    assignment::{Assignment, Cursor, Extent},
    records::{Seek, Stream},
};

/// What a reader's [`Assignment`]s to the partitions of a stream have in common. Only readings are
/// kept in memory, since there can be millions of assignments.
#[derive(Clone)]
pub struct Reading {
    pub reader: Id,
    pub stream: Arc<Stream>,
    /// The partitions. A reader may start otherwise in those that a raise has added.
    pub(crate) indexes: Range<u16>,
    /// Set if it reads a private copy of each partition.
    pub(crate) copy_for: Option<Id>,
    pub(crate) extent: Extent,
    pub(crate) seek: Option<Seek>,
    /// Set if a processor reads the rows, to the id under which it stores its samples.
    pub(crate) samples: Option<Id>,
    /// The number of regions in the cluster.
    pub(crate) regions: u16,
}

impl Reading {
    /// Whether it reads the stream's own partitions, and not copies or samples of them.
    pub fn is_direct(&self) -> bool {
        self.copy_for.is_none()
    }

    pub fn has(&self, partition: PartitionId) -> bool {
        self.indexes.contains(&partition.index) && self.partition(partition.index) == partition
    }

    pub fn partition_count(&self) -> u64 {
        self.indexes.len() as u64
    }

    /// Its assignments, in the order of their partitions.
    pub fn assignments(self) -> impl Iterator<Item = Assignment> {
        self.indexes.clone().map(move |index| self.assignment(index))
    }

    /// Its cursors in one region's partitions, in order.
    pub fn cursors_in(&self, region: usize) -> impl Iterator<Item = Cursor> {
        self.indexes_in(region).map(|index| Cursor {
            reader: self.reader,
            partition: self.partition(index),
            extent: self.extent,
            until: None,
            epoch: self.seek.map(|seek| seek.id),
        })
    }

    pub(crate) fn indexes_in(&self, region: usize) -> impl Iterator<Item = u16> + use<> {
        let Range { start, end } = self.indexes;
        let region_of_start = self.stream.region_of(start, self.regions) as u16;
        let skipped = (region as u16 + self.regions - region_of_start) % self.regions;
        (start + skipped..end).step_by(self.regions.into())
    }

    pub(crate) fn assignment(&self, index: u16) -> Assignment {
        let partition = self.partition(index);
        Assignment {
            reader: self.reader,
            partition,
            stream: self.stream.clone(),
            region: self.stream.region_of(index, self.regions),
            extent: self.extent,
            until: None,
            seek: self.seek,
            sampled_into: self.samples.map(|samples| partition.copy_for(samples)),
        }
    }

    /// The same reading, of the reader's own copy of a table. The rows are copied at the marker,
    /// because the store's snapshots do not survive a restart.
    pub(crate) fn of_copy(self) -> Self {
        Self { copy_for: Some(self.reader), ..self }
    }

    fn partition(&self, index: u16) -> PartitionId {
        PartitionId { stream: self.stream.id, index, copy_for: self.copy_for }
    }
}
