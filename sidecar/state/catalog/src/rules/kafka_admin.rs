//! The rules by which Kafka's admin clients create and configure topics.

use runnel_error::{Result, error};
use runnel_language::syntax::{self, Head};
use runnel_model::{Retention, StreamName, limits};

use crate::{
    draft::Draft,
    records::{Definition, KafkaSettings, Stream},
};

/// What an admin client can set.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TopicConfig {
    pub retention: Retention,
    pub is_compacted: bool,
    /// Whether `retention` applies.
    pub deletes: bool,
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self { retention: Retention::UNLIMITED, is_compacted: false, deletes: true }
    }
}

impl Stream {
    pub fn topic_config(&self) -> TopicConfig {
        let KafkaSettings { is_compacted, dormant_retention, .. } = self.kafka;
        TopicConfig {
            retention: dormant_retention.unwrap_or(self.retention),
            is_compacted,
            deletes: dormant_retention.is_none(),
        }
    }
}

impl Draft {
    /// Defines a `topic`, as a statement would.
    pub fn create_kafka_topic(
        &mut self,
        topic: &str,
        partitions: u16,
        config: TopicConfig,
    ) -> Result<()> {
        let name: StreamName = topic.parse()?;
        if self.streams.find(&name).is_some() || self.definitions.find(&name).is_some() {
            return Err(error!(NameConflict, "{name} exists already"));
        }
        let text = topic_definition(&name, partitions, Retention::UNLIMITED);
        for tree in syntax::parse_definitions(&text).map_err(|fault| fault.render(&text))? {
            self.define(&tree, name.database(), &text)?;
        }
        let kafka = KafkaSettings { spelling: Some(topic.into()), ..KafkaSettings::default() };
        self.put(Stream { kafka, ..(**self.stream(&name)?).clone() });
        self.configure_kafka_topic(&name, config)
    }

    /// Fails for a stream that a resource owns, or whose settings are part of a longer definition.
    pub fn configure_kafka_topic(&mut self, name: &StreamName, config: TopicConfig) -> Result<()> {
        name.check_not_reserved()?;
        let mut stream = (**self.stream(name)?).clone();
        let definition = self.definitions.find(name).cloned();
        let owner = definition.as_ref().map_or(&stream.owner, |definition| &definition.owner);
        self.check_owner(format_args!("stream {name}"), owner.as_ref(), None)?;
        let retention = if config.deletes { config.retention } else { Retention::UNLIMITED };
        match &definition {
            Some(definition) if !is_plain_topic(definition) => {
                return Err(error!(Invalid, "{name} has the retention that its definition gives"));
            }
            Some(definition) if retention.ms != stream.retention.ms => {
                let text = topic_definition(name, stream.layout.partitioning.count, retention);
                self.put(Definition { text, ..(**definition).clone() });
            }
            None if config.is_compacted => {
                return Err(error!(
                    Invalid,
                    "{name} has typed rows, and cannot be compacted; keep a table below it"
                ));
            }
            _ => {}
        }
        stream.retention = retention;
        stream.kafka.dormant_retention = (!config.deletes).then_some(config.retention);
        stream.kafka.is_compacted = config.is_compacted;
        self.put(stream);
        self.refresh_descendants(name.clone(), None)
    }
}

fn is_plain_topic(definition: &Definition) -> bool {
    let trees = syntax::parse_definitions(&definition.text).unwrap_or_default();
    matches!(&trees[..], [tree] if matches!(tree.head.value, Head::Topic { .. }) && tree.operators.is_empty())
}

/// The language has no limit in bytes, and no age beyond [`limits::DURATION`].
fn topic_definition(name: &StreamName, partitions: u16, retention: Retention) -> String {
    let quoted = |part: &str| format!("`{}`", part.replace('`', "``"));
    let age_ms = retention.ms.filter(|ms| u128::from(*ms) <= limits::DURATION.as_millis());
    let retention = age_ms.map(|ms| format!(" retention = {ms}ms")).unwrap_or_default();
    format!(
        "{}.{} := (topic partitions = {partitions}{retention})",
        quoted(name.database()),
        quoted(name.table())
    )
}
