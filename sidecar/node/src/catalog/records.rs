//! What the catalog stores.

use std::{collections::BTreeMap, fmt, time::Duration};

use runnel_language::{Layout, StreamKind};
use runnel_model::{
    Grant, Id, InputSettings, Label, Name, PartitionId, Position, Retention, StreamName,
    TopicSettings, WatermarkRules, time::Precision,
};
use runnel_storage::RetentionClass;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::access::PasswordHash;

/// Fixed when the cluster is founded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub(crate) id: Uuid,
    pub(crate) regions: u16,
    pub(crate) precision: Precision,
}

/// The resource that declared something. Nothing else may change it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) kind: Label,
    pub(crate) namespace: Label,
    pub(crate) name: Label,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stream {
    pub(crate) id: Id,
    /// A hidden one has its definition's name, but cannot be found by it.
    pub(crate) name: StreamName,
    pub(crate) owner: Option<Owner>,
    pub(crate) layout: Layout,
    /// The region of partition 0. The others follow in turn.
    pub(crate) first_region: u16,
    pub(crate) origin: Origin,
    pub(crate) retention: Retention,
    /// For a table: its rows from before this had expired when its retention was last changed.
    pub(crate) expired_before_nanos: i64,
    pub(crate) watermark: WatermarkRules,
    /// Whether it is a `topic` or `kafka out`, which Kafka clients may read.
    pub(crate) serves_kafka: bool,
    /// Left out while empty, so that a node of format 1 can read the record during an upgrade.
    /// Fields go by position: one that is added after this must make it always written.
    #[serde(default, skip_serializing_if = "InputSettings::is_empty")]
    pub(crate) input: InputSettings,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Origin {
    Written {
        allows_new_columns: bool,
        /// Set by the first tags or the first write, so that later tags move no device.
        has_fixed_key: bool,
    },
    Pipeline,
}

impl Stream {
    pub(crate) fn partitions(&self) -> impl Iterator<Item = PartitionId> + use<> {
        let id = self.id;
        (0..self.layout.partitioning.count).map(move |index| PartitionId::new(id, index))
    }

    /// Whether it can be queried and shown by a topic.
    pub(crate) fn is_stored(&self) -> bool {
        matches!(self.layout.kind, StreamKind::Stored | StreamKind::Table { .. })
    }

    pub(crate) fn refuses_new_columns(&self) -> bool {
        matches!(self.origin, Origin::Written { allows_new_columns: false, .. })
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.layout.kind, StreamKind::Table { .. })
    }

    /// A table's rows that were last written before this have expired.
    pub(crate) fn oldest_row_nanos(&self, now_nanos: i64) -> i64 {
        self.retention.oldest_nanos(now_nanos).max(self.expired_before_nanos)
    }

    pub(crate) fn retention_class(&self) -> RetentionClass {
        match self.layout.kind {
            StreamKind::Stored if self.retention == Retention::UNLIMITED => RetentionClass::Lasting,
            StreamKind::Stored => RetentionClass::Expiring,
            _ => RetentionClass::Transient,
        }
    }
}

/// One `name := parent -> …`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(crate) id: Id,
    pub(crate) name: StreamName,
    pub(crate) owner: Option<Owner>,
    pub(crate) parents: Vec<StreamName>,
    /// Plans are made from this again at each start, so their form is free to change.
    pub(crate) text: String,
    pub(crate) is_stopped: bool,
    /// Where it is to begin in a parent that is older than itself.
    pub(crate) start: Start,
    /// The value of its Pipeline's `rebuild` when that was last accepted.
    pub(crate) rebuild: String,
    /// None while it waits for a parent.
    pub(crate) binding: Option<Binding>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub(crate) parents: Vec<BoundParent>,
    /// One stream for each of the plan's logs.
    pub(crate) outputs: Vec<Id>,
    pub(crate) state_meaning: Vec<String>,
}

/// A parent as it was when the definition began. A key or a column gained later must not change the stages.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct BoundParent {
    pub(crate) id: Id,
    pub(crate) key: Vec<Name>,
    pub(crate) width: usize,
    pub(crate) start: Start,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Start {
    FirstRow,
    OldestKept,
    Marker,
    /// For a definition that was accepted at this time, and then had to wait.
    Arrival(i64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) id: Id,
    pub(crate) name: Label,
    pub(crate) owner: Option<Owner>,
    pub(crate) settings: TopicSettings,
    /// An id taken at its last edit, to tell which streams are older than that.
    pub(crate) edited: Id,
    /// Dropped, but with its groups' progress kept for a topic of the same name and mode.
    pub(crate) is_retired: bool,
}

/// A declared consumer group. Any other group exists only in its subscriptions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Group {
    pub(crate) id: Id,
    pub(crate) name: Label,
    pub(crate) owner: Owner,
    pub(crate) topics: Vec<Label>,
    pub(crate) delivery: Delivery,
    pub(crate) reset: Option<Id>,
}

/// Whose a group is. It lasts while the group is declared or has a subscription.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tenancy {
    pub(crate) id: Id,
    pub(crate) group: Label,
    /// None is every user with SYSTEM.
    pub(crate) user: Option<Label>,
    /// Whether a user without SYSTEM took the group by joining it, and no resource has agreed since.
    pub(crate) is_self_made: bool,
}

/// Any user but root, whose password is a file of each node's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) id: Id,
    pub(crate) name: Label,
    pub(crate) owner: Owner,
    /// Until it has one, it cannot log in.
    pub(crate) password: Option<PasswordHash>,
    pub(crate) is_system: bool,
    pub(crate) sees_all_metrics: bool,
    pub(crate) grants: Vec<Grant>,
}

/// A seek that a group's resource has asked for. It outlives the resource, so that it runs only once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reset {
    pub(crate) id: Id,
    pub(crate) group: Label,
    /// The id that the resource gave it.
    pub(crate) name: Label,
    pub(crate) to: Position,
    /// The group's topics that did not exist yet.
    pub(crate) waiting: Vec<Label>,
}

/// A group's consumers, whom a new coordinator awaits before it hands out what they may hold.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roster {
    pub(crate) id: Id,
    pub(crate) group: Label,
    pub(crate) consumers: BTreeMap<Label, Enrolment>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    pub(crate) instance: Uuid,
    pub(crate) topics: Vec<Label>,
    pub(crate) timeout: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Delivery {
    /// Whether only one consumer at a time may hold a partition's messages.
    pub(crate) is_ordered: bool,
    pub(crate) redeliver_after: Duration,
}

impl Default for Delivery {
    fn default() -> Self {
        Self { is_ordered: false, redeliver_after: Duration::from_mins(1) }
    }
}

/// A group's progress on a topic. It stays when the group's consumers leave.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub(crate) id: Id,
    pub(crate) topic: Id,
    pub(crate) group: Label,
    /// The id that users see: `<topic>_<group>_<creation time in ms>`.
    pub(crate) label: String,
    /// The last one. Each region carries it out with a marker.
    pub(crate) seek: Option<Seek>,
    /// Names the partitions that hold what the topic's processor has kept, once it has had one.
    pub(crate) samples: Option<Id>,
    /// For a snapshot: when it last had a consumer, to within an hour.
    pub(crate) attended_nanos: i64,
}

/// A Kafka group's reading of one stream, under which its offsets are kept. It holds no row back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KafkaSubscription {
    pub(crate) id: Id,
    pub(crate) group: Label,
    pub(crate) stream: Id,
    /// As for a [`Subscription`].
    pub(crate) label: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seek {
    pub(crate) id: Id,
    pub(crate) to: Position,
}

/// The id of a subscription's last seek. What was handed out in one epoch is void in the next.
pub(crate) type Epoch = Option<Id>;

impl Subscription {
    pub(crate) fn epoch(&self) -> Epoch {
        self.seek.map(|seek| seek.id)
    }
}
