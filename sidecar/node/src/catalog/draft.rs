use std::{collections::HashSet, fmt::Display, ops::Deref, sync::Arc};

use itertools::Itertools;
use runnel_model::Id;
use uuid::Uuid;

use super::{
    Catalog, Cluster, Definition, Group, Header, KafkaSubscription, Owner, Record, Reset, Roster,
    Stream, Subscription, Tenancy, Topic, Topology, Transaction, User,
    index::{Index, Indexed},
};
use crate::error::{Error, Result, error};

/// A catalog with changes that are not yet committed. It reads as if they were.
pub(crate) struct Draft {
    catalog: Catalog,
    base: Catalog,
    changes: Vec<(Id, Option<Record>)>,
    pub(super) now_nanos: i64,
    /// A resource whose names others may take.
    pub(crate) yielding: Option<Owner>,
}

impl Deref for Draft {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}

impl Draft {
    pub(crate) fn new(catalog: &Catalog, now_nanos: i64) -> Self {
        Self {
            // What it derives must not outlive it, since its ids will be given out again.
            catalog: Catalog { derived: Default::default(), ..catalog.clone() },
            base: catalog.clone(),
            changes: Vec::new(),
            now_nanos,
            yielding: None,
        }
    }

    /// None if nothing changed.
    pub(crate) fn into_transaction(self) -> Option<Transaction> {
        let Self { catalog: Catalog { header, topology, .. }, base, changes, .. } = self;
        let topology = (topology != base.topology).then_some(topology);
        let has_changed = !changes.is_empty() || header != base.header || topology.is_some();
        let header = Header { version: base.version() + 1, transaction: Uuid::new_v4(), ..header };
        has_changed.then_some(Transaction { header, changes, topology })
    }

    /// What a backup brought along loses its owners, as if it had been made through SQL. It goes on
    /// running, and resources in any namespace can adopt it. Users are left behind, so that one
    /// that has been deleted since cannot log in again.
    pub(crate) fn found(&mut self, cluster: Cluster, topology: Topology) {
        (self.catalog.header.cluster, self.catalog.topology) = (cluster, Arc::new(topology));
        let restored = self.base.clone();
        restored.rosters.iter().for_each(|roster| self.remove(roster.id));
        for owner in restored.owners().dedup() {
            self.release_group(owner);
            self.release_user(owner);
            for stream in restored.streams.owned_by(owner) {
                self.put(Stream { owner: None, ..(**stream).clone() });
            }
            for definition in restored.definitions.owned_by(owner) {
                self.put(Definition { owner: None, ..(**definition).clone() });
            }
            for topic in restored.topics.owned_by(owner) {
                self.put(Topic { owner: None, ..(**topic).clone() });
            }
        }
    }

    pub(crate) fn topology_mut(&mut self) -> &mut Topology {
        Arc::make_mut(&mut self.catalog.topology)
    }

    /// Gives up what `owner` has declared. With `delete`, the data goes too.
    ///
    /// Outputs that are still read stay, and are reported. The rest must commit even so, or two
    /// pipelines that read each other could never be deleted.
    pub(crate) fn release(&mut self, owner: &Owner, delete: bool) -> Result<Option<Error>> {
        self.release_group(owner);
        self.release_user(owner);
        self.release_topic(owner, delete);
        self.release_stream(owner, delete)?;
        self.release_definitions(owner, &HashSet::new(), delete)
    }

    /// Refuses a change to what another resource owns. `by` is none for a statement.
    pub(super) fn check_owner(
        &self,
        what: impl Display,
        owner: Option<&Owner>,
        by: Option<&Owner>,
    ) -> Result<()> {
        match owner {
            Some(holder) if owner != by && owner != self.yielding.as_ref() => {
                Err(error!(NameConflict, "{what} belongs to {holder}"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn is_new(&self, id: Id) -> bool {
        id.0 > self.base.header.last_id
    }

    pub(super) fn next_id(&mut self) -> Id {
        self.catalog.header.last_id += 1;
        Id(self.catalog.header.last_id)
    }

    /// Says whether the record is new or differs from the one that it replaces.
    pub(super) fn put<T: Stored>(&mut self, record: T) -> bool {
        let id = record.id();
        let differs = T::index(self).get(id).is_none_or(|old| **old != record);
        if differs {
            self.record(id, Some(record.into_record()));
        }
        differs
    }

    pub(super) fn remove(&mut self, id: Id) {
        if self.streams.get(id).is_some() {
            self.drop_kafka_subscriptions(|it| it.stream == id);
        }
        self.record(id, None);
    }

    fn record(&mut self, id: Id, record: Option<Record>) {
        self.catalog.change(id, record.clone());
        self.changes.push((id, record));
    }
}

/// Refuses a resource that now gives another name than the one it took.
pub(super) fn check_not_renamed<T>(index: &Index<T>, owner: &Owner, name: &T::Key) -> Result<()>
where
    T: Indexed<Key: Display>,
{
    match index.owned_by(owner).filter_map(|record| record.key()).find(|taken| taken != name) {
        Some(taken) => {
            Err(error!(IncompatibleChange, "{owner} cannot be renamed from {taken} to {name}"))
        }
        None => Ok(()),
    }
}

pub(super) trait Stored: Indexed + PartialEq + Sized {
    fn index(catalog: &Catalog) -> &Index<Self>;
    fn into_record(self) -> Record;
}

macro_rules! stored {
    ($($type:ident in $field:ident),*) => {$(
        impl Stored for $type {
            fn index(catalog: &Catalog) -> &Index<Self> {
                &catalog.$field
            }

            fn into_record(self) -> Record {
                Record::$type(self)
            }
        }
    )*};
}

stored!(
    Stream in streams,
    Definition in definitions,
    Topic in topics,
    Group in groups,
    Subscription in subscriptions,
    KafkaSubscription in kafka_subscriptions,
    Reset in resets,
    Roster in rosters,
    Tenancy in tenancies,
    User in users
);
