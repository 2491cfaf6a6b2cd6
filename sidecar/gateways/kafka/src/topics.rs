//! Resolves Kafka's topics and partitions to streams, and checks the caller's rights to them.
//!
//! A topic may have two streams: one that producers write to, and one that consumers fetch from.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use runnel_catalog::{Catalog, KafkaTopic, Rights, Stream};
use runnel_kafka::group::Outcome;
use runnel_model::{PartitionId, Privilege, StreamName};

/// A catalog, and one user's rights in it.
pub(crate) struct Topics {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) rights: Rights,
}

/// A partition to read. If the topic's stream for writes has more partitions than its stream for
/// fetches, this may be one of the extra ones, which stay empty.
#[derive(Clone)]
pub(crate) struct TopicPartition {
    pub(crate) stream: Arc<Stream>,
    pub(crate) partition: PartitionId,
    pub(crate) region: usize,
}

impl Topics {
    /// Finds a topic on which the user has `privilege`, or with `None`, any privilege. A user
    /// without it gets the same error whether or not the topic exists.
    pub(crate) fn find(
        &self,
        topic: &str,
        privilege: Option<Privilege>,
    ) -> Outcome<KafkaTopic<'_>> {
        let name: StreamName = topic.parse().map_err(|_| ResponseError::InvalidTopicException)?;
        if !privilege.map_or_else(
            || self.rights.may_know_of(&name),
            |privilege| self.rights.has(privilege, &name),
        ) {
            return Err(ResponseError::TopicAuthorizationFailed);
        }
        self.catalog.kafka_topic(&name).ok_or_else(|| match self.catalog.streams.find(&name) {
            // Clients report this code, where they would wait for ever for a topic that is unknown.
            Some(_) => ResponseError::InvalidTopicException,
            None => ResponseError::UnknownTopicOrPartition,
        })
    }

    /// The topics that the user may consume. A subscriber to a pattern takes all that it is shown.
    pub(crate) fn listed(&self) -> impl Iterator<Item = String> {
        let streams = self.catalog.streams.iter().filter(|stream| {
            stream.is_fetchable()
                && !stream.name.is_rejected()
                && self.rights.has(Privilege::Select, &stream.name)
        });
        streams.map(|stream| stream.kafka_name())
    }

    /// Says why a topic gave this code, for the responses that have room for words.
    pub(crate) fn explain(&self, topic: &str, code: ResponseError) -> String {
        let stream = topic.parse().ok().and_then(|name| self.catalog.streams.find(&name));
        match stream.filter(|_| code == ResponseError::InvalidTopicException) {
            Some(stream) if stream.is_table() => format!(
                "{0} is a table; consume its changes from a definition like changes := {0} -> (kafka out)",
                stream.name
            ),
            Some(stream) if stream.is_fetchable() => {
                format!("{} is computed by Runnel, and can only be consumed", stream.name)
            }
            Some(stream) => {
                format!("{} is not stored; end its definition with (store stream)", stream.name)
            }
            None => String::new(),
        }
    }

    /// The stream to write to for `Insert`, or else the one to fetch from, and the checked index.
    pub(crate) fn stream_for(
        &self,
        topic: &str,
        index: i32,
        privilege: Privilege,
    ) -> Outcome<(&Arc<Stream>, u16)> {
        let topic = self.find(topic, Some(privilege))?;
        let stream =
            if privilege == Privilege::Insert { topic.write_target } else { topic.fetch_source };
        let index = u16::try_from(index).ok().filter(|index| *index < topic.partition_count());
        Ok((
            stream.ok_or(ResponseError::InvalidTopicException)?,
            index.ok_or(ResponseError::UnknownTopicOrPartition)?,
        ))
    }

    pub(crate) fn partition_to_read(&self, topic: &str, index: i32) -> Outcome<TopicPartition> {
        let (stream, index) = self.stream_for(topic, index, Privilege::Select)?;
        Ok(TopicPartition {
            stream: stream.clone(),
            partition: PartitionId::new(stream.id, index),
            region: self.catalog.region_of(stream, index),
        })
    }
}
