//! What exists: nodes, streams, definitions, topics, groups, subscriptions and users.
//!
//! The state machine only stores records. Rules run beforehand, on a [`Draft`], whose changes
//! commit if the catalog has not moved meanwhile. Replicas so agree even if their rules differ.

mod access;
mod binding;
mod derived;
mod draft;
mod groups;
mod index;
mod kafka;
mod lineage;
mod pipelines;
mod readers;
mod rebuild;
mod records;
mod spread;
mod streams;
mod subscriptions;
mod tasks;
mod tenancy;
mod topics;
mod topology;
mod users;
mod visibility;

use std::sync::Arc;

pub(crate) use access::{CatalogAccess, ReadLatest};
pub(crate) use draft::Draft;
use index::Index;
pub(crate) use kafka::KafkaTopic;
use lineage::Lineage;
pub(crate) use readers::{Extent, Feed, Tap};
pub(crate) use records::*;
use runnel_consensus::{Applying, Machine, Verdict};
use runnel_model::Id;
use runnel_storage::Records;
use serde::{Deserialize, Serialize};
pub(crate) use streams::StreamSettings;
pub(crate) use tasks::Task;
pub(crate) use topology::{GroupId, Member, NodeId, Seat, Topology};
use uuid::Uuid;

const HEADER: &[u8] = b"h";
const RECORDS: &[u8] = b"r";
const TOPOLOGY: &[u8] = b"t";

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    header: Header,
    pub(crate) topology: Arc<Topology>,
    pub(crate) streams: Index<Stream>,
    pub(crate) definitions: Index<Definition>,
    lineage: Lineage,
    /// Retired ones too: see [`Self::topic`].
    topics: Index<Topic>,
    pub(crate) groups: Index<Group>,
    pub(crate) subscriptions: Index<Subscription>,
    pub(crate) kafka_subscriptions: Index<KafkaSubscription>,
    resets: Index<Reset>,
    pub(crate) rosters: Index<Roster>,
    tenancies: Index<Tenancy>,
    pub(crate) users: Index<User>,
    derived: derived::Derived,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Header {
    /// 0 until the cluster is founded.
    version: u64,
    last_id: u64,
    cluster: Cluster,
    /// Tells a transaction that is sent again from another one that came too late.
    transaction: Uuid,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Record {
    Stream(Stream),
    Definition(Definition),
    Topic(Topic),
    Group(Group),
    Subscription(Subscription),
    Reset(Reset),
    Roster(Roster),
    Tenancy(Tenancy),
    User(User),
    KafkaSubscription(KafkaSubscription),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Transaction {
    header: Header,
    /// A record to put, or none to remove.
    changes: Vec<(Id, Option<Record>)>,
    topology: Option<Arc<Topology>>,
}

impl Catalog {
    pub(crate) fn version(&self) -> u64 {
        self.header.version
    }

    pub(crate) fn cluster(&self) -> Cluster {
        self.header.cluster
    }

    pub(crate) fn region_of(&self, stream: &Stream, partition: u16) -> usize {
        usize::from((stream.first_region + partition) % self.cluster().regions)
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = &Owner> {
        let data = self.streams.owners().chain(self.definitions.owners());
        data.chain(self.topics.owners()).chain(self.groups.owners()).chain(self.users.owners())
    }

    fn change(&mut self, id: Id, record: Option<Record>) {
        self.forget_derived(id, record.as_ref());
        self.definitions.get(id).into_iter().for_each(|old| self.lineage.remove(old));
        match record {
            Some(Record::Stream(stream)) => self.streams.put(stream),
            Some(Record::Definition(definition)) => {
                self.lineage.add(&definition);
                self.definitions.put(definition);
            }
            Some(Record::Topic(topic)) => self.topics.put(topic),
            Some(Record::Group(group)) => self.groups.put(group),
            Some(Record::Subscription(subscription)) => self.subscriptions.put(subscription),
            Some(Record::Reset(reset)) => self.resets.put(reset),
            Some(Record::Roster(roster)) => self.rosters.put(roster),
            Some(Record::Tenancy(tenancy)) => self.tenancies.put(tenancy),
            Some(Record::User(user)) => self.users.put(user),
            Some(Record::KafkaSubscription(subscription)) => {
                self.kafka_subscriptions.put(subscription)
            }
            None => {
                self.streams.remove(id);
                self.definitions.remove(id);
                self.topics.remove(id);
                self.groups.remove(id);
                self.subscriptions.remove(id);
                self.kafka_subscriptions.remove(id);
                self.resets.remove(id);
                self.rosters.remove(id);
                self.tenancies.remove(id);
                self.users.remove(id);
            }
        }
    }
}

impl Machine for Catalog {
    type Command = Transaction;

    fn load(records: &Records) -> runnel_storage::Result<Self> {
        let mut catalog = Self {
            header: records.read(HEADER)?.unwrap_or_default(),
            topology: records.read(TOPOLOGY)?.unwrap_or_default(),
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
        applying: &mut Applying<'_>,
    ) -> runnel_storage::Result<Verdict> {
        if header.version != self.header.version + 1 {
            return Ok(if header == self.header { Verdict::Applied } else { Verdict::Stale });
        }
        self.header = header;
        applying.changes.write(HEADER, &header)?;
        if let Some(topology) = topology {
            applying.changes.write(TOPOLOGY, &topology)?;
            self.topology = topology;
        }
        for (id, record) in changes {
            let key = [RECORDS, &id.0.to_be_bytes()].concat();
            match &record {
                Some(record) => applying.changes.write(key, &(id, record))?,
                None => applying.changes.remove(key),
            }
            self.change(id, record);
        }
        Ok(Verdict::Applied)
    }
}
