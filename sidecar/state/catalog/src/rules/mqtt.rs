//! The rules for the MQTT topics that streams take.

use runnel_error::{Result, error};
use runnel_model::{
    Category, Column, ColumnType, MqttRoute, MqttTarget, MqttTopic, Privilege, Schema, StreamName,
};

use crate::{catalog::Catalog, rights::Rights};

impl Catalog {
    /// The route of each stream that has an `mqttTopic`.
    pub fn mqtt_routes(&self) -> impl Iterator<Item = MqttRoute> {
        self.streams.iter().filter_map(|stream| {
            Some(MqttRoute { topic: stream.input.mqtt_topic.clone()?, stream: stream.name.clone() })
        })
    }

    /// The target of a user's message. Streams that the user may not write to are left out, so that one
    /// team's pattern cannot get in the way of another's devices.
    pub fn mqtt_target(&self, topic: &str, rights: &Rights) -> Result<MqttTarget> {
        let routes = self.derived.mqtt_routes.get_or_init(|| self.mqtt_routes().collect());
        let route = routes.find(topic, &|stream| rights.has(Privilege::Insert, stream));
        let mut target = MqttTarget::of(topic, route)?;
        let named = target.stream();
        if rights.has(Privilege::Insert, named) && self.check_writable(named).is_err() {
            target = MqttTarget::nowhere_in(named.database())?;
        }
        let target = match target {
            MqttTarget::Nowhere(named) => MqttTarget::Nowhere(self.home_of_strays(named, rights)?),
            target => target,
        };
        rights.require(Privilege::Insert, target.stream())?;
        self.check_writable(target.stream()).map(|()| target)
    }

    /// A stream beside which the user can set aside a message without a route. A device would otherwise send that
    /// message for ever. `named` is in the database that the topic names, which a stray topic must not create.
    fn home_of_strays(&self, named: StreamName, rights: &Rights) -> Result<StreamName> {
        let by_default = StreamName::new("", named.table())?;
        let grants = match rights {
            Rights::Of(user) => &user.grants[..],
            Rights::Root => &[],
        };
        let granted = grants.iter().map(|grant| grant.narrowed_to(&by_default));
        let existing = Some(named.clone()).filter(|named| self.rejected_beside(named).is_some());
        let mut candidates = existing.into_iter().chain([by_default.clone()]).chain(granted);
        let is_open = |name: &StreamName| {
            rights.has(Privilege::Insert, name)
                && !name.is_rejected()
                && self.check_writable(name).is_ok()
        };
        Ok(candidates.find(is_open).unwrap_or(named))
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
