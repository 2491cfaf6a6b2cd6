//! The rules for rebuilding: dropping a definition's outputs to compute them again. The definition
//! and its outputs get new ids, so no old row or state can mix with the new.

use std::sync::Arc;

use itertools::Itertools;
use runnel_error::{Error, Result, error};
use runnel_language::StreamKind;
use runnel_model::StreamName;

use crate::{
    draft::Draft,
    records::{Definition, Start},
};

/// The error for an edit that needs a rebuild.
pub(crate) fn incompatible(name: &StreamName, cause: &str) -> Error {
    error!(
        IncompatibleChange,
        "{name} cannot be edited like this: {cause}; give spec.rebuild a new value to drop it and compute it again, or give the new definition another name"
    )
}

impl Draft {
    /// Drops the outputs of `name` and of its descendants, and returns their names.
    pub(crate) fn unbind(&mut self, name: &StreamName) -> Result<Vec<StreamName>> {
        let is_stored =
            self.streams.find(name).is_some_and(|stream| stream.layout.kind == StreamKind::Stored);
        if is_stored
            && self.definitions.find(name).is_some_and(|definition| definition.is_written_to())
        {
            return Err(error!(
                IncompatibleChange,
                "{name} holds rows that were written to it, which no rebuild could compute again; give the new definition another name"
            ));
        }
        let mut to_visit = vec![name.clone()];
        let mut unbound = Vec::new();
        while let Some(name) = to_visit.pop() {
            let Some(definition) = self.definitions.find(&name).cloned() else { continue };
            let Some(binding) = &definition.binding else { continue };
            self.detach_retained_children(&name);
            to_visit.extend(self.children_of(&name).map(|child| child.name.clone()));
            binding.outputs.iter().chain([&definition.id]).for_each(|id| self.remove(*id));
            let id = self.next_id();
            self.put(Definition {
                id,
                start: Start::OldestKept,
                binding: None,
                ..Arc::unwrap_or_clone(definition)
            });
            unbound.push(name);
        }
        Ok(unbound)
    }

    /// Fails unless all these definitions are bound again. No output may be dropped unless it can
    /// be computed again at once.
    pub(crate) fn check_rebound(&self, names: &[StreamName]) -> Result<()> {
        let mut definitions = names.iter().filter_map(|name| self.definitions.find(name));
        let Some(waiting) = definitions.find(|definition| definition.binding.is_none()) else {
            return Ok(());
        };
        let cause = match self.parents_of(waiting) {
            Some(parents) => {
                self.plan(waiting, &parents).err().map(|error| error.message).unwrap_or_default()
            }
            None => format!("there is no stream {}", self.missing_parents(waiting).join(", ")),
        };
        let owner = waiting.owner.as_ref().map(|owner| format!(" of {owner}")).unwrap_or_default();
        Err(error!(
            IncompatibleChange,
            "nothing is rebuilt, since {}{owner} could not run afterwards: {cause}", waiting.name
        ))
    }

    /// Cuts the retained children of `name` off from their parents. They have no resource left to
    /// run them, so their outputs stay as they are, and their internal streams are removed.
    pub(crate) fn detach_retained_children(&mut self, name: &StreamName) {
        for child in
            self.children_of(name).filter(|child| child.is_retained()).cloned().collect_vec()
        {
            let mut child = Arc::unwrap_or_clone(child);
            if let Some(binding) = &mut child.binding {
                let hidden = binding.outputs.len().saturating_sub(1);
                binding.outputs.drain(..hidden).for_each(|id| self.remove(id));
            }
            self.put(Definition { parents: Vec::new(), ..child });
        }
    }
}
