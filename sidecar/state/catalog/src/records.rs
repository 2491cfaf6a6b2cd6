//! The records that the catalog stores.
//!
//! They are stored with their fields by position and their variants by name, so neither may change
//! without a migration.

use std::{
    collections::BTreeMap,
    fmt,
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use runnel_language::{Layout, StoredAggregate, StreamKind};
use runnel_model::{
    Column, Grant, Id, InputSettings, Label, Name, PartitionId, Position, Retention, Schema,
    StreamName, TopicSettings, WatermarkRules, limits, time::Precision,
};
use runnel_storage::RetentionClass;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::password::PasswordHash;

/// The identity and settings that are fixed when the cluster is founded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterInfo {
    pub id: Uuid,
    /// The number of regions.
    pub regions: u16,
    /// The unit of the times that users give as plain numbers.
    pub precision: Precision,
}

/// The resource that declared a record. No other resource or statement may change that record.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub kind: Label,
    pub namespace: Label,
    pub name: Label,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// A stream or a table, which clients write or a definition computes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub id: Id,
    /// A definition's internal stream has the definition's name, but cannot be found by it.
    pub name: StreamName,
    pub owner: Option<Owner>,
    pub layout: Layout,
    /// The region of partition 0. Each further partition is in the next region.
    pub(crate) first_region: u16,
    pub origin: Origin,
    pub retention: Retention,
    /// For a table: rows that were written before this time had expired when its retention was last
    /// changed. A longer retention must not bring them back.
    pub(crate) expired_before_nanos: i64,
    pub watermark: WatermarkRules,

    /// The Stream resource's `spec.input`.
    pub input: InputSettings,
    #[serde(default)]
    pub kafka: KafkaSettings,
    /// Each time that its partitions were raised, oldest first.
    #[serde(default)]
    pub raises: Vec<Raise>,
    /// While they are being raised, their new number. Whoever sees this can finish the raise.
    #[serde(default)]
    pub raising_to: Option<u16>,
    #[serde(default)]
    pub type_check: Option<TypeCheck>,
}

/// A check that a stream's values fit new types. `type_check.rs` explains it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TypeCheck {
    pub(crate) id: Id,
    /// The columns, in their new types.
    pub columns: Vec<Column>,
}

/// The end of a generation of a stream's rows. `raise.rs` explains those.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Raise {
    /// Readers with lesser ids are older than the partitions that it added.
    pub(crate) id: Id,
    pub nanos: i64,
    /// Where each partition that the stream had until then ended.
    pub ends: Vec<u64>,
}

/// What Kafka's admin clients have set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KafkaSettings {
    /// The name under which the topic was created, since case matters to Kafka's clients.
    pub(crate) spelling: Option<String>,
    /// Whether a record may expire once a later one has its key.
    pub is_compacted: bool,
    /// The limits of a topic that is only compacted, which apply again if it is told to delete.
    pub(crate) dormant_retention: Option<Retention>,
}

/// Where a stream's rows come from.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// Clients write them.
    Written {
        allows_new_columns: bool,
        /// Whether the partitioning key is final. The first declared tags or the first write fix
        /// it, so that a later tag cannot move a device to another partition.
        has_fixed_key: bool,
    },
    /// A stage of a definition writes them.
    Pipeline,
    /// It is a database's `_rejected`, to which the nodes add the rows that could not be used.
    Rejected,
}

impl Stream {
    /// The ids of its partitions.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> + use<> {
        let id = self.id;
        (0..self.layout.partitioning.count).map(move |index| PartitionId::new(id, index))
    }

    /// Whether its rows are kept, so that a query or a topic can read them.
    pub fn is_stored(&self) -> bool {
        matches!(self.layout.kind, StreamKind::Stored | StreamKind::Table { .. })
    }

    /// Its columns as subscribers see them, before a topic selects among them.
    pub fn subscribed_schema(&self) -> Schema {
        self.layout.log_schema()
    }

    /// Whether a write with an unknown column is refused.
    pub fn refuses_new_columns(&self) -> bool {
        matches!(self.origin, Origin::Written { allows_new_columns: false, .. })
    }

    /// Whether it keeps only the latest row of each key.
    pub fn is_table(&self) -> bool {
        matches!(self.layout.kind, StreamKind::Table { .. })
    }

    /// For a table: the time before which a row's last write makes it expired.
    pub fn oldest_row_nanos(&self, now_nanos: i64) -> i64 {
        self.retention.oldest_nanos(now_nanos).max(self.expired_before_nanos)
    }

    /// The index of the region that holds a partition, in a cluster of so many `regions`.
    pub(crate) fn region_of(&self, partition: u16, regions: u16) -> usize {
        usize::from((self.first_region + partition) % regions)
    }

    /// The class of segment that its rows are stored in, so that rows which die together lie
    /// together.
    pub fn retention_class(&self) -> RetentionClass {
        match self.layout.kind {
            StreamKind::Stored if self.retention == Retention::UNLIMITED => RetentionClass::Lasting,
            StreamKind::Stored => RetentionClass::Expiring,
            _ => RetentionClass::Transient,
        }
    }
}

/// One `name := parent -> …` of a pipeline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub id: Id,
    pub name: StreamName,
    pub owner: Option<Owner>,
    /// The streams that it reads.
    pub parents: Vec<StreamName>,
    /// Its source text. Plans are not stored but made from this, so their form is free to change.
    pub text: String,
    /// Whether it is paused, or its resource has been deleted.
    pub is_stopped: bool,
    /// Where it is to start in a parent that is older than itself.
    pub start: Start,
    /// The value of its Pipeline's `spec.rebuild` when the Pipeline was last accepted.
    pub rebuild: String,
    /// `None` while it waits for a parent or for a parent's column.
    pub binding: Option<Binding>,
    /// Set once its Pipeline's `spec.rebuild` has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) permit: Option<RebuildPermit>,
}

/// A Pipeline's permission for another Pipeline's rebuild to drop one of its outputs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RebuildPermit {
    /// The value of `spec.rebuild` that gave it.
    pub(crate) rebuild: String,
    /// Whether that value has been used for a rebuild, and so permits no other.
    pub(crate) is_spent: bool,
    pub(crate) discards_history: bool,
    /// The definition's text in an edit that was refused. It may need columns that the other
    /// Pipeline's rebuild will bring, so that rebuild applies it.
    pub(crate) refused_text: Option<String>,
}

/// The streams that a running definition reads and writes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub parents: Vec<BoundParent>,
    /// One stream for each of the plan's logs. The last is the one that users see.
    pub outputs: Vec<Id>,
    /// See `Plan::state_fingerprint`. An edit that changes it needs a rebuild.
    pub(crate) state_fingerprint: Vec<String>,
    /// See `Plan::aggregates`. It is `None` if the definition was bound by 0.1.0, until
    /// `Draft::upgrade` has bound it again.
    #[serde(default)]
    pub(crate) aggregates: Option<Vec<Vec<StoredAggregate>>>,
    /// Set if rows that it had not read were given up while it was paused. Only a rebuild clears it.
    #[serde(default)]
    pub(crate) has_lost_input: bool,
}

/// A parent as it was when the definition started. A key or a column that the parent gains later
/// must not change the definition's stages.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BoundParent {
    pub id: Id,
    /// Its partitioning key.
    pub key: Vec<Name>,
    /// The number of its columns.
    pub width: usize,
    pub start: Start,
    #[serde(default)]
    pub funnel: Option<Funnel>,
}

/// An internal stream through which a definition reads a parent whose partitions have been raised. Its own
/// number of partitions stays, so each device reaches the definition in one partition, and in order.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Funnel {
    pub id: Id,
    /// Set if the definition is older than the raise. It reads the rows up to this generation directly.
    pub after_generation: Option<u16>,
}

impl Binding {
    /// All the streams that the definition writes, each after those that it is computed from.
    pub fn streams(&self) -> impl Iterator<Item = Id> {
        let funnels = self.parents.iter().filter_map(|parent| Some(parent.funnel?.id));
        funnels.chain(self.outputs.iter().copied())
    }
}

/// Where a definition starts to read a parent.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Start {
    /// At the first row, because the parent is no older than the definition.
    FirstRow,
    /// At the oldest row that has not expired, for a backfill or a rebuild.
    OldestKept,
    /// After the rows that the parent has when the definition's marker is committed.
    Marker,
    /// At the rows that arrived from this time on. The definition was accepted then, but had to
    /// wait.
    Arrival(i64),
}

/// A selection of streams that consumer groups subscribe to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: Id,
    pub name: Label,
    pub owner: Option<Owner>,
    pub settings: TopicSettings,
    /// An id that was taken at its last edit. Streams with lesser ids are older than that edit.
    pub edited: Id,
    /// Whether its resource was deleted and its groups' progress retained. It is then hidden, until
    /// a topic of the same name and mode takes its place.
    pub(crate) is_retired: bool,
}

/// A declared consumer group. Any other group exists only in its subscriptions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub id: Id,
    pub name: Label,
    pub owner: Owner,
    pub topics: Vec<Label>,
    pub delivery: Delivery,
    /// The id of the seek that its resource asks for.
    pub reset: Option<Id>,
}

/// The user who may consume as a group. It lasts while the group is declared or has a subscription.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupUser {
    pub id: Id,
    pub group: Label,
    /// `None` admits every user with SYSTEM.
    pub user: Option<Label>,
    /// Whether a user without SYSTEM got the group by joining it, and no ConsumerGroup has
    /// confirmed that since.
    pub(crate) is_self_made: bool,
}

/// Any user but root, whose password each node reads from a file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub id: Id,
    pub name: Label,
    pub owner: Owner,
    /// A user without one cannot log in.
    pub password: Option<PasswordHash>,
    pub is_system: bool,
    pub sees_all_metrics: bool,
    pub grants: Vec<Grant>,
    #[serde(default)]
    pub quota: Quota,
}

/// The bytes that a user may write and read in a second, through each node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub write: Option<NonZeroU64>,
    pub read: Option<NonZeroU64>,
}

/// A seek that a ConsumerGroup has asked for. It outlives the resource, so that it runs only once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reset {
    pub id: Id,
    pub group: Label,
    /// The resource's `reset.id`.
    pub name: Label,
    pub to: Position,
    /// The group's topics on which it has not run, because they do not exist yet.
    pub waiting: Vec<Label>,
}

/// A group's consumers. Leases are only in the coordinator's memory, so a new coordinator waits for
/// these consumers to say what they hold before it hands out any rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GroupMembers {
    pub id: Id,
    pub group: Label,
    pub consumers: BTreeMap<Label, Registration>,
}

/// One consumer of a group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    /// Distinguishes this run of the consumer from others of the same name.
    pub instance: Uuid,
    pub topics: Vec<Label>,
    /// Its session timeout.
    pub timeout: Duration,
    /// Whether it is a Sink or a Source.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_connector: bool,
}

/// How a group's messages are handed out.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// Whether only one consumer at a time may hold a partition's messages.
    pub is_ordered: bool,
    /// How long a consumer may hold a message without committing it.
    pub redeliver_after: Duration,
    /// How often a message is delivered without a commit before its rows go to `_rejected`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_deliveries: Option<NonZeroU32>,
}

impl Delivery {
    /// That of a Sink. It keeps its rows through an outage of its target, so only the end of its
    /// session gives them to another.
    pub(crate) const OF_CONNECTOR: Self =
        Self { is_ordered: true, redeliver_after: limits::REDELIVER_AFTER, max_deliveries: None };
}

impl Default for Delivery {
    fn default() -> Self {
        Self { is_ordered: false, redeliver_after: Duration::from_mins(1), max_deliveries: None }
    }
}

/// A group's subscription to a topic. The regions keep the group's progress under its id. It stays
/// when the group's consumers leave.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub id: Id,
    pub topic: Id,
    pub group: Label,
    /// The id that users see: `<topic>_<group>_<creation time in ms>`.
    pub label: String,
    /// Its last seek, which each region carries out with a marker.
    pub seek: Option<Seek>,
    /// The id that names the partitions of its samples. It is set once the topic has had a
    /// processor.
    pub samples: Option<Id>,
    /// For a snapshot: when it last had a consumer, to within `ATTENDANCE_INTERVAL`.
    pub(crate) attended_nanos: i64,
}

/// A Kafka group's subscription to one stream. The regions keep the group's committed offsets under
/// its id. Unlike a [`Subscription`], it holds no rows back from retention.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KafkaSubscription {
    pub id: Id,
    pub group: Label,
    pub stream: Id,
    /// The id that users see, in the same form as a [`Subscription`]'s.
    pub label: String,
}

/// A request to move a subscription.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Seek {
    /// The epoch that the seek starts.
    pub id: Id,
    pub to: Position,
}

/// The id of a subscription's last seek. A receipt from one epoch is ignored in later ones, so it
/// outlives a restart but not a seek.
pub type Epoch = Option<Id>;

impl Subscription {
    /// The current epoch.
    pub fn epoch(&self) -> Epoch {
        self.seek.map(|seek| seek.id)
    }
}
