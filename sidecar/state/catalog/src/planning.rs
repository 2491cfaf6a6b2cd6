//! Turns the definitions into tasks for the regions.

use std::sync::Arc;

use itertools::Itertools;
use runnel_error::{Result, error};
use runnel_language::{Source, Stage, StreamKind};
use runnel_model::Id;

use crate::{
    assignment::{Assignment, Extent},
    catalog::Catalog,
    reading::Reading,
    records::{Binding, BoundParent, Definition, Funnel, Origin, Start, Stream},
    task::Task,
};

impl Definition {
    /// Whether it must not run until `Draft::upgrade` has bound it again.
    pub fn awaits_upgrade(&self) -> bool {
        self.binding_with_stages().is_some_and(|binding| binding.aggregates.is_none())
    }

    /// A plain `topic` has no stage. A cluster may have very many, so they are not planned at all.
    fn binding_with_stages(&self) -> Option<&Binding> {
        let has_stages =
            |binding: &&Binding| !binding.parents.is_empty() || binding.outputs.len() > 1;
        self.binding.as_ref().filter(has_stages).filter(|_| !self.is_detached())
    }
}

impl Catalog {
    /// The tasks of all bound definitions. They are ordered by their outputs' ids.
    pub fn tasks(&self) -> &[Task] {
        self.derived.tasks.get_or_init(|| {
            let _span = tracing::debug_span!("plan_tasks", version = self.version()).entered();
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
    pub fn stage(&self, output: Id) -> &[Task] {
        let tasks = self.tasks();
        &tasks[tasks.partition_point(|task| task.output.id < output)
            ..tasks.partition_point(|task| task.output.id <= output)]
    }

    /// The stage of `task` as an earlier `text` of its definition had it. `None` if that text no longer
    /// fits the parents.
    pub fn earlier_stage(&self, task: &Task, text: &str) -> Option<Stage> {
        if task.fills_funnel() {
            return None;
        }
        // The task may be from before a raise, and its binding would then not fit the parents.
        let current = self.definitions.find(&task.definition.name)?;
        current.binding.as_ref().filter(|binding| binding.outputs.contains(&task.output.id))?;
        let definition = Definition { text: text.into(), ..Definition::clone(current) };
        let stages = self.plan(&definition, &self.parents_of(&definition)?).ok()?.stages;
        stages
            .into_iter()
            .find(|stage| (stage.input, stage.output) == (task.stage.input, task.stage.output))
    }

    fn tasks_of(&self, definition: &Arc<Definition>) -> Result<Vec<Task>> {
        let Some(binding) = definition.binding_with_stages() else { return Ok(Vec::new()) };
        let stream = |id: Id| {
            self.streams.get(id).cloned().ok_or_else(|| error!(Internal, "stream {id} is missing"))
        };
        let parents: Vec<_> =
            binding.parents.iter().map(|parent| stream(parent.id)).try_collect()?;
        let logs: Vec<_> = binding.outputs.iter().copied().map(stream).try_collect()?;
        let mut tasks = Vec::new();
        for stage in self.plan(definition, &parents)?.stages {
            let (input, start, funnel) = match stage.input {
                Source::Parent(index) => {
                    let BoundParent { start, funnel, .. } = binding.parents[index];
                    (&parents[index], start, funnel)
                }
                Source::Log(index) => (&logs[index], Start::FirstRow, None),
            };
            let reads_source = input.origin != Origin::Pipeline
                || self.definitions.find(&input.name).is_none_or(|writer| writer.is_detached());
            let output = &logs[stage.output];
            let joined = stage.joined_table().map(|index| parents[index].clone());
            let stage = Arc::new(stage);
            let direct =
                self.assignments_from(output.id, input, start).into_iter().map(|input| Task {
                    definition: definition.clone(),
                    stage: stage.clone(),
                    input,
                    reads_source,
                    output: output.clone(),
                    joined: joined.clone(),
                    follows: None,
                });
            match funnel {
                None => tasks.extend(direct),
                Some(funnel) => {
                    tasks.extend(self.through_funnel(direct, &stream(funnel.id)?, funnel))
                }
            }
        }
        Ok(tasks)
    }

    /// What takes the place of the tasks that would read each of a parent's partitions directly.
    fn through_funnel(
        &self,
        direct: impl Iterator<Item = Task>,
        stream: &Arc<Stream>,
        Funnel { after_generation, .. }: Funnel,
    ) -> Vec<Task> {
        let mut tasks = Vec::new();
        let mut filling = None;
        for task in direct {
            let Assignment { reader, partition, stream: ref parent, .. } = task.input;
            let index = partition.index;
            let until = after_generation.and_then(|last| parent.end_of_generation(last, index));
            let has_twin = index < stream.layout.partitioning.count;
            let extent = match until {
                None if has_twin => task.input.extent,
                None | Some(0) => Extent::Whole,
                Some(position) => Extent::From(position),
            };
            let stage =
                filling.get_or_insert_with(|| Arc::new(task.stage.funnel(stream.layout.clone())));
            tasks.push(Task {
                stage: stage.clone(),
                input: Assignment { reader: stream.id, extent, ..task.input.clone() },
                output: stream.clone(),
                joined: None,
                ..task.clone()
            });
            if has_twin {
                let earlier = until.map(|_| Assignment { until, ..task.input.clone() });
                let follows = earlier.as_ref().map(Into::into);
                tasks.extend(earlier.map(|input| Task { input, ..task.clone() }));
                let input = self.reading(reader, stream, Extent::Whole).assignment(index);
                tasks.push(Task { input, reads_source: false, follows, ..task });
            }
        }
        tasks
    }

    fn assignments_from(&self, reader: Id, stream: &Arc<Stream>, start: Start) -> Vec<Assignment> {
        let rows = |extent| self.reading(reader, stream, extent);
        let readings = match (start, &stream.layout.kind) {
            (Start::FirstRow, _) => vec![rows(Extent::Whole)],
            (Start::OldestKept, StreamKind::Stored) => vec![rows(Extent::Kept)],
            (Start::OldestKept, StreamKind::Table { .. }) => {
                vec![rows(Extent::Past).of_copy(), rows(Extent::Future)]
            }
            (Start::Arrival(nanos), _) => vec![rows(Extent::Since(nanos))],
            _ => vec![rows(Extent::Future)],
        };
        readings.into_iter().flat_map(Reading::assignments).collect()
    }
}
