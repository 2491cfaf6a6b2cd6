//! The rules for the MQTT topics that streams take.

use runnel_error::{Result, error};
use runnel_model::{
    Category, Column, ColumnType, MqttRoute, MqttTopic, Privilege, Schema, StreamName,
};

use crate::{catalog::Catalog, rights::Rights};

impl Catalog {
    /// The route of each stream that has an `mqttTopic`.
    pub fn mqtt_routes(&self) -> impl Iterator<Item = MqttRoute> {
        self.streams.iter().filter_map(|stream| {
            Some(MqttRoute { topic: stream.input.mqtt_topic.clone()?, stream: stream.name.clone() })
        })
    }

    /// The route of a user's message. Streams that the user may not write to are left out, so that one
    /// team's pattern cannot get in the way of another's devices.
    pub fn mqtt_route(&self, topic: &str, rights: &Rights) -> Option<MqttRoute> {
        let routes = self.derived.mqtt_routes.get_or_init(|| self.mqtt_routes().collect());
        routes.find(topic, &|stream| rights.has(Privilege::Insert, stream)).cloned()
    }

    /// Fails if another stream takes the same topics. Otherwise adds their tags to the `schema` of `stream`.
    pub(super) fn with_mqtt_tags(
        &self,
        stream: &StreamName,
        topic: &MqttTopic,
        schema: &Schema,
    ) -> Result<Schema> {
        if let Some(other) =
            self.mqtt_routes().find(|route| route.stream != *stream && route.topic.is_like(topic))
        {
            return Err(error!(
                NameConflict,
                "the MQTT topic {topic} already goes to {}", other.stream
            ));
        }
        let missing = topic.tags().into_iter().filter(|name| schema.position(name).is_none());
        let tags =
            missing.map(|name| Column { name, kind: ColumnType::String, category: Category::Tag });
        Ok(schema.extended(tags.collect::<Vec<_>>())?)
    }
}
