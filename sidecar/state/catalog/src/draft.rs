//! The working copy of the catalog that the rules edit.

use std::{
    collections::{BTreeSet, HashSet},
    fmt::Display,
    ops::Deref,
    sync::Arc,
};

use itertools::Itertools;
use runnel_error::{Error, Result, error};
use runnel_model::Id;
use runnel_topology::{NodeId, Topology};
use uuid::Uuid;

use crate::{
    catalog::{Catalog, Header, Transaction},
    index::{Index, Indexed},
    kinds::{Record, Stored},
    records::{ClusterInfo, Definition, Owner, Stream, Topic},
};

/// A catalog with changes that are not yet committed. Reading it shows the changes.
///
/// A rule that fails may leave some of its changes behind, so the draft must then be discarded.
pub struct Draft {
    catalog: Catalog,
    /// The catalog that the draft started from.
    base: Catalog,
    changes: Vec<(Id, Option<Record>)>,
    /// Whether it is committed even if nothing has changed.
    is_forced: bool,
    pub(crate) now_nanos: i64,
    /// A resource that is being replaced. Another resource may take over what it owns.
    pub previous_owner: Option<Owner>,
}

impl Deref for Draft {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}

impl Draft {
    /// Starts a draft of `catalog`. `now_nanos` is the time that the rules record.
    pub fn new(catalog: &Catalog, now_nanos: i64) -> Self {
        Self {
            // The draft gets caches of its own. They are keyed by id, and a draft that is discarded
            // has used ids that will be given out again.
            catalog: Catalog { derived: Default::default(), ..catalog.clone() },
            base: catalog.clone(),
            changes: Vec::new(),
            is_forced: false,
            now_nanos,
            previous_owner: None,
        }
    }

    /// The command that commits the draft, under a new random `id`. `None` if nothing changed.
    pub fn into_transaction(self, id: Uuid) -> Option<Transaction> {
        let Self { catalog: Catalog { header, topology, .. }, base, changes, is_forced, .. } = self;
        let topology = (topology != base.topology).then_some(topology);
        let has_changed = !changes.is_empty() || header != base.header || topology.is_some();
        let header = Header { version: base.version() + 1, transaction: id, ..header };
        (has_changed || is_forced).then_some(Transaction { header, changes, topology })
    }

    /// Makes the draft a transaction even if it changes nothing.
    pub fn force_commit(&mut self) {
        self.is_forced = true;
    }

    /// Goes on without nodes that are lost for good, and may have had a later catalog than this one.
    /// The ids that it may have given out are skipped, since the regions may hold rows under them.
    pub fn recover_without(&mut self, lost: &BTreeSet<NodeId>, stalled: &[Id]) {
        for id in stalled {
            if let Some(running) = self.definitions.get(*id) {
                self.put(Definition { is_stopped: true, ..(**running).clone() });
                self.give_up_input(*id);
            }
        }
        self.catalog.header.last_id += u64::from(u32::MAX);
        self.topology_mut().leave_out(lost);
    }

    /// Founds the cluster, on an empty catalog or on one that was restored from a backup.
    ///
    /// Restored streams, definitions and topics lose their owners, as if they had been made through
    /// SQL. They keep running, and resources in any namespace can adopt them. Users are removed, so
    /// that one who was deleted after the backup cannot log in again.
    pub fn found(&mut self, cluster: ClusterInfo, topology: Topology) {
        self.catalog.header.cluster = cluster;
        self.catalog.topology = Arc::new(topology);
        let restored = self.base.clone();
        restored.group_members.iter().for_each(|members| self.remove(members.id));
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

    /// Adds what a catalog lacks that an earlier release wrote, or that was restored from such a
    /// release's backup. It changes nothing in any other, so each new leader of the catalog runs it.
    ///
    /// It waits for no `Feature`. A node of 0.1.0 cannot talk to a later one, so any node that gets
    /// these records knows them, even one that is down now.
    pub fn upgrade(&mut self) -> Result<()> {
        self.create_missing_rejected()?;
        self.rebind_old_definitions();
        Ok(())
    }

    /// The streams that this draft has edited, as they were before and as they are now.
    pub(crate) fn edited_streams(&self) -> impl Iterator<Item = (&Arc<Stream>, &Arc<Stream>)> {
        let ids = self.changes.iter().map(|(id, _)| *id).unique();
        ids.filter_map(|id| self.base.streams.get(id).zip(self.streams.get(id)))
    }

    /// The topology, for editing.
    pub fn topology_mut(&mut self) -> &mut Topology {
        Arc::make_mut(&mut self.catalog.topology)
    }

    /// Gives up what `owner` has declared, when that resource is deleted. With `delete`, its data
    /// is deleted too.
    ///
    /// An output that is still being read stays, and is reported as `Ok(Some(error))`. The draft
    /// must be committed even so, or two pipelines that read each other could never be deleted.
    pub fn release(&mut self, owner: &Owner, delete: bool) -> Result<Option<Error>> {
        self.release_group(owner);
        self.release_user(owner);
        self.release_topic(owner, delete);
        self.release_stream(owner, delete)?;
        self.release_definitions(owner, &HashSet::new(), delete)
    }

    /// Fails if `what` has an `owner` other than `by`, the resource that is changing it. `by` is
    /// `None` for a statement.
    pub(crate) fn check_owner(
        &self,
        what: impl Display,
        owner: Option<&Owner>,
        by: Option<&Owner>,
    ) -> Result<()> {
        match owner {
            Some(holder) if owner != by && owner != self.previous_owner.as_ref() => {
                Err(error!(NameConflict, "{what} belongs to {holder}"))
            }
            _ => Ok(()),
        }
    }

    /// Whether this draft gave out the id.
    pub(crate) fn is_new(&self, id: Id) -> bool {
        id.0 > self.base.header.last_id
    }

    pub(crate) fn next_id(&mut self) -> Id {
        self.catalog.header.last_id += 1;
        Id(self.catalog.header.last_id)
    }

    /// Stores a record. Returns whether it is new or differs from the one that it replaces.
    pub(crate) fn put<T: Stored>(&mut self, record: T) -> bool {
        let id = record.id();
        let differs = T::index(self).get(id).is_none_or(|old| **old != record);
        if differs {
            self.record(id, Some(record.into_record()));
        }
        differs
    }

    /// Removes a record. A stream's Kafka subscriptions go with it.
    pub(crate) fn remove(&mut self, id: Id) {
        if self.streams.get(id).is_some() {
            self.drop_kafka_subscriptions(|subscription| subscription.stream == id);
        }
        self.record(id, None);
    }

    fn record(&mut self, id: Id, record: Option<Record>) {
        self.catalog.change(id, record.clone());
        self.changes.push((id, record));
    }
}

/// Fails if `owner` already owns a record of this kind under another name.
pub(crate) fn check_not_renamed<T>(index: &Index<T>, owner: &Owner, name: &T::Key) -> Result<()>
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
