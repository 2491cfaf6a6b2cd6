//! Converts a stream's input settings between their text on the wire and their validated form.

use std::str::FromStr;

use runnel_model::{self as model, Invalid, invalid};

use crate::v1::{InputSettings, MqttRoute};

impl From<model::InputSettings> for InputSettings {
    fn from(settings: model::InputSettings) -> Self {
        Self {
            time_column: text(settings.time_column),
            time_format: text(settings.time_format),
            time_zone: text(settings.time_zone),
            null_words: settings.null_words,
            decimal: text(settings.decimal),
            records: text(settings.records),
            drop: settings.drop.iter().map(ToString::to_string).collect(),
            bad_rows: text(settings.bad_rows),
            mqtt_topic: text(settings.mqtt_topic),
        }
    }
}

/// An error names the field as it is written in a Stream's `spec`.
impl TryFrom<InputSettings> for model::InputSettings {
    type Error = Invalid;

    fn try_from(input: InputSettings) -> Result<Self, Invalid> {
        let drop = input.drop.iter().map(|name| parse("drop", name));
        let settings = Self {
            time_column: parse_if_set("timeColumn", &input.time_column)?,
            time_format: parse_if_set("timeFormat", &input.time_format)?,
            time_zone: parse_if_set("timeZone", &input.time_zone)?,
            null_words: input.null_words,
            decimal: parse_if_set("decimal", &input.decimal)?,
            records: parse_if_set("records", &input.records)?,
            drop: drop.collect::<Result<_, _>>()?,
            bad_rows: parse_if_set("badRows", &input.bad_rows)?,
            mqtt_topic: parse_if_set("mqttTopic", &input.mqtt_topic)?,
        };
        settings.check().map_err(|cause| invalid!("input: {cause}"))?;
        Ok(settings)
    }
}

impl From<model::MqttRoute> for MqttRoute {
    fn from(route: model::MqttRoute) -> Self {
        Self { stream: route.stream.to_string(), topic: route.topic.to_string() }
    }
}

impl TryFrom<MqttRoute> for model::MqttRoute {
    type Error = Invalid;

    fn try_from(route: MqttRoute) -> Result<Self, Invalid> {
        Ok(Self { stream: route.stream.parse()?, topic: route.topic.parse()? })
    }
}

fn text(setting: Option<impl ToString>) -> String {
    setting.as_ref().map(ToString::to_string).unwrap_or_default()
}

fn parse_if_set<T: FromStr<Err = Invalid>>(field: &str, text: &str) -> Result<Option<T>, Invalid> {
    (!text.is_empty()).then(|| parse(field, text)).transpose()
}

fn parse<T: FromStr<Err = Invalid>>(field: &str, text: &str) -> Result<T, Invalid> {
    text.parse().map_err(|cause| invalid!("input.{field}: {cause}"))
}
