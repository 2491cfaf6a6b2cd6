//! The rules for definitions.

use std::{cmp::Reverse, collections::HashSet};

use itertools::Itertools;
use runnel_language::{Diagnostic, syntax};
use runnel_model::StreamName;
use runnel_proto::{PipelineDeclaration, Reason};

use super::{Definition, Draft, Owner, Start, lineage::Depths, rebuild::incompatible};
use crate::error::{Error, Result, error};

/// A definition of a Pipeline, which has been stored but not checked.
struct Recorded {
    name: StreamName,
    tree: syntax::Definition,
    may_rebuild: bool,
}

impl Definition {
    /// Whether it is a `topic` or `kafka in`, whose rows come from clients.
    pub(super) fn is_written_to(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.parents.is_empty())
    }

    /// Whether it was retained, and has since lost a parent. Only a rebuild makes it run again.
    pub(super) fn is_detached(&self) -> bool {
        self.parents.is_empty() && self.binding.is_some() && !self.is_written_to()
    }

    /// Whether it is what a deleted resource has left behind.
    pub(super) fn is_retained(&self) -> bool {
        self.is_stopped && self.owner.is_none()
    }
}

impl Draft {
    /// Makes the pipeline the whole of what `owner` defines. A definition whose parent is missing waits.
    pub(crate) fn declare_pipeline(
        &mut self,
        owner: &Owner,
        pipeline: &PipelineDeclaration,
    ) -> Result<()> {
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
            // The next may read this one through another Pipeline.
            self.refresh_descendants(name.clone(), Some(owner))?;
        }
        self.check_rebound(&dropped)
    }

    /// A new pipeline may be refused only for want of a column that the first write will add. Had it
    /// come before its stream it would be waiting for that, so this makes it wait in either order.
    pub(crate) fn await_columns(
        &mut self,
        owner: &Owner,
        pipeline: &PipelineDeclaration,
    ) -> Result<()> {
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
        let trees = syntax::parse_definitions(source).map_err(|it| it.render(source))?;
        if trees.is_empty() {
            return Err(error!(Invalid, "the pipeline defines nothing"));
        }
        let last_rebuild = self.definitions.owned_by(owner).next().map(|it| it.rebuild.clone());
        let (mut names, mut definitions) = (HashSet::new(), Vec::new());
        for tree in trees {
            let name = tree.name.resolve(database).map_err(|it| it.render(source))?;
            // A Pipeline that has nothing yet goes by the value under which the definition last ran.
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
        let placed = definitions
            .into_iter()
            .map(|it| Ok((depth(&mut depths, &it.name, &it.tree, source)?, it)));
        let placed = placed.collect::<Result<Vec<_>>>()?.into_iter();
        Ok(placed.sorted_by_key(|(depth, _)| *depth).map(|(_, definition)| definition).collect())
    }

    /// A definition from a statement, whose parents must exist.
    pub(crate) fn define(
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

    /// Stops the definitions of `owner` that are not `kept`. With `delete` their outputs go too, but
    /// for those that are still read: these are left as they are, and the first is reported.
    pub(super) fn release_definitions(
        &mut self,
        owner: &Owner,
        kept: &HashSet<StreamName>,
        delete: bool,
    ) -> Result<Option<Error>> {
        let owned = self.definitions.owned_by(owner).filter(|it| !kept.contains(&it.name));
        let mut children_first: Vec<_> = owned.cloned().collect();
        children_first
            .sort_by_key(|it| Reverse(it.binding.as_ref().map(|binding| binding.outputs.clone())));
        let mut in_use = None;
        for definition in children_first {
            if delete
                && let Err(error) = self.check_childless(&definition.name, |it| !it.is_retained())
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
        let resolve = |name: &syntax::StreamRef| {
            name.resolve(&pipeline.database).map_err(|it| it.render(&pipeline.definition))
        };
        let parents: Vec<_> = tree.parents().into_iter().map(resolve).try_collect()?;
        let old = self.definitions.find(name).cloned();
        self.check_owner(
            format_args!("stream {name}"),
            old.as_ref().and_then(|old| old.owner.as_ref()),
            owner,
        )?;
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
            // A new id, because ids tell whether a parent's rows came before the definition.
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
