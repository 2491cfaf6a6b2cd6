//! The rules for Kafka's topics and groups.

use std::sync::Arc;

use itertools::Itertools;
use runnel_kafka::topic_name;
use runnel_model::{Id, Label, StreamName, limits};

use super::{Catalog, Draft, KafkaSubscription, Stream};
use crate::{
    access::Caller,
    error::{Result, error},
};

/// What Kafka clients know by one name. A `topic` is both halves.
pub(crate) struct KafkaTopic<'a> {
    pub(crate) inlet: Option<&'a Arc<Stream>>,
    pub(crate) outlet: Option<&'a Arc<Stream>>,
}

impl KafkaTopic<'_> {
    /// An operator between the halves may have changed the number.
    pub(crate) fn partition_count(&self) -> u16 {
        self.inlet
            .iter()
            .chain(&self.outlet)
            .map(|half| half.layout.partitioning.count)
            .fold(0, u16::max)
    }
}

impl Catalog {
    pub(crate) fn kafka_topic(&self, name: &StreamName) -> Option<KafkaTopic<'_>> {
        let inlet = self
            .inlet(name)
            .filter(|_| self.definitions.find(name).is_some_and(|it| it.is_written_to()));
        let outlet = self.streams.find(name).filter(|stream| stream.serves_kafka);
        inlet.or(outlet).map(|_| KafkaTopic { inlet, outlet })
    }

    pub(crate) fn kafka_subscription(&self, group: &Label, stream: Id) -> Option<Id> {
        self.kafka_subscriptions.find(&(group.clone(), stream)).map(|it| it.id)
    }
}

impl Draft {
    /// Subscribes the group to those of `streams` that still exist.
    pub(crate) fn subscribe_kafka_group(
        &mut self,
        caller: &Caller,
        group: &Label,
        streams: &[Id],
    ) -> Result<()> {
        let rights = self.rights_of(caller)?;
        self.check_tenant(group, &rights)?;
        let partitions_of = |catalog: &Catalog, stream| {
            catalog.streams.get(stream).map_or(0, |it| usize::from(it.layout.partitioning.count))
        };
        let subscribed = self.kafka_subscriptions.iter().map(|it| partitions_of(self, it.stream));
        let mut bookmarks: usize = subscribed.sum();
        for &stream in streams {
            let Some(name) = self.streams.get(stream).map(|it| topic_name(&it.name)) else {
                continue;
            };
            if self.kafka_subscription(group, stream).is_some() {
                continue;
            }
            bookmarks += partitions_of(self, stream);
            if bookmarks > limits::KAFKA_BOOKMARKS {
                return Err(error!(
                    Invalid,
                    "Kafka groups are at their limit of {} partitions in all; delete some groups",
                    limits::KAFKA_BOOKMARKS
                ));
            }
            self.occupy_group(group, &caller.user, &rights);
            let (id, label) =
                (self.next_id(), format!("{name}_{group}_{}", self.now_nanos / 1_000_000));
            self.put(KafkaSubscription { id, group: group.clone(), stream, label });
        }
        Ok(())
    }

    /// Says whether there were any.
    pub(crate) fn drop_kafka_subscriptions(
        &mut self,
        is_meant: impl Fn(&KafkaSubscription) -> bool,
    ) -> bool {
        let meant =
            self.kafka_subscriptions.iter().filter(|it| is_meant(it)).cloned().collect_vec();
        meant.iter().for_each(|subscription| self.remove(subscription.id));
        self.unbind_unused(meant.iter().map(|subscription| subscription.group.clone()).dedup());
        !meant.is_empty()
    }
}
