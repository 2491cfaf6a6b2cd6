//! Walks the graph of definitions and the streams that they read.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use runnel_model::{Id, Invalid, StreamName, invalid, limits};

use crate::{catalog::Catalog, records::Definition};

impl Catalog {
    /// The definitions that name this stream as a parent, including those that are waiting.
    pub fn children_of(&self, name: &StreamName) -> impl Iterator<Item = &Arc<Definition>> {
        let entries = self
            .lineage
            .0
            .range((name.clone(), None)..)
            .take_while(move |(parent, _)| parent == name);
        entries.filter_map(|(_, child)| self.definitions.find(child.as_ref()?))
    }

    /// The existing streams that waiting definitions will read once they start.
    pub fn awaited_streams(&self) -> &HashSet<Id> {
        self.derived.awaited_streams.get_or_init(|| {
            let waiting = self.definitions.iter().filter(|definition| definition.binding.is_none());
            waiting
                .flat_map(|definition| &definition.parents)
                .filter_map(|name| Some(self.streams.find(name)?.id))
                .collect()
        })
    }

    /// The definition's parents that do not exist.
    pub fn missing_parents<'a>(
        &self,
        definition: &'a Definition,
    ) -> impl Iterator<Item = &'a StreamName> {
        definition.parents.iter().filter(|name| self.streams.find(name).is_none())
    }
}

/// Measures the longest chain of definitions that leads to each stream.
pub(crate) struct Depths<'a> {
    catalog: &'a Catalog,
    known: HashMap<StreamName, usize>,
    /// The definitions that are being visited, by which a cycle is found.
    path: Vec<StreamName>,
}

impl<'a> Depths<'a> {
    pub(crate) fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, known: HashMap::new(), path: Vec::new() }
    }

    /// Fails if the chain is a cycle, or is longer than [`limits::NESTING`].
    pub(crate) fn of(&mut self, name: &StreamName) -> Result<usize, Invalid> {
        let too_deep = || invalid!("{name} is in a chain of over {} definitions", limits::NESTING);
        let Some(definition) = self.catalog.definitions.find(name) else { return Ok(0) };
        if let Some(depth) = self.known.get(name) {
            return Ok(*depth);
        }
        if let Some(start) = self.path.iter().position(|visited| visited == name) {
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
            .try_fold(0, |most, parent| self.of(parent).map(|depth| depth.max(most)))?;
        self.path.pop();
        self.known.insert(name.clone(), depth);
        if depth > limits::NESTING { Err(too_deep()) } else { Ok(depth) }
    }
}
