//! Raising the number of a stream's partitions.
//!
//! A raise moves most devices to another partition, and no stored row. So it divides the stream's rows into
//! *generations*, each spread by its own number of partitions. It takes three steps:
//!
//! 1. The catalog records the wish.
//! 2. Each partition is *sealed*: it takes no more rows of the old generation.
//! 3. The catalog records where each partition then ended, and the new number.
//!
//! A reader that needs each device's rows in order finishes a generation in all partitions before it begins the
//! next. A definition keeps its state where it is, and gets later rows through a [`Funnel`].

use std::ops::Range;

use itertools::Itertools;
use runnel_language::{Layout, StreamKind};
use runnel_model::{Id, Partitioning, StreamName};

use crate::{
    catalog::Catalog,
    draft::Draft,
    records::{Definition, Funnel, Origin, Raise, Stream},
};

impl Raise {
    /// The position at which the partition's earlier rows end.
    pub fn end_of(&self, partition: u16) -> u64 {
        self.ends.get(usize::from(partition)).copied().unwrap_or(0)
    }
}

impl Stream {
    /// That of the rows which are written now. The first is 0.
    pub fn generation(&self) -> u16 {
        self.raises.len() as u16
    }

    /// Where the rows up to `generation` end in a partition, unless it is the current one.
    pub fn end_of_generation(&self, generation: u16, partition: u16) -> Option<u64> {
        Some(self.raises.get(usize::from(generation))?.end_of(partition))
    }

    /// How the rows of each generation are spread.
    pub fn partitionings(&self) -> impl Iterator<Item = Partitioning> {
        let current = &self.layout.partitioning;
        let counts = self.raises.iter().map(|raise| raise.ends.len() as u16).chain([current.count]);
        counts.map(|count| Partitioning { count, key: current.key.clone() })
    }

    /// The partitions that each generation added, and an id that was taken as it began.
    pub(crate) fn births(&self) -> impl Iterator<Item = (Id, Range<u16>)> {
        let ids = [self.id].into_iter().chain(self.raises.iter().map(|raise| raise.id));
        let counts =
            [0].into_iter().chain(self.partitionings().map(|partitioning| partitioning.count));
        ids.zip(counts.tuple_windows().map(|(first, end)| first..end))
    }

    /// The layout of a funnel that spreads this stream's rows over `count` partitions.
    pub(crate) fn funnel_layout(&self, count: u16) -> Layout {
        let partitioning = Partitioning { count, ..self.layout.partitioning.clone() };
        Layout { kind: StreamKind::Exchange, partitioning, ..self.layout.clone() }
    }
}

impl Catalog {
    /// Whether any raise has finished since the `earlier` catalog.
    pub fn has_raise_since(&self, earlier: &Self) -> bool {
        self.streams.iter().any(|stream| {
            stream.generation() > earlier.streams.get(stream.id).map_or(0, |old| old.generation())
        })
    }
}

impl Draft {
    /// Ends the stream's `generation` at the `ends` of its sealed partitions, unless that has been done.
    pub fn finish_raise(&mut self, stream: Id, generation: u16, ends: &[u64]) {
        let stream = self.streams.get(stream).filter(|stream| stream.generation() == generation);
        let Some(mut stream) = stream.map(|stream| Stream::clone(stream)) else { return };
        let Some(count) = stream.raising_to.take() else { return };
        stream.raises.push(Raise {
            id: self.next_id(),
            nanos: self.now_nanos,
            ends: ends.to_vec(),
        });

        for child in self.children_of(&stream.name).cloned().collect_vec() {
            let mut child = Definition::clone(&child);
            let parents = child.binding.iter_mut().flat_map(|binding| &mut binding.parents);
            for parent in parents.filter(|parent| parent.id == stream.id && parent.funnel.is_none())
            {
                let id = self.new_funnel(&child.name, &stream);
                parent.funnel = Some(Funnel { id, after_generation: Some(generation) });
            }
            self.put(child);
        }
        stream.layout.partitioning.count = count;
        self.put(stream);
    }

    /// Stores a stream with the partitions that `parent` has now, in the same regions.
    pub(crate) fn new_funnel(&mut self, definition: &StreamName, parent: &Stream) -> Id {
        let layout = parent.funnel_layout(parent.layout.partitioning.count);
        let funnel =
            self.stream_from_region(parent.first_region, definition, layout, Origin::Pipeline);
        let id = funnel.id;
        self.put(funnel);
        id
    }
}
