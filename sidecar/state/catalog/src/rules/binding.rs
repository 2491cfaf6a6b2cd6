//! Binds a definition to its parents, which checks its types and creates or widens its outputs.

use std::{collections::HashSet, iter, sync::Arc, time::Duration};

use itertools::Itertools;
use runnel_error::Result;
use runnel_language::{Diagnostic, Mutability, Parent, Plan, Precedent, Source, Stage, syntax};
use runnel_model::StreamName;

use crate::{
    catalog::Catalog,
    draft::Draft,
    records::{Binding, BoundParent, Definition, Funnel, Origin, Owner, Start, Stream},
    rules::rebuild::incompatible,
};

impl Catalog {
    /// The definition's parents. `None` unless all of them exist.
    pub(crate) fn parents_of(&self, definition: &Definition) -> Option<Vec<Arc<Stream>>> {
        definition.parents.iter().map(|name| self.streams.find(name).cloned()).collect()
    }

    /// Parses and plans the definition's stored text.
    pub(crate) fn plan(&self, definition: &Definition, parents: &[Arc<Stream>]) -> Result<Plan> {
        let plan = || match &syntax::parse_definitions(&definition.text)?[..] {
            [tree] => self.plan_tree(tree, parents, definition.binding.as_ref()),
            _ => Err(Diagnostic::new(0, "this is not one definition")),
        };
        Ok(plan().map_err(|diagnostic| diagnostic.render(&definition.text))?)
    }

    fn plan_tree(
        &self,
        tree: &syntax::Definition,
        parents: &[Arc<Stream>],
        binding: Option<&Binding>,
    ) -> Result<Plan, Diagnostic> {
        let parent = |(index, stream): (usize, &Arc<Stream>)| {
            let mut parent = Parent {
                name: stream.name.clone(),
                layout: stream.layout.clone(),
                width: stream.layout.schema.columns().len(),
                retention: self.source_retention(stream),
            };
            if stream.origin != Origin::Pipeline && self.definitions.find(&stream.name).is_some() {
                parent.layout.mutability = Mutability::of_kafka_records();
            }
            if let Some(bound) = binding.map(|binding| &binding.parents[index]) {
                parent.layout.partitioning.key = bound.key.clone();
                parent.width = bound.width;
                if let Some(funnel) = bound.funnel.and_then(|funnel| self.streams.get(funnel.id)) {
                    parent.layout.partitioning.count = funnel.layout.partitioning.count;
                }
            }
            parent
        };
        let output = binding.and_then(|binding| self.streams.get(*binding.outputs.last()?));
        let precedent = Precedent {
            aggregates: binding
                .and_then(|binding| binding.aggregates.as_deref())
                .unwrap_or_default(),
            output: output.map(|output| &output.layout),
        };
        let parents = parents.iter().enumerate().map(parent).collect_vec();
        Plan::new(tree, &parents, self.cluster().precision, precedent)
    }

    /// The age limit of `stream`. If it stores nothing, the shortest limit of the stored streams that
    /// it is computed from.
    fn source_retention(&self, stream: &Stream) -> Option<Duration> {
        let mut visited = HashSet::new();
        let mut to_visit = vec![stream];
        let mut limits_ms = Vec::new();
        while let Some(stream) = to_visit.pop() {
            if stream.is_stored() {
                limits_ms.extend(stream.retention.ms);
            } else if visited.insert(stream.id) {
                let parents = self
                    .definitions
                    .find(&stream.name)
                    .into_iter()
                    .flat_map(|writer| &writer.parents);
                to_visit
                    .extend(parents.filter_map(|name| self.streams.find(name)).map(Arc::as_ref));
            }
        }
        limits_ms.into_iter().min().map(Duration::from_millis)
    }
}

impl Draft {
    /// Binds the definitions that were waiting for `name`, and passes its new columns down to its
    /// descendants. The definitions of `declaring` are left out, since the caller binds those.
    pub(crate) fn refresh_descendants(
        &mut self,
        name: StreamName,
        declaring: Option<&Owner>,
    ) -> Result<()> {
        let mut changed = vec![name];
        while let Some(name) = changed.pop() {
            let children = self
                .children_of(&name)
                .filter(|child| declaring.is_none() || child.owner.as_ref() != declaring);
            for child in children.cloned().collect_vec() {
                let Some(parents) = self.parents_of(&child) else { continue };
                let plan = match self.plan(&child, &parents) {
                    // The child keeps waiting, and its resource's status shows the error.
                    Err(_) if child.binding.is_none() => continue,
                    plan => plan?,
                };
                if self.bind(&child, &parents, plan)? {
                    changed.push(child.name.clone());
                }
            }
        }
        Ok(())
    }

    /// Binds the definitions of 0.1.0 again, parents first. Their outputs' layouts then say how their
    /// rows can change, which their children must know before either runs.
    pub(crate) fn rebind_old_definitions(&mut self) {
        let old = self.definitions.iter().filter(|definition| definition.awaits_upgrade());
        let outputs = |definition: &Arc<Definition>| {
            definition.binding.as_ref().map(|binding| binding.outputs.clone())
        };
        for definition in old.cloned().sorted_by_cached_key(outputs) {
            let Some(parents) = self.parents_of(&definition) else { continue };
            let outcome = self
                .plan(&definition, &parents)
                .and_then(|plan| self.bind(&definition, &parents, plan));
            // One definition must not keep the others from running.
            if let Err(error) = outcome {
                tracing::error!(definition = %definition.name, %error, "cannot upgrade a definition");
            }
        }
    }

    /// Binds a definition from the user's own text, so that an error has its line and column there.
    /// An incompatible edit leaves the draft unchanged, so that a rebuild can follow.
    pub(crate) fn bind_tree(
        &mut self,
        name: &StreamName,
        tree: &syntax::Definition,
        source: &str,
    ) -> Result<()> {
        let Some(definition) = self.definitions.find(name).cloned() else { return Ok(()) };
        definition.check_has_its_input()?;
        let parents = self.parents_of(&definition);
        let binding = definition.binding.as_ref();
        let ids =
            parents.as_ref().map(|parents| parents.iter().map(|parent| parent.id).collect_vec());
        if binding.is_some_and(|binding| {
            ids != Some(binding.parents.iter().map(|parent| parent.id).collect())
        }) {
            return Err(incompatible(
                name,
                "its parents are not the streams that it has been reading",
            ));
        }
        let Some(parents) = parents else { return Ok(()) };
        let plan = self.plan_tree(tree, &parents, binding).map_err(|fault| {
            match self.plan_tree(tree, &parents, None) {
                Ok(_) => incompatible(
                    name,
                    "a union or a join has only the columns that its parents had when it began",
                ),
                Err(_) => fault.render(source).into(),
            }
        })?;
        self.bind(&definition, &parents, plan).map(drop)
    }

    /// Creates or widens the definition's outputs. Returns whether any of them changed.
    fn bind(
        &mut self,
        definition: &Definition,
        parents: &[Arc<Stream>],
        plan: Plan,
    ) -> Result<bool> {
        let retention = plan.retention;
        let mut outputs = match &definition.binding {
            Some(binding) => {
                let outputs = self.widened_outputs(&definition.name, binding, &plan)?;
                self.refresh_funnels(binding, parents);
                let Plan { state_fingerprint, aggregates, .. } = plan;
                let binding =
                    Binding { state_fingerprint, aggregates: Some(aggregates), ..binding.clone() };
                self.put(Definition { binding: Some(binding), ..definition.clone() });
                outputs
            }
            None => self.new_outputs(definition, parents, plan)?,
        };
        if let Some(output) = outputs.last_mut() {
            // A resource that adopts a topic says all there is to say of what it keeps.
            if definition.owner.is_some() {
                output.kafka.is_compacted = false;
                output.kafka.dormant_retention = None;
            }
        }
        if let Some(output) = outputs.last_mut().filter(|output| output.retention != retention) {
            output.expired_before_nanos = output.oldest_row_nanos(self.now_nanos);
            output.retention = retention;
        }
        Ok(outputs.into_iter().fold(false, |changed, output| self.put(output) | changed))
    }

    /// Gives each funnel its parent's columns.
    fn refresh_funnels(&mut self, binding: &Binding, parents: &[Arc<Stream>]) {
        for (bound, parent) in iter::zip(&binding.parents, parents) {
            if let Some(funnel) = bound.funnel.and_then(|funnel| self.streams.get(funnel.id)) {
                let layout = parent.funnel_layout(funnel.layout.partitioning.count);
                self.put(Stream { layout, ..Stream::clone(funnel) });
            }
        }
    }

    /// Stores the definition's binding, and returns its outputs, which are not stored yet.
    fn new_outputs(
        &mut self,
        definition: &Definition,
        parents: &[Arc<Stream>],
        plan: Plan,
    ) -> Result<Vec<Stream>> {
        let mut outputs: Vec<Stream> = Vec::new();
        for log in plan.logs {
            let origin = match parents.is_empty() && outputs.is_empty() {
                true => Origin::Written { allows_new_columns: false, has_fixed_key: true },
                false => Origin::Pipeline,
            };
            let mut output = self.new_stream(&definition.name, log.layout, origin)?;
            output.first_region = match log.colocated_with {
                Some(Source::Parent(index)) => parents[index].first_region,
                Some(Source::Log(index)) => outputs[index].first_region,
                None => output.first_region,
            };
            outputs.push(output);
        }
        let bound = |parent: &Arc<Stream>| BoundParent {
            id: parent.id,
            key: parent.layout.partitioning.key.clone(),
            width: parent.layout.schema.columns().len(),
            start: match definition.start {
                _ if self.is_new(parent.id) => Start::FirstRow,
                start if plan.backfills || start == Start::OldestKept => Start::OldestKept,
                _ if parent.id > definition.id => Start::FirstRow,
                _ if self.is_new(definition.id) => Start::Marker,
                start => start,
            },
            funnel: None,
        };
        let mut bound = parents.iter().map(bound).collect_vec();
        for (bound, parent) in iter::zip(&mut bound, parents) {
            if parent.generation() > 0 && bound.start != Start::Marker {
                let id = self.new_funnel(&definition.name, parent);
                bound.funnel = Some(Funnel { id, after_generation: None });
            }
        }
        let binding = Binding {
            parents: bound,
            outputs: outputs.iter().map(|output| output.id).collect(),
            state_fingerprint: plan.state_fingerprint,
            aggregates: Some(plan.aggregates),
            has_lost_input: false,
        };
        self.put(Definition { binding: Some(binding), ..definition.clone() });
        Ok(outputs)
    }

    /// The existing outputs with the layouts of `plan`. Fails if they cannot keep their rows or
    /// state.
    fn widened_outputs(
        &self,
        name: &StreamName,
        binding: &Binding,
        plan: &Plan,
    ) -> Result<Vec<Stream>> {
        let stored = binding.outputs.iter().filter_map(|id| self.streams.get(*id)).collect_vec();
        let began_late =
            |parent: &BoundParent| matches!(parent.start, Start::Marker | Start::Arrival(_));
        let retypes_buffer = |stage: &Stage| match stage.input {
            Source::Log(index) if stage.buffers_rows() => {
                stored[index].layout.schema != plan.logs[index].layout.schema
            }
            _ => false,
        };
        let cause = if binding.state_fingerprint != plan.kept_fingerprint {
            "its aggregates, windows, join, other state or their keys would change"
        } else if stored.len() != plan.logs.len()
            || iter::zip(&stored, &plan.logs)
                .any(|(old, new)| !old.layout.can_evolve_into(&new.layout))
            || plan.stages.iter().any(retypes_buffer)
        {
            "its columns, key or partitions would change"
        } else if plan.backfills && binding.parents.iter().any(began_late) {
            "it began without backfill, and cannot go back"
        } else {
            return Ok(iter::zip(stored, &plan.logs)
                .map(|(old, new)| Stream { layout: new.layout.clone(), ..(**old).clone() })
                .collect());
        };
        Err(incompatible(name, cause))
    }
}
