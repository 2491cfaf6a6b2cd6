//! The rules for `_rejected`, in which each database keeps the rows that could not be used.
//!
//! It has one partition in every region, and partition `n` lies in region `n`. So a pipeline's step
//! or a consumer's commit can set rows aside in its own command, and thus exactly once.

use std::{collections::HashSet, sync::Arc};

use itertools::Itertools;
use runnel_error::{Result, error};
use runnel_language::{Layout, StreamKind};
use runnel_model::{Partitioning, StreamName, limits, rejected};

use crate::{
    catalog::Catalog,
    draft::Draft,
    records::{Definition, Origin, Stream},
};

impl Catalog {
    /// The `_rejected` that takes the unusable rows of the stream `origin`. It is `None` if those
    /// rows may have been read from a `_rejected`, to which they must never return.
    pub fn rejected_for(&self, origin: &StreamName) -> Option<&Arc<Stream>> {
        let mut visited = HashSet::new();
        let mut to_visit = vec![origin];
        while let Some(name) = to_visit.pop() {
            if name.is_rejected() {
                return None;
            }
            if let Some(definition) = self.definitions.find(name).filter(|_| visited.insert(name)) {
                to_visit.extend(&definition.parents);
            }
        }
        self.rejected_beside(origin)
    }

    /// The `_rejected` of the database that `name` is in. It is `None` if the database has never
    /// had a stream or a definition, or while the catalog awaits [`Draft::upgrade`].
    pub fn rejected_beside(&self, name: &StreamName) -> Option<&Arc<Stream>> {
        self.streams.find(&name.rejected()).filter(|stream| stream.origin == Origin::Rejected)
    }

    /// The number of streams that have a name, apart from the databases' `_rejected`.
    pub(crate) fn user_stream_count(&self) -> usize {
        self.streams.count() - self.rejected_ids.len()
    }

    fn has_name(&self, name: &StreamName) -> bool {
        self.streams.find(name).is_some() || self.definitions.find(name).is_some()
    }
}

impl Draft {
    /// Readies the database for a user's stream or definition called `name`. Fails if that name is
    /// reserved.
    pub fn prepare_database(&mut self, name: &StreamName) -> Result<()> {
        name.check_not_reserved()?;
        let rejected = name.rejected();
        if self.has_name(&rejected) {
            return Ok(());
        }
        if self.rejected_ids.len() >= limits::DATABASES {
            return Err(error!(
                Invalid,
                "the cluster is at its limit of {} databases",
                limits::DATABASES
            ));
        }
        self.create_rejected(rejected)
    }

    /// Gives `_rejected` to each database that lacks it.
    pub(crate) fn create_missing_rejected(&mut self) -> Result<()> {
        let of_streams = self.streams.iter().map(|stream| &stream.name);
        let of_definitions = self.definitions.iter().map(|definition| &definition.name);
        let names = of_streams.merge(of_definitions);
        let one_per_database = names.dedup_by(|one, other| one.database() == other.database());
        let lacking = one_per_database.filter(|name| self.rejected_beside(name).is_none());
        for name in lacking.map(StreamName::rejected).collect_vec() {
            if self.has_name(&name) {
                self.move_aside(&name)?;
            }
            self.create_rejected(name)?;
        }
        Ok(())
    }

    fn create_rejected(&mut self, name: StreamName) -> Result<()> {
        let partitioning = Partitioning { count: self.cluster().regions, key: Vec::new() };
        let layout = Layout::of_stream(StreamKind::Stored, rejected::schema(), partitioning);
        let stream = self.stream_from_region(0, &name, layout, Origin::Rejected);
        self.put(Stream { retention: rejected::RETENTION, ..stream });
        self.refresh_descendants(name, None)
    }

    /// Renames a stream or definition that a user of 0.1.0 called `_rejected`. Rows and progress are
    /// stored by id, so they stay, and the definitions that read it go on reading it.
    fn move_aside(&mut self, old: &StreamName) -> Result<()> {
        let mut new = old.clone();
        while self.has_name(&new) || self.children_of(&new).next().is_some() {
            new = StreamName::new(old.database(), &format!("{}_old", new.table()))?;
        }
        let mut stream_ids = Vec::from_iter(self.streams.find(old).map(|stream| stream.id));
        if let Some(definition) = self.definitions.find(old).cloned() {
            stream_ids.extend(definition.binding.iter().flat_map(|binding| &binding.outputs));
            self.put(Definition { name: new.clone(), ..Arc::unwrap_or_clone(definition) });
        }
        for id in stream_ids {
            if let Some(stream) = self.streams.get(id).cloned() {
                self.put(Stream { name: new.clone(), ..Arc::unwrap_or_clone(stream) });
            }
        }
        for child in self.children_of(old).cloned().collect_vec() {
            let mut child = Arc::unwrap_or_clone(child);
            for parent in child.parents.iter_mut().filter(|parent| *parent == old) {
                *parent = new.clone();
            }
            self.put(child);
        }
        Ok(())
    }
}
