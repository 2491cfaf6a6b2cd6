//! The rules for definitions.

use std::{cmp::Reverse, collections::HashSet, iter, sync::Arc};

use runnel_language::{Diagnostic, syntax};
use runnel_model::{StreamName, limits};
use runnel_proto::PipelineDeclaration;

use super::{Catalog, Definition, Draft, Owner, binding::incompatible, draft::check_owner};
use crate::error::{Error, Result, error};

impl Catalog {
    pub(super) fn children_of(&self, name: &StreamName) -> impl Iterator<Item = &Arc<Definition>> {
        self.definitions.iter().filter(move |definition| definition.parent == *name)
    }

    /// The definitions that lead up from `name`, itself first. Endless if they form a cycle.
    fn lineage(&self, name: &StreamName) -> impl Iterator<Item = &Arc<Definition>> {
        iter::successors(self.definitions.find(name), |child| self.definitions.find(&child.parent))
    }
}

impl Definition {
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
        for (name, tree) in &definitions {
            self.bind_tree(name, tree, &pipeline.definition)?;
        }
        definitions.into_iter().try_for_each(|(name, _)| self.refresh_descendants(name))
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
    ) -> Result<Vec<(StreamName, syntax::Definition)>> {
        let PipelineDeclaration { database, definition: source, paused, delete_removed } = pipeline;
        let trees = syntax::parse_definitions(source).map_err(|it| it.render(source))?;
        if trees.is_empty() {
            return Err(error!(Invalid, "the pipeline defines nothing"));
        }
        let (mut names, mut definitions) = (HashSet::new(), Vec::new());
        for tree in trees {
            let name = self.put_definition(&tree, database, source, Some(owner), *paused)?;
            if !names.insert(name.clone()) {
                let twice = Diagnostic::new(tree.name.at, format_args!("{name} is defined twice"));
                return Err(twice.render(source).into());
            }
            definitions.push((name, tree));
        }
        if let Some(in_use) = self.release_definitions(owner, &names, *delete_removed)? {
            return Err(in_use);
        }
        for (name, tree) in &definitions {
            self.check_lineage(name, tree, source)?;
        }
        definitions.sort_by_cached_key(|(name, _)| self.lineage(name).count());
        Ok(definitions)
    }

    /// A definition from a statement, whose parent must exist.
    pub(crate) fn define(
        &mut self,
        tree: &syntax::Definition,
        database: &str,
        source: &str,
    ) -> Result<StreamName> {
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
        if let Err(missing) = self.stream(&tree.parent.resolve(database).map_err(render)?) {
            return Err(render(Diagnostic::new(tree.parent.at, missing)).into());
        }
        self.put_definition(tree, database, source, None, false)?;
        self.check_lineage(&name, tree, source)?;
        self.bind_tree(&name, tree, source)?;
        self.refresh_descendants(name.clone())?;
        Ok(name)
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
        tree: &syntax::Definition,
        database: &str,
        source: &str,
        owner: Option<&Owner>,
        is_stopped: bool,
    ) -> Result<StreamName> {
        let resolve =
            |name: &syntax::StreamRef| name.resolve(database).map_err(|it| it.render(source));
        let (name, parent) = (resolve(&tree.name)?, resolve(&tree.parent)?);
        let old = self.definitions.find(&name).cloned();
        check_owner(
            format_args!("stream {name}"),
            old.as_ref().and_then(|old| old.owner.as_ref()),
            owner,
        )?;
        let (id, binding) = match old {
            Some(old) if old.parent == parent => (old.id, old.binding.clone()),
            Some(old) if old.binding.is_some() => {
                return Err(incompatible(&name, &format!("it reads {}", old.parent)));
            }
            // A new id, because ids tell whether the parent's rows came before the definition.
            Some(old) => {
                self.remove(old.id);
                (self.next_id(), None)
            }
            None if self.streams.find(&name).is_some() => {
                return Err(error!(
                    NameConflict,
                    "{name} exists already; choose another name, or delete it first"
                ));
            }
            None => (self.next_id(), None),
        };
        let (owner, text) = (owner.cloned(), tree.text.clone());
        self.put(Definition { id, name: name.clone(), owner, parent, text, is_stopped, binding });
        Ok(name)
    }

    fn check_lineage(
        &self,
        name: &StreamName,
        tree: &syntax::Definition,
        source: &str,
    ) -> Result<()> {
        let lineage: Vec<_> = self.lineage(name).take(limits::NESTING + 1).collect();
        let fault = if lineage.iter().any(|definition| definition.parent == *name) {
            format!("{name} would read its own output")
        } else if lineage.len() > limits::NESTING {
            format!("{name} is below a cycle, or over {} definitions deep", limits::NESTING)
        } else {
            return Ok(());
        };
        Err(Diagnostic::new(tree.parent.at, fault).render(source).into())
    }
}
