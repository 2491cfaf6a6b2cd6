//! Which definitions read which.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use imbl::OrdSet;
use runnel_model::{Id, Invalid, StreamName, invalid, limits};

use super::{Catalog, Definition};

/// Each parent with the name of a child. That is optional only to give a parent's children a least entry.
#[derive(Clone, Default)]
pub(super) struct Lineage(OrdSet<(StreamName, Option<StreamName>)>);

impl Lineage {
    pub(super) fn add(&mut self, child: &Definition) {
        self.0
            .extend(child.parents.iter().map(|parent| (parent.clone(), Some(child.name.clone()))));
    }

    pub(super) fn remove(&mut self, child: &Definition) {
        for parent in &child.parents {
            self.0.remove(&(parent.clone(), Some(child.name.clone())));
        }
    }
}

impl Catalog {
    pub(crate) fn children_of(&self, name: &StreamName) -> impl Iterator<Item = &Arc<Definition>> {
        let entries = self
            .lineage
            .0
            .range((name.clone(), None)..)
            .take_while(move |(parent, _)| parent == name);
        entries.filter_map(|(_, child)| self.definitions.find(child.as_ref()?))
    }

    /// The streams that definitions will read once they have stopped waiting.
    pub(crate) fn awaited_streams(&self) -> HashSet<Id> {
        let waiting = self.definitions.iter().filter(|it| it.binding.is_none());
        waiting
            .flat_map(|it| &it.parents)
            .filter_map(|name| Some(self.streams.find(name)?.id))
            .collect()
    }

    pub(crate) fn missing_parents<'a>(
        &self,
        definition: &'a Definition,
    ) -> impl Iterator<Item = &'a StreamName> {
        definition.parents.iter().filter(|name| self.streams.find(name).is_none())
    }
}

/// The length of the longest chain of definitions that leads to each name.
pub(super) struct Depths<'a> {
    catalog: &'a Catalog,
    known: HashMap<StreamName, usize>,
    path: Vec<StreamName>,
}

impl<'a> Depths<'a> {
    pub(super) fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, known: HashMap::new(), path: Vec::new() }
    }

    pub(super) fn of(&mut self, name: &StreamName) -> Result<usize, Invalid> {
        let too_deep = || invalid!("{name} is in a chain of over {} definitions", limits::NESTING);
        let Some(definition) = self.catalog.definitions.find(name) else { return Ok(0) };
        if let Some(depth) = self.known.get(name) {
            return Ok(*depth);
        }
        if let Some(start) = self.path.iter().position(|it| it == name) {
            let cycle = itertools::join(self.path[start..].iter().chain([name]), " reads ");
            return Err(invalid!("{name} would read its own output: {cycle}"));
        }
        if self.path.len() == limits::NESTING {
            return Err(too_deep());
        }
        self.path.push(name.clone());
        let depth = 1 + definition
            .parents
            .iter()
            .try_fold(0, |most, parent| self.of(parent).map(|it| it.max(most)))?;
        self.path.pop();
        self.known.insert(name.clone(), depth);
        if depth > limits::NESTING { Err(too_deep()) } else { Ok(depth) }
    }
}
