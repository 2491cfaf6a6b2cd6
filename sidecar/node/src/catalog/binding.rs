//! Binding a definition to its parents: checking its types, and making or widening its outputs.

use std::{iter, sync::Arc};

use itertools::Itertools;
use runnel_language::{Diagnostic, Parent, Plan, Source, syntax};
use runnel_model::StreamName;

use super::{
    Binding, BoundParent, Catalog, Definition, Draft, Origin, Owner, Start, Stream,
    rebuild::incompatible,
};
use crate::error::Result;

impl Catalog {
    /// None unless all of them exist.
    pub(super) fn parents_of(&self, definition: &Definition) -> Option<Vec<Arc<Stream>>> {
        definition.parents.iter().map(|name| self.streams.find(name).cloned()).collect()
    }

    /// Plans the stored text.
    pub(super) fn plan(&self, definition: &Definition, parents: &[Arc<Stream>]) -> Result<Plan> {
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
        let parent = |(place, stream): (usize, &Arc<Stream>)| {
            let mut parent = Parent {
                name: stream.name.clone(),
                layout: stream.layout.clone(),
                width: stream.layout.schema.columns().len(),
            };
            if let Some(bound) = binding.map(|it| &it.parents[place]) {
                (parent.layout.partitioning.key, parent.width) = (bound.key.clone(), bound.width);
            }
            parent
        };
        Plan::new(
            tree,
            &parents.iter().enumerate().map(parent).collect_vec(),
            self.cluster().precision,
        )
    }
}

impl Draft {
    /// Binds the definitions that were waiting for `name`, and passes its new columns down. Those of
    /// `declaring` are left out, since each is about to have its own turn.
    pub(super) fn refresh_descendants(
        &mut self,
        name: StreamName,
        declaring: Option<&Owner>,
    ) -> Result<()> {
        let mut changed = vec![name];
        while let Some(name) = changed.pop() {
            let children = self
                .children_of(&name)
                .filter(|it| declaring.is_none() || it.owner.as_ref() != declaring);
            for child in children.cloned().collect_vec() {
                let Some(parents) = self.parents_of(&child) else { continue };
                let plan = match self.plan(&child, &parents) {
                    // It goes on waiting, and its resource's status shows the fault.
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

    /// Binds from the user's own text, so that a fault has its line and column there. If it fails, the
    /// draft is as it was.
    pub(super) fn bind_tree(
        &mut self,
        name: &StreamName,
        tree: &syntax::Definition,
        source: &str,
    ) -> Result<()> {
        let Some(definition) = self.definitions.find(name).cloned() else { return Ok(()) };
        let (parents, binding) = (self.parents_of(&definition), definition.binding.as_ref());
        let ids = parents.as_ref().map(|parents| parents.iter().map(|it| it.id).collect_vec());
        if binding.is_some_and(|it| ids != Some(it.parents.iter().map(|it| it.id).collect())) {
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

    /// Creates or widens the definition's outputs, and says whether any changed.
    fn bind(
        &mut self,
        definition: &Definition,
        parents: &[Arc<Stream>],
        plan: Plan,
    ) -> Result<bool> {
        let Plan { retention, serves_kafka, .. } = plan;
        let mut outputs = match &definition.binding {
            Some(binding) => self.widened_outputs(&definition.name, binding, plan)?,
            None => self.new_outputs(definition, parents, plan)?,
        };
        if let Some(output) = outputs.last_mut() {
            output.serves_kafka = serves_kafka;
        }
        if let Some(output) = outputs.last_mut().filter(|it| it.retention != retention) {
            (output.expired_before_nanos, output.retention) =
                (output.oldest_row_nanos(self.now_nanos), retention);
        }
        Ok(outputs.into_iter().fold(false, |changed, output| self.put(output) | changed))
    }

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
            output.first_region = match log.beside {
                Some(Source::Parent(place)) => parents[place].first_region,
                Some(Source::Log(place)) => outputs[place].first_region,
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
        };
        let binding = Binding {
            parents: parents.iter().map(bound).collect(),
            outputs: outputs.iter().map(|output| output.id).collect(),
            state_meaning: plan.state_meaning,
        };
        self.put(Definition { binding: Some(binding), ..definition.clone() });
        Ok(outputs)
    }

    fn widened_outputs(
        &self,
        name: &StreamName,
        binding: &Binding,
        plan: Plan,
    ) -> Result<Vec<Stream>> {
        let stored = binding.outputs.iter().filter_map(|id| self.streams.get(*id)).collect_vec();
        let began_late = |it: &BoundParent| matches!(it.start, Start::Marker | Start::Arrival(_));
        let cause = if binding.state_meaning != plan.state_meaning {
            "its aggregates, windows, join or their keys would change"
        } else if stored.len() != plan.logs.len()
            || iter::zip(&stored, &plan.logs).any(|(old, new)| !old.layout.grows_into(&new.layout))
        {
            "its columns, key or partitions would change"
        } else if plan.backfills && binding.parents.iter().any(began_late) {
            "it began without backfill, and cannot go back"
        } else {
            return Ok(iter::zip(stored, plan.logs)
                .map(|(old, new)| Stream { layout: new.layout, ..(**old).clone() })
                .collect());
        };
        Err(incompatible(name, cause))
    }
}
