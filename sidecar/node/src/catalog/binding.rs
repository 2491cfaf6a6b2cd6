//! Binding a definition to its parent: checking its types, and making or widening its outputs.

use std::iter;

use runnel_language::{Diagnostic, Plan, StreamKind, syntax};
use runnel_model::StreamName;

use super::{Binding, Definition, Draft, Origin, Stream};
use crate::error::{Error, Result, error};

impl Definition {
    /// Plans the stored text against `parent`.
    pub(super) fn plan(&self, parent: &Stream) -> Result<Plan> {
        let plan = || match &syntax::parse_definitions(&self.text)?[..] {
            [tree] => self.plan_tree(tree, parent),
            _ => Err(Diagnostic::new(0, "this is not one definition")),
        };
        Ok(plan().map_err(|diagnostic| diagnostic.render(&self.text))?)
    }

    fn plan_tree(&self, tree: &syntax::Definition, parent: &Stream) -> Result<Plan, Diagnostic> {
        let mut layout = parent.layout.clone();
        if let Some(binding) = &self.binding {
            layout.partitioning.key.clone_from(&binding.parent_key);
        }
        Plan::new(tree, &layout)
    }
}

impl Draft {
    /// Binds the definitions that were waiting for `name`, and passes its new columns down.
    pub(super) fn refresh_descendants(&mut self, name: StreamName) -> Result<()> {
        let mut changed = vec![name];
        while let Some(name) = changed.pop() {
            let Some(parent) = self.streams.find(&name).cloned() else { continue };
            for child in self.children_of(&name).cloned().collect::<Vec<_>>() {
                let plan = match child.plan(&parent) {
                    // It goes on waiting, and its resource's status shows the fault.
                    Err(_) if child.binding.is_none() => continue,
                    plan => plan?,
                };
                if self.bind(&child, &parent, plan)? {
                    changed.push(child.name.clone());
                }
            }
        }
        Ok(())
    }

    /// Binds from the user's own text, so that a fault has its line and column there.
    pub(super) fn bind_tree(
        &mut self,
        name: &StreamName,
        tree: &syntax::Definition,
        source: &str,
    ) -> Result<()> {
        if let Some(definition) = self.definitions.find(name).cloned()
            && let Some(parent) = self.streams.find(&definition.parent).cloned()
        {
            let plan = definition.plan_tree(tree, &parent).map_err(|it| it.render(source))?;
            self.bind(&definition, &parent, plan)?;
        }
        Ok(())
    }

    /// Creates or widens the definition's outputs, and says whether any changed.
    fn bind(&mut self, definition: &Definition, parent: &Stream, plan: Plan) -> Result<bool> {
        let outputs = match &definition.binding {
            Some(binding) => self.widened_outputs(definition, binding, plan)?,
            None => self.new_outputs(definition, parent, plan)?,
        };
        Ok(outputs.into_iter().fold(false, |changed, output| self.put(output) | changed))
    }

    fn new_outputs(
        &mut self,
        definition: &Definition,
        parent: &Stream,
        plan: Plan,
    ) -> Result<Vec<Stream>> {
        let mut outputs: Vec<Stream> = Vec::new();
        for stage in plan.stages {
            let mut output = self.new_stream(&definition.name, stage.output, Origin::Pipeline)?;
            // A step commits in one region, so each partition lies with the one that it comes from.
            if output.layout.kind != StreamKind::Exchange {
                output.first_region = outputs.last().unwrap_or(parent).first_region;
            }
            outputs.push(output);
        }
        let binding = Binding {
            parent: parent.id,
            parent_key: parent.layout.partitioning.key.clone(),
            outputs: outputs.iter().map(|output| output.id).collect(),
            state_meaning: plan.state_meaning,
        };
        self.put(Definition { binding: Some(binding), ..definition.clone() });
        Ok(outputs)
    }

    fn widened_outputs(
        &self,
        definition: &Definition,
        binding: &Binding,
        plan: Plan,
    ) -> Result<Vec<Stream>> {
        let stored: Vec<_> =
            binding.outputs.iter().filter_map(|id| self.streams.get(*id)).collect();
        if binding.state_meaning != plan.state_meaning {
            return Err(incompatible(
                &definition.name,
                "its aggregates or their keys would change",
            ));
        }
        if stored.len() != plan.stages.len()
            || iter::zip(&stored, &plan.stages)
                .any(|(old, new)| !old.layout.grows_into(&new.output))
        {
            return Err(incompatible(
                &definition.name,
                "its columns, key or partitions would change",
            ));
        }
        let widened = iter::zip(stored, plan.stages);
        Ok(widened.map(|(old, new)| Stream { layout: new.output, ..(**old).clone() }).collect())
    }
}

pub(super) fn incompatible(name: &StreamName, cause: &str) -> Error {
    error!(
        IncompatibleChange,
        "{name} cannot be edited like this: {cause}; give the new definition another name"
    )
}
