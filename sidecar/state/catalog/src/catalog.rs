//! The catalog's state, and how a transaction is applied to it.

use std::{ops::Deref, sync::Arc};

use bytes::Bytes;
use imbl::OrdSet;
use runnel_consensus::{ApplyContext, Outcome, StateMachine};
use runnel_error::Result;
use runnel_model::Id;
use runnel_storage::{Records, codec};
use runnel_topology::{FeatureVersion, Topology};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    derived::Derived,
    kinds::{Indexes, Record},
    lineage::Lineage,
    records::{ClusterInfo, Origin, Stream},
};

// The keys under which the state is stored. A record's key is `RECORDS` followed by its id.

/// A copy of the topology's feature version, in a form that every version can read.
const FEATURE_VERSION: &[u8] = b"f";
const HEADER: &[u8] = b"h";
const RECORDS: &[u8] = b"r";
const TOPOLOGY: &[u8] = b"t";
/// Followed by a slot in the ring of the last transactions' ids.
const TRANSACTIONS: &[u8] = b"x";

/// How many transactions are remembered. That is minutes of the busiest catalog, and retries end
/// within seconds.
const REMEMBERED_TRANSACTIONS: u64 = 16_384;

/// One version of the catalog. It is immutable once published, and cheap to clone.
#[derive(Clone, Default)]
pub struct Catalog {
    pub(crate) header: Header,
    /// The nodes, and where each Raft group should have its replicas.
    pub topology: Arc<Topology>,
    pub(crate) indexes: Indexes,
    pub(crate) lineage: Lineage,
    /// The ids of the databases' `_rejected` streams.
    pub(crate) rejected_ids: OrdSet<Id>,
    /// The ids of the last transactions, by which a retry is recognised.
    pub(crate) transactions: OrdSet<Uuid>,
    pub(crate) derived: Derived,
}

/// The part of the catalog that every transaction replaces.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Header {
    /// Rises by one with each transaction. It is 0 until the cluster is founded.
    pub(crate) version: u64,
    /// The last id that was given out. Ids rise and are never reused, so a stream with a greater id
    /// than its reader was made later, and can be read from its first row without a marker.
    pub(crate) last_id: u64,
    pub(crate) cluster: ClusterInfo,
    /// The id of the last transaction.
    pub(crate) transaction: Uuid,
}

/// The catalog's only command. It applies if the catalog is at the version just before its own.
#[derive(Debug, Serialize, Deserialize)]
pub struct Transaction {
    pub(crate) header: Header,
    /// For each id, the record to store, or `None` to remove it.
    pub(crate) changes: Vec<(Id, Option<Record>)>,
    /// The new topology, if it has changed.
    pub(crate) topology: Option<Arc<Topology>>,
}

impl Catalog {
    /// The number of transactions that have been applied.
    pub fn version(&self) -> u64 {
        self.header.version
    }

    /// Whether the transaction with this id is among those that were applied lately.
    pub fn has_applied(&self, transaction: Uuid) -> bool {
        self.transactions.contains(&transaction)
    }

    /// Whether a stream had this id, and has been deleted.
    pub fn has_deleted(&self, stream: Id) -> bool {
        stream.0 <= self.header.last_id && self.streams.get(stream).is_none()
    }

    /// The settings that were fixed when the cluster was founded.
    pub fn cluster(&self) -> ClusterInfo {
        self.header.cluster
    }

    /// The index of the region that holds one of a stream's partitions.
    pub fn region_of(&self, stream: &Stream, partition: u16) -> usize {
        stream.region_of(partition, self.cluster().regions)
    }

    /// The feature version that a page of the catalog's stored state names, if it is on this page.
    pub fn feature_version_in(
        records: &[(Bytes, Bytes)],
    ) -> runnel_storage::Result<Option<FeatureVersion>> {
        let found = records.iter().find(|(key, _)| key == FEATURE_VERSION);
        found.map(|(_, value)| codec::decode(value)).transpose()
    }

    /// Remembers the last transaction, in place of the oldest.
    fn remember_transaction(
        &mut self,
        context: &mut ApplyContext<'_>,
    ) -> runnel_storage::Result<()> {
        let slot = self.header.version % REMEMBERED_TRANSACTIONS;
        let key = [TRANSACTIONS, &slot.to_be_bytes()].concat();
        if let Some(oldest) = context.read::<Uuid>(&key)? {
            self.transactions.remove(&oldest);
        }
        self.transactions.insert(self.header.transaction);
        context.changes.write(key, &self.header.transaction)
    }

    /// Stores or removes one record in memory, and updates all that follows from it.
    pub(crate) fn change(&mut self, id: Id, record: Option<Record>) {
        self.derived.invalidate(&self.indexes, id, record.as_ref());
        if let Some(old) = self.indexes.definitions.get(id) {
            self.lineage.remove(old);
        }
        if let Some(Record::Definition(definition)) = &record {
            self.lineage.add(definition);
        }
        if let Some(Record::Stream(Stream { origin: Origin::Rejected, .. })) = &record {
            self.rejected_ids.insert(id);
        } else {
            self.rejected_ids.remove(&id);
        }
        match record {
            Some(record) => self.indexes.put(record),
            None => self.indexes.remove(id),
        }
    }
}

impl Deref for Catalog {
    type Target = Indexes;

    fn deref(&self) -> &Indexes {
        &self.indexes
    }
}

impl StateMachine for Catalog {
    type Command = Transaction;

    fn load(records: &Records) -> runnel_storage::Result<Self> {
        // The version is checked first, because a newer version's records would look damaged.
        let in_use: FeatureVersion = records.read(FEATURE_VERSION)?.unwrap_or_default();
        in_use.check_supported_by(FeatureVersion::SUPPORTED)?;

        let mut catalog = Self {
            header: records.read(HEADER)?.unwrap_or_default(),
            topology: records.read(TOPOLOGY)?.unwrap_or_default(),
            transactions: records.values::<Uuid>(TRANSACTIONS).collect::<Result<_, _>>()?,
            ..Self::default()
        };
        for stored in records.values(RECORDS) {
            let (id, record) = stored?;
            catalog.change(id, Some(record));
        }
        Ok(catalog)
    }

    fn apply(
        &mut self,
        Transaction { header, changes, topology }: Transaction,
        context: &mut ApplyContext<'_>,
    ) -> runnel_storage::Result<Outcome> {
        if header.version != self.header.version + 1 {
            let is_retry = self.has_applied(header.transaction);
            return Ok(if is_retry { Outcome::Applied } else { Outcome::Stale });
        }
        self.header = header;
        context.changes.write(HEADER, &header)?;
        self.remember_transaction(context)?;
        if let Some(topology) = topology {
            context.changes.write(FEATURE_VERSION, &topology.feature_version)?;
            context.changes.write(TOPOLOGY, &topology)?;
            self.topology = topology;
        }
        for (id, record) in changes {
            let key = [RECORDS, &id.0.to_be_bytes()].concat();
            match &record {
                Some(record) => context.changes.write(key, &(id, record))?,
                None => context.changes.remove(key),
            }
            self.change(id, record);
        }
        Ok(Outcome::Applied)
    }
}
