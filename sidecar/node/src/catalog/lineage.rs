//! Which definitions read which.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use runnel_model::{Id, Invalid, StreamName, invalid, limits};

use super::{Catalog, Definition};

impl Catalog {
    pub(crate) fn children_of(&self, name: &StreamName) -> impl Iterator<Item = &Arc<Definition>> {
        self.definitions.iter().filter(move |definition| definition.parents.contains(name))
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
