//! The rules for Kafka's topics and groups.

use std::sync::Arc;

use itertools::Itertools;
use runnel_error::{Result, error};
use runnel_kafka::topic_name;
use runnel_language::StreamKind;
use runnel_model::{Id, Label, StreamName, limits};

use crate::{
    catalog::Catalog,
    draft::Draft,
    records::{KafkaSubscription, Origin, Stream},
    rights::Caller,
};

/// The streams that Kafka clients know by one topic name. For a `topic`, both are the same.
pub struct KafkaTopic<'a> {
    /// The stream that producers write to.
    pub write_target: Option<&'a Arc<Stream>>,
    /// The stream that consumers fetch from.
    pub fetch_source: Option<&'a Arc<Stream>>,
}

impl Stream {
    /// The name by which Kafka clients know it.
    pub fn kafka_name(&self) -> String {
        self.kafka.spelling.clone().unwrap_or_else(|| topic_name(&self.name))
    }

    /// Whether it keeps a log that Kafka clients can read.
    pub fn is_fetchable(&self) -> bool {
        self.layout.kind == StreamKind::Stored
    }
}

impl KafkaTopic<'_> {
    /// The greater of the two streams' partition counts. An operator between them may repartition.
    pub fn partition_count(&self) -> u16 {
        self.write_target
            .iter()
            .chain(&self.fetch_source)
            .map(|stream| stream.layout.partitioning.count)
            .fold(0, u16::max)
    }
}

impl Catalog {
    /// The Kafka topic with this name. `None` if Kafka clients can neither write nor read it.
    pub fn kafka_topic(&self, name: &StreamName) -> Option<KafkaTopic<'_>> {
        let write_target = self
            .write_target(name)
            .filter(|stream| matches!(stream.origin, Origin::Written { .. }));
        let fetch_source = self.streams.find(name).filter(|stream| stream.is_fetchable());
        write_target.or(fetch_source).map(|_| KafkaTopic { write_target, fetch_source })
    }

    /// Whether `name` keeps Kafka's records as they come, and not as typed rows.
    pub fn takes_kafka_records(&self, name: &StreamName) -> bool {
        self.definitions.find(name).is_some_and(|definition| definition.is_written_to())
    }

    /// The id under which a group's offsets in a stream are kept.
    pub fn kafka_subscription(&self, group: &Label, stream: Id) -> Option<Id> {
        self.kafka_subscriptions.find(&(group.clone(), stream)).map(|subscription| subscription.id)
    }
}

impl Draft {
    /// Subscribes the group to those of `streams` that still exist.
    pub fn subscribe_kafka_group(
        &mut self,
        caller: &Caller,
        group: &Label,
        streams: &[Id],
    ) -> Result<()> {
        let rights = self.rights_of(caller)?;
        self.check_group_user(group, &rights)?;
        let partitions_of = |catalog: &Catalog, stream| {
            catalog
                .streams
                .get(stream)
                .map_or(0, |stream| usize::from(stream.layout.partitioning.count))
        };
        let subscribed =
            self.kafka_subscriptions.iter().map(|record| partitions_of(self, record.stream));
        let mut committed_offsets: usize = subscribed.sum();
        for &stream in streams {
            let Some(name) = self.streams.get(stream).map(|stream| stream.kafka_name()) else {
                continue;
            };
            if self.kafka_subscription(group, stream).is_some() {
                continue;
            }
            committed_offsets += partitions_of(self, stream);
            if committed_offsets > limits::KAFKA_COMMITTED_OFFSETS {
                return Err(error!(
                    Invalid,
                    "Kafka groups are at their limit of {} partitions in all; delete some groups",
                    limits::KAFKA_COMMITTED_OFFSETS
                ));
            }
            self.bind_group(group, &caller.user, &rights);
            let id = self.next_id();
            let label = format!("{name}_{group}_{}", self.now_nanos / 1_000_000);
            self.put(KafkaSubscription { id, group: group.clone(), stream, label });
        }
        Ok(())
    }

    /// Removes the subscriptions that `should_drop` selects. Returns whether there were any.
    pub fn drop_kafka_subscriptions(
        &mut self,
        should_drop: impl Fn(&KafkaSubscription) -> bool,
    ) -> bool {
        let dropped = self
            .kafka_subscriptions
            .iter()
            .filter(|record| should_drop(record))
            .cloned()
            .collect_vec();
        dropped.iter().for_each(|subscription| self.remove(subscription.id));
        self.unbind_unused(dropped.iter().map(|subscription| subscription.group.clone()).dedup());
        !dropped.is_empty()
    }
}
