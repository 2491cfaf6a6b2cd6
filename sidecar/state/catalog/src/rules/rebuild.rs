//! The rules for rebuilding: dropping a definition's outputs to compute them again. The definition
//! and its outputs get new ids, so no old row or state can mix with the new.
//!
//! A rebuild also drops the descendants. Those of another Pipeline need that Pipeline's *permit*,
//! which a new value of its own `spec.rebuild` gives. The permit is stored until it is spent, and a
//! refused rebuild is declared again, so the two Pipelines may be applied in either order.

use std::sync::Arc;

use itertools::Itertools;
use runnel_error::{Error, Result, error};
use runnel_language::{StreamKind, syntax};
use runnel_model::{Id, StreamName};
use runnel_proto::PipelineDeclaration;
use runnel_topology::Feature;

use crate::{
    catalog::Catalog,
    draft::Draft,
    records::{Definition, Owner, RebuildPermit, Start},
};

/// An output that a rebuild drops.
#[derive(Debug, Clone, PartialEq)]
pub struct DroppedOutput {
    /// Its definition as it was before the rebuild.
    pub definition: Arc<Definition>,
    /// The Pipeline that has it afterwards. `None` if a statement made it.
    pub owner: Option<Owner>,
    /// Whether that Pipeline has `discardHistory`.
    pub discards_history: bool,
}

impl Definition {
    /// Whether its rows change partition on their way through it.
    pub fn repartitions(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.outputs.len() > 1)
    }

    /// Whether rows that it had not read were given up while it was paused, or lost in a recovery.
    pub fn has_lost_input(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.has_lost_input)
    }

    /// Fails if it would give wrong results if it went on where it stopped.
    pub fn check_has_its_input(&self) -> Result<()> {
        match self.has_lost_input() {
            false => Ok(()),
            true => Err(error!(
                IncompatibleChange,
                "{} cannot resume: some of its input is gone, since more waited than the disks had room for, or the cluster was recovered; give its Pipeline's spec.rebuild a new value to compute it again, or delete it",
                self.name
            )),
        }
    }

    fn unspent_permit(&self) -> Option<&RebuildPermit> {
        self.permit.as_ref().filter(|permit| !permit.is_spent && self.owner.is_some())
    }
}

impl Catalog {
    /// Whether `spec.rebuild` differs from the value with which the Pipeline was last accepted.
    pub(crate) fn is_new_rebuild(&self, owner: &Owner, pipeline: &PipelineDeclaration) -> bool {
        let owned = self.definitions.owned_by(owner).next();
        !pipeline.rebuild.is_empty() && owned.is_some_and(|owned| owned.rebuild != pipeline.rebuild)
    }

    /// Describes the outputs among `names` that this catalog has, and that the rebuild by `owner`
    /// drops on its way to `after`. Fails if another Pipeline has not permitted that.
    pub(crate) fn permitted_drops(
        &self,
        names: &[StreamName],
        owner: &Owner,
        pipeline: &PipelineDeclaration,
        after: &Catalog,
    ) -> Result<Vec<DroppedOutput>> {
        let mut outputs = Vec::new();
        let mut unpermitted = Vec::new();
        let definitions = names.iter().unique().filter_map(|name| self.definitions.find(name));
        for definition in definitions.filter(|definition| definition.binding.is_some()) {
            let holder = after.definitions.find(&definition.name).and_then(|new| new.owner.clone());
            let discards_history = match (&holder, definition.unspent_permit()) {
                (None, _) => false,
                (Some(holder), _) if holder == owner => pipeline.discard_history,
                (Some(_), Some(permit)) => permit.discards_history,
                (Some(holder), None) => {
                    unpermitted.push(format!("{} of {holder}", definition.name));
                    continue;
                }
            };
            let definition = definition.clone();
            outputs.push(DroppedOutput { definition, owner: holder, discards_history });
        }
        if unpermitted.is_empty() {
            return Ok(outputs);
        }
        Err(error!(
            IncompatibleChange,
            "nothing is rebuilt, since that would also drop {}; to allow it, give spec.rebuild a new value there too",
            unpermitted.join(", ")
        ))
    }
}

/// The error for an edit that needs a rebuild.
pub(crate) fn incompatible(name: &StreamName, cause: &str) -> Error {
    error!(
        IncompatibleChange,
        "{name} cannot be edited like this: {cause}; give spec.rebuild a new value to drop it and compute it again, or give the new definition another name"
    )
}

impl Draft {
    /// Stops holding the input of a definition, unless it has resumed meanwhile.
    pub fn give_up_input(&mut self, definition: Id) {
        if let Some(paused) = self.definitions.get(definition).filter(|found| found.is_stopped) {
            let mut paused = (**paused).clone();
            paused.binding.iter_mut().for_each(|binding| binding.has_lost_input = true);
            self.put(paused);
        }
    }

    /// Stores the permits of a Pipeline that [`Self::declare_pipeline`] has refused. Its edit may
    /// only be waiting for the very rebuild that it permits.
    pub fn permit_rebuild(&mut self, owner: &Owner, pipeline: &PipelineDeclaration) {
        let trees = syntax::parse_definitions(&pipeline.definition).unwrap_or_default();
        self.put_permits(owner, pipeline, self.is_new_rebuild(owner, pipeline), &trees);
    }

    /// Makes the permits of the Pipeline's definitions follow its `spec.rebuild`.
    pub(crate) fn put_permits(
        &mut self,
        owner: &Owner,
        pipeline: &PipelineDeclaration,
        is_new_value: bool,
        refused: &[syntax::Definition],
    ) {
        if self.topology.require(Feature::REBUILD_PERMITS).is_err() {
            return;
        }
        let resolve = |name: &syntax::StreamRef| name.resolve(&pipeline.database).ok();
        let refused = refused.iter().into_group_map_by(|tree| resolve(&tree.name));
        for definition in self.definitions.owned_by(owner).cloned().collect_vec() {
            let same = definition.permit.as_ref().filter(|old| old.rebuild == pipeline.rebuild);
            let has_same_parents = |tree: &&&syntax::Definition| {
                let parents = tree.parents().into_iter().map(resolve);
                parents.eq(definition.parents.iter().cloned().map(Some))
            };
            let trees = refused.get(&Some(definition.name.clone()));
            let tree = trees.and_then(|trees| trees.iter().find(has_same_parents));
            let permit = (same.is_some() || is_new_value).then(|| RebuildPermit {
                rebuild: pipeline.rebuild.clone(),
                is_spent: same.is_some_and(|old| old.is_spent),
                discards_history: pipeline.discard_history,
                refused_text: tree.map(|tree| tree.text.clone()),
            });
            self.put(Definition { permit, ..(*definition).clone() });
        }
    }

    /// Spends all permits of the Pipelines that own these outputs: one value is for one rebuild.
    pub(crate) fn spend_permits(&mut self, outputs: &[DroppedOutput]) {
        for owner in outputs.iter().filter_map(|output| output.owner.as_ref()).sorted().dedup() {
            for definition in self.definitions.owned_by(owner).cloned().collect_vec() {
                let mut definition = Arc::unwrap_or_clone(definition);
                definition.permit.iter_mut().for_each(|permit| permit.is_spent = true);
                self.put(definition);
            }
        }
    }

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
            binding.streams().chain([definition.id]).for_each(|id| self.remove(id));
            let id = self.next_id();
            let refused =
                definition.unspent_permit().and_then(|permit| permit.refused_text.clone());
            self.put(Definition {
                id,
                text: refused.unwrap_or_else(|| definition.text.clone()),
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
                let funnels =
                    binding.parents.iter_mut().filter_map(|parent| Some(parent.funnel.take()?.id));
                funnels.chain(binding.outputs.drain(..hidden)).for_each(|id| self.remove(id));
            }
            self.put(Definition { parents: Vec::new(), ..child });
        }
    }
}
