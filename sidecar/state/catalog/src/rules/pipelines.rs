//! The rules for definitions.

use std::{cmp::Reverse, collections::HashSet};

use itertools::Itertools;
use runnel_error::{Error, Result, error};
use runnel_language::{Diagnostic, syntax};
use runnel_model::StreamName;
use runnel_proto::{PipelineDeclaration, Reason};

use crate::{
    dependencies::Depths,
    draft::Draft,
    records::{Definition, Owner, RebuildPermit, Start},
    rules::rebuild::{DroppedOutput, incompatible},
};

/// A definition of a Pipeline that is in the draft, but whose types have not been checked.
struct Recorded {
    name: StreamName,
    tree: syntax::Definition,
    /// Whether `spec.rebuild` has a new value, which allows an incompatible edit.
    may_rebuild: bool,
}

impl Definition {
    /// Whether it is a `topic` or `kafka in`, whose rows come from clients.
    pub(crate) fn is_written_to(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.parents.is_empty())
    }

    /// Whether it was retained, and a parent has since been deleted or rebuilt. Only a rebuild
    /// makes it run again.
    pub fn is_detached(&self) -> bool {
        self.parents.is_empty() && self.binding.is_some() && !self.is_written_to()
    }

    /// Whether it has an `aggregate`, so that one row of its output can stand for many of its input.
    pub fn has_aggregate(&self) -> bool {
        let trees = syntax::parse_definitions(&self.text).unwrap_or_default();
        let mut operators = trees.iter().flat_map(|tree| &tree.operators);
        operators.any(|operator| matches!(operator.value, syntax::Operator::Aggregate(..)))
    }

    /// Whether its Pipeline has dropped it or was deleted, and its output was kept.
    pub(crate) fn is_retained(&self) -> bool {
        self.is_stopped && self.owner.is_none()
    }
}

impl Draft {
    /// Replaces all of `owner`'s definitions with those of `pipeline`. A definition whose parent is
    /// missing is stored, and waits.
    pub fn declare_pipeline(
        &mut self,
        owner: &Owner,
        pipeline: &PipelineDeclaration,
    ) -> Result<()> {
        self.declare_and_list_drops(owner, pipeline).map(drop)
    }

    /// Like [`Self::declare_pipeline`], and returns the outputs that a rebuild has dropped. The
    /// catalog knows no rows, so the caller must check that their parents still hold theirs.
    pub fn declare_and_list_drops(
        &mut self,
        owner: &Owner,
        pipeline: &PipelineDeclaration,
    ) -> Result<Vec<DroppedOutput>> {
        let before = (**self).clone();
        let is_new_value = self.is_new_rebuild(owner, pipeline);
        let definitions = self.record_pipeline(owner, pipeline)?;
        let mut dropped = Vec::new();
        for Recorded { name, tree, may_rebuild } in &definitions {
            match self.bind_tree(name, tree, &pipeline.definition) {
                Err(error) if error.reason == Reason::IncompatibleChange && *may_rebuild => {
                    dropped.extend(self.unbind(name)?);
                    self.bind_tree(name, tree, &pipeline.definition)?;
                }
                outcome => outcome?,
            }
            // The next definition may read this one through another Pipeline's, so those are bound
            // now.
            self.refresh_descendants(name.clone(), Some(owner))?;
        }
        let outputs = before.permitted_drops(&dropped, owner, pipeline, self)?;
        self.check_rebound(&dropped)?;
        self.put_permits(owner, pipeline, is_new_value, &[]);
        self.spend_permits(&outputs);
        Ok(outputs)
    }

    /// Stores a new pipeline as waiting, after [`Self::declare_pipeline`] has refused it.
    ///
    /// It may lack only a column that the first write will add. It would be waiting for that column
    /// if it had been declared before its stream, and the order should not matter.
    pub fn await_columns(&mut self, owner: &Owner, pipeline: &PipelineDeclaration) -> Result<()> {
        if self.definitions.owned_by(owner).next().is_some() {
            return Ok(());
        }
        self.record_pipeline(owner, pipeline)?;
        match self.definitions.owned_by(owner).find(|adopted| adopted.binding.is_some()) {
            Some(adopted) => {
                Err(incompatible(&adopted.name, "it has been running on its last good text"))
            }
            None => Ok(()),
        }
    }

    /// Stores the definitions without checking their types, and returns them, parents first.
    fn record_pipeline(
        &mut self,
        owner: &Owner,
        pipeline: &PipelineDeclaration,
    ) -> Result<Vec<Recorded>> {
        let PipelineDeclaration { database, definition: source, delete_removed, rebuild, .. } =
            pipeline;
        let trees = syntax::parse_definitions(source).map_err(|fault| fault.render(source))?;
        if trees.is_empty() {
            return Err(error!(Invalid, "the pipeline defines nothing"));
        }
        let last_rebuild =
            self.definitions.owned_by(owner).next().map(|owned| owned.rebuild.clone());
        let mut names = HashSet::new();
        let mut definitions = Vec::new();
        for tree in trees {
            let name = tree.name.resolve(database).map_err(|fault| fault.render(source))?;
            // A Pipeline that owns nothing yet is compared with the value under which the
            // definition last ran.
            let last = last_rebuild
                .as_ref()
                .or_else(|| self.definitions.find(&name).map(|old| &old.rebuild));
            let may_rebuild = !rebuild.is_empty() && last.is_some_and(|last| last != rebuild);
            self.put_definition(&name, &tree, Some(owner), pipeline)?;
            if !names.insert(name.clone()) {
                let twice = Diagnostic::new(tree.name.at, format_args!("{name} is defined twice"));
                return Err(twice.render(source).into());
            }
            definitions.push(Recorded { name, tree, may_rebuild });
        }
        if let Some(in_use) = self.release_definitions(owner, &names, *delete_removed)? {
            return Err(in_use);
        }
        let mut depths = Depths::new(self);
        let mut by_depth = Vec::new();
        for recorded in definitions {
            by_depth.push((depth(&mut depths, &recorded.name, &recorded.tree, source)?, recorded));
        }
        by_depth.sort_by_key(|(depth, _)| *depth);
        Ok(by_depth.into_iter().map(|(_, recorded)| recorded).collect())
    }

    /// Adds a definition from a statement. Its parents must exist.
    pub fn define(
        &mut self,
        tree: &syntax::Definition,
        database: &str,
        source: &str,
    ) -> Result<()> {
        let render = |diagnostic: Diagnostic| diagnostic.render(source);
        let name = tree.name.resolve(database).map_err(render)?;
        if self
            .definitions
            .find(&name)
            .is_some_and(|old| old.owner.is_none() && old.text != tree.text)
        {
            return Err(error!(
                NameConflict,
                "{name} is already defined otherwise; delete it first"
            ));
        }
        for parent in tree.parents() {
            if let Err(missing) = self.stream(&parent.resolve(database).map_err(render)?) {
                return Err(render(Diagnostic::new(parent.at, missing)).into());
            }
        }
        let statement = PipelineDeclaration {
            database: database.into(),
            definition: source.into(),
            ..PipelineDeclaration::default()
        };
        self.put_definition(&name, tree, None, &statement)?;
        depth(&mut Depths::new(self), &name, tree, source)?;
        self.bind_tree(&name, tree, source)?;
        self.refresh_descendants(name, None)
    }

    /// Stops the definitions of `owner` that are not in `kept`. With `delete`, their outputs are
    /// deleted too. An output that is still being read is left as it is, and the first such error
    /// is returned.
    pub(crate) fn release_definitions(
        &mut self,
        owner: &Owner,
        kept: &HashSet<StreamName>,
        delete: bool,
    ) -> Result<Option<Error>> {
        let owned =
            self.definitions.owned_by(owner).filter(|definition| !kept.contains(&definition.name));
        let mut children_first: Vec<_> = owned.cloned().collect();
        children_first.sort_by_key(|definition| {
            Reverse(definition.binding.as_ref().map(|binding| binding.outputs.clone()))
        });
        let mut in_use = None;
        for definition in children_first {
            if delete
                && let Err(error) =
                    self.check_childless(&definition.name, |child| !child.is_retained())
            {
                in_use.get_or_insert(error);
                continue;
            }
            self.put(Definition { owner: None, is_stopped: true, ..(*definition).clone() });
            if delete || definition.binding.is_none() {
                self.delete_for_resource(&definition.name)?;
            }
        }
        Ok(in_use)
    }

    fn put_definition(
        &mut self,
        name: &StreamName,
        tree: &syntax::Definition,
        owner: Option<&Owner>,
        pipeline: &PipelineDeclaration,
    ) -> Result<()> {
        self.prepare_database(name)?;
        let resolve = |name: &syntax::StreamRef| {
            name.resolve(&pipeline.database).map_err(|fault| fault.render(&pipeline.definition))
        };
        let parents: Vec<_> = tree.parents().into_iter().map(resolve).try_collect()?;
        let old = self.definitions.find(name).cloned();
        self.check_owner(
            format_args!("stream {name}"),
            old.as_ref().and_then(|old| old.owner.as_ref()),
            owner,
        )?;
        // The text that is given now replaces any that was refused.
        let permit = old.as_ref().filter(|old| old.owner.as_ref() == owner);
        let permit = permit.and_then(|old| old.permit.clone());
        let permit = permit.map(|permit| RebuildPermit { refused_text: None, ..permit });
        let (id, start, binding) = match old {
            Some(old) if old.parents == parents || old.binding.is_some() => {
                (old.id, old.start, old.binding.clone())
            }
            None if self.streams.find(name).is_some() => {
                return Err(error!(
                    NameConflict,
                    "{name} exists already; choose another name, or delete it first"
                ));
            }
            // The definition gets a new id, because ids tell whether a parent is older than it.
            waiting => {
                waiting.into_iter().for_each(|old| self.remove(old.id));
                (self.next_id(), Start::Arrival(self.now_nanos), None)
            }
        };
        self.put(Definition {
            id,
            name: name.clone(),
            owner: owner.cloned(),
            parents,
            text: tree.text.clone(),
            is_stopped: pipeline.paused,
            start,
            rebuild: pipeline.rebuild.clone(),
            binding,
            permit,
        });
        Ok(())
    }
}

fn depth(
    depths: &mut Depths<'_>,
    name: &StreamName,
    tree: &syntax::Definition,
    source: &str,
) -> Result<usize> {
    Ok(depths.of(name).map_err(|fault| Diagnostic::new(tree.head.at, fault).render(source))?)
}
