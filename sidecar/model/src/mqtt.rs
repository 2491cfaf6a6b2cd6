//! Maps the topics of MQTT messages to streams.

use std::{collections::HashMap, fmt, str::FromStr, sync::Arc};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{
    invalid,
    invalid::Invalid,
    limits,
    name::{Name, StreamName},
    schema::RESERVED_NAMES,
};

/// A pattern like `plant/{site}/+/telemetry`. A level in braces matches any level, and becomes a tag.
/// A `+` matches any level too, and is not kept.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MqttTopic(Arc<str>);

enum Level<'a> {
    Fixed(&'a str),
    Any,
    Tag(&'a str),
}

impl MqttTopic {
    /// The names of its tags, in order.
    pub fn tags(&self) -> Vec<Name> {
        self.tag_levels().filter_map(|(_, name)| name.parse().ok()).collect()
    }

    /// The values of those tags in a topic that it matches.
    pub fn values_in(&self, topic: &str) -> Vec<String> {
        let levels = topic.split('/').collect_vec();
        self.tag_levels()
            .filter_map(|(index, _)| levels.get(index).map(ToString::to_string))
            .collect()
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.levels().zip_longest(topic.split('/')).all(|pair| {
            pair.both().is_some_and(|(level, given)| level.fixed().is_none_or(|text| text == given))
        })
    }

    /// Whether both match exactly the same topics.
    pub fn is_like(&self, other: &Self) -> bool {
        self.levels().map(Level::fixed).eq(other.levels().map(Level::fixed))
    }

    fn tag_levels(&self) -> impl Iterator<Item = (usize, &str)> {
        self.levels().enumerate().filter_map(|(index, level)| match level {
            Level::Tag(name) => Some((index, name)),
            _ => None,
        })
    }

    fn levels(&self) -> impl Iterator<Item = Level<'_>> {
        self.0.split('/').map(|level| {
            match level.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(name) => Level::Tag(name),
                None if level == "+" => Level::Any,
                None => Level::Fixed(level),
            }
        })
    }
}

impl<'a> Level<'a> {
    fn fixed(self) -> Option<&'a str> {
        match self {
            Self::Fixed(text) => Some(text),
            _ => None,
        }
    }
}

impl FromStr for MqttTopic {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let topic = Self(text.into());
        if text.is_empty()
            || text.len() > limits::NAME_BYTES
            || topic.levels().count() > limits::MQTT_TOPIC_LEVELS
        {
            return Err(invalid!(
                "a topic has from 1 to {} bytes, and at most {} levels",
                limits::NAME_BYTES,
                limits::MQTT_TOPIC_LEVELS
            ));
        }
        for level in topic.levels() {
            match level {
                Level::Fixed(text) | Level::Tag(text)
                    if text.contains(['{', '}', '+', '#', '\0']) =>
                {
                    return Err(invalid!(
                        "the level {text:?} must be plain text, a name like {{device}}, or +"
                    ));
                }
                Level::Tag(name) if RESERVED_NAMES.contains(&&*name.parse::<Name>()?) => {
                    return Err(invalid!("a tag cannot be named {name:?}"));
                }
                _ => {}
            }
        }
        match topic.tags().into_iter().duplicates().next() {
            Some(name) => Err(invalid!("the tag {name:?} appears twice")),
            None => Ok(topic),
        }
    }
}

impl fmt::Display for MqttTopic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A stream, and the topics that it takes.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MqttRoute {
    pub stream: StreamName,
    pub topic: MqttTopic,
}

/// Where a topic's messages go.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum MqttTarget {
    Stream(StreamName, Option<MqttTopic>),
    /// To the `_rejected` beside this stream, which need not exist.
    Nowhere(StreamName),
}

impl MqttTarget {
    /// The target of `topic`, given the route that matches it.
    pub fn of(topic: &str, route: Option<&MqttRoute>) -> Result<Self, Invalid> {
        let (database, table) = topic.split_once('/').unwrap_or_default();
        Ok(match (route.cloned(), StreamName::new(database, table)) {
            (Some(MqttRoute { stream, topic }), _) => Self::Stream(stream, Some(topic)),
            (None, Ok(stream))
                if !table.contains('/') && !topic.contains(['+', '#']) && !stream.is_rejected() =>
            {
                Self::Stream(stream, None)
            }
            _ => Self::nowhere_in(database)?,
        })
    }

    /// The `_rejected` of `database`, or the default one's if that is no valid name.
    pub fn nowhere_in(database: &str) -> Result<Self, Invalid> {
        const UNROUTED: &str = "mqtt";
        StreamName::new(database, UNROUTED)
            .or_else(|_| StreamName::new("", UNROUTED))
            .map(Self::Nowhere)
    }

    pub fn stream(&self) -> &StreamName {
        let (Self::Stream(stream, _) | Self::Nowhere(stream)) = self;
        stream
    }

    pub fn pattern(&self) -> Option<&MqttTopic> {
        match self {
            Self::Stream(_, pattern) => pattern.as_ref(),
            Self::Nowhere(_) => None,
        }
    }
}

/// Routes, as a tree of their topics' levels.
#[derive(Default)]
pub struct MqttRoutes {
    fixed: HashMap<String, Self>,
    any: Option<Box<Self>>,
    ending_here: Option<MqttRoute>,
}

impl MqttRoutes {
    /// The route of `topic`, among those that `is_allowed` accepts. If several match, the one with the
    /// earlier fixed level wins.
    pub fn find(
        &self,
        topic: &str,
        is_allowed: &impl Fn(&StreamName) -> bool,
    ) -> Option<&MqttRoute> {
        let (level, rest) =
            topic.split_once('/').map_or((topic, None), |(level, rest)| (level, Some(rest)));
        self.fixed.get(level).into_iter().chain(self.any.as_deref()).find_map(|child| match rest {
            Some(rest) => child.find(rest, is_allowed),
            None => child.ending_here.as_ref().filter(|route| is_allowed(&route.stream)),
        })
    }
}

impl FromIterator<MqttRoute> for MqttRoutes {
    fn from_iter<I: IntoIterator<Item = MqttRoute>>(routes: I) -> Self {
        let mut root = Self::default();
        for route in routes {
            let end = route.topic.levels().fold(&mut root, |node, level| match level.fixed() {
                Some(text) => node.fixed.entry(text.into()).or_default(),
                None => node.any.get_or_insert_default(),
            });
            end.ending_here = Some(route);
        }
        root
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_goes_to_the_most_exact_route_that_is_allowed() {
        let route = |(stream, topic): (&str, &str)| MqttRoute {
            stream: stream.parse().unwrap(),
            topic: topic.parse().unwrap(),
        };
        let routes: MqttRoutes =
            [("all", "plant/{Site}/+/{device}"), ("north", "plant/north/+/{device}")]
                .map(route)
                .into_iter()
                .collect();
        let find = |topic, banned: &str| {
            let route = routes.find(topic, &|stream| **stream.table() != *banned)?;
            Some(format!(
                "{} {:?} {:?}",
                route.stream.table(),
                route.topic.tags(),
                route.topic.values_in(topic)
            ))
        };
        assert_eq!(find("plant/north/x/pump", "").unwrap(), r#"north ["device"] ["pump"]"#);
        assert_eq!(
            find("plant/north/x/pump", "north").unwrap(),
            r#"all ["site", "device"] ["north", "pump"]"#
        );
        assert_eq!(find("plant/north/x", ""), None);
        assert_eq!(find("plant/north/x/pump/", ""), None);
    }

    #[test]
    fn only_a_topic_of_two_levels_names_a_stream() {
        let target = |topic| match MqttTarget::of(topic, None).unwrap() {
            MqttTarget::Stream(stream, _) => stream.to_string(),
            MqttTarget::Nowhere(beside) => beside.rejected().to_string(),
        };
        assert_eq!(target("Plant/Readings"), "plant.readings");
        for topic in ["plant/a/b", "plant/", "plant/+", "plant/_rejected"] {
            assert_eq!(target(topic), "plant._rejected");
        }
        for topic in ["plant", "", "v1.0/readings"] {
            assert_eq!(target(topic), "default._rejected");
        }
    }

    #[test]
    fn a_pattern_that_could_be_misread_is_refused() {
        for pattern in ["", "a/#", "a/x{b}", "a/{b}/{B}", "a/{}", "{time}/b", "a/b+"] {
            assert!(pattern.parse::<MqttTopic>().is_err(), "{pattern}");
        }
    }
}
