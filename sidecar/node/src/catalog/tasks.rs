//! The work that the definitions give the regions.

use std::sync::Arc;

use itertools::Itertools;
use runnel_language::{Source, Stage, StreamKind};
use runnel_model::{Id, PartitionId};

use super::{Binding, Catalog, Definition, Extent, Feed, Origin, Start, Stream};
use crate::error::{Result, error};

/// A stage of a definition, at work on one partition.
#[derive(Clone)]
pub(crate) struct Task {
    pub(crate) definition: Arc<Definition>,
    pub(crate) stage: Arc<Stage>,
    pub(crate) input: Feed,
    /// Whether no stage writes its input, so that watermarks begin here.
    pub(crate) reads_source: bool,
    pub(crate) output: Arc<Stream>,
    pub(crate) joined: Option<Arc<Stream>>,
}

impl Task {
    /// The partition that it writes and keeps its state in, unless its output is an exchange.
    pub(crate) fn home(&self) -> PartitionId {
        PartitionId::new(self.output.id, self.input.partition.index)
    }
}

impl Catalog {
    /// In order of their outputs' ids, which puts each after those that it reads.
    pub(crate) fn tasks(&self) -> &[Task] {
        self.derived.tasks.get_or_init(|| {
            let tasks = self.definitions.iter().flat_map(|definition| {
                self.tasks_of(definition).unwrap_or_else(|error| {
                    tracing::error!(definition = %definition.name, %error, "cannot plan a definition");
                    Vec::new()
                })
            });
            tasks.sorted_by_key(|task| task.output.id).collect()
        })
    }

    /// The tasks that write this stream.
    pub(crate) fn stage(&self, output: Id) -> &[Task] {
        let tasks = self.tasks();
        &tasks[tasks.partition_point(|it| it.output.id < output)
            ..tasks.partition_point(|it| it.output.id <= output)]
    }

    fn tasks_of(&self, definition: &Arc<Definition>) -> Result<Vec<Task>> {
        // A `topic` has no stage, and a cluster may have too many of them to plan each for nothing.
        let has_stages = |it: &&Binding| !it.parents.is_empty() || it.outputs.len() > 1;
        let binding = definition.binding.as_ref().filter(has_stages);
        let Some(binding) = binding.filter(|_| !definition.is_detached()) else {
            return Ok(Vec::new());
        };
        let stream = |id: Id| {
            self.streams.get(id).cloned().ok_or_else(|| error!(Internal, "stream {id} is missing"))
        };
        let parents: Vec<_> = binding.parents.iter().map(|it| stream(it.id)).try_collect()?;
        let logs: Vec<_> = binding.outputs.iter().copied().map(stream).try_collect()?;
        let mut tasks = Vec::new();
        for stage in self.plan(definition, &parents)?.stages {
            let (input, start) = match stage.input {
                Source::Parent(place) => (&parents[place], binding.parents[place].start),
                Source::Log(place) => (&logs[place], Start::FirstRow),
            };
            let reads_source = input.origin != Origin::Pipeline
                || self.definitions.find(&input.name).is_none_or(|it| it.is_detached());
            let (output, joined) =
                (&logs[stage.output], stage.joined_table().map(|place| parents[place].clone()));
            let stage = Arc::new(stage);
            tasks.extend(self.feeds_from(output.id, input, start).into_iter().map(|input| Task {
                definition: definition.clone(),
                stage: stage.clone(),
                input,
                reads_source,
                output: output.clone(),
                joined: joined.clone(),
            }));
        }
        Ok(tasks)
    }

    fn feeds_from(&self, reader: Id, stream: &Arc<Stream>, start: Start) -> Vec<Feed> {
        let feeds = |extent| self.partitions(reader, stream, extent);
        match (start, &stream.layout.kind) {
            (Start::FirstRow, _) => feeds(Extent::Whole).collect(),
            (Start::OldestKept, StreamKind::Stored) => feeds(Extent::Kept).collect(),
            (Start::OldestKept, StreamKind::Table { .. }) => {
                feeds(Extent::Past).map(Feed::of_copy).chain(feeds(Extent::Future)).collect()
            }
            (Start::Arrival(nanos), _) => feeds(Extent::Since(nanos)).collect(),
            _ => feeds(Extent::Future).collect(),
        }
    }
}
