//! A message on its way from a connection to its stream.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::channel::oneshot;
use runnel_error::{Error, Reason, Result, error};
use runnel_listener::Reservation;
use runnel_model::{MqttRoute, MqttTopic, StreamName};
use runnel_text::read::Message;
use uuid::Uuid;

/// The table that `_rejected` names as the source of a message whose topic leads to no stream.
const UNROUTED: &str = "mqtt";

/// Where a topic's messages go.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Stream(StreamName, Option<MqttTopic>),
    /// To the `_rejected` beside this name.
    Nowhere(StreamName),
}

impl Target {
    /// The target of `topic`, given the route that matches it.
    pub(crate) fn of(topic: &str, route: Option<MqttRoute>) -> Result<Self> {
        let (database, table) = topic.split_once('/').unwrap_or_default();
        Ok(match (route, StreamName::new(database, table)) {
            (Some(MqttRoute { stream, topic }), _) => Self::Stream(stream, Some(topic)),
            (None, Ok(stream))
                if !table.contains('/') && !topic.contains(['+', '#']) && !stream.is_rejected() =>
            {
                Self::Stream(stream, None)
            }
            _ => Self::Nowhere(
                StreamName::new(database, UNROUTED).or_else(|_| StreamName::new("", UNROUTED))?,
            ),
        })
    }

    pub(crate) fn stream(&self) -> &StreamName {
        let (Self::Stream(stream, _) | Self::Nowhere(stream)) = self;
        stream
    }

    pub(crate) fn pattern(&self) -> Option<&MqttTopic> {
        match self {
            Self::Stream(_, pattern) => pattern.as_ref(),
            Self::Nowhere(_) => None,
        }
    }
}

pub(crate) const NO_ROUTE: &str =
    "the topic is not DATABASE/TABLE, nor the mqttTopic of a Stream that its user may write to";

/// A message is durable, as rows or in `_rejected`.
#[derive(Clone, Copy)]
pub(crate) struct Stored {
    pub(crate) had_route: bool,
}

pub(crate) struct Publication {
    pub(crate) topic: String,
    pub(crate) message: Message,
    /// For QoS 2: a writer's id that is the same if the message is sent again, even to another node.
    pub(crate) writer: Option<Uuid>,
    /// Set once a message of its connection must be sent again. The later ones must not overtake it.
    pub(crate) has_failed: Arc<AtomicBool>,
    pub(crate) outcome: oneshot::Sender<Result<Stored>>,
    pub(crate) _memory: Reservation,
}

impl Publication {
    pub(crate) fn finish(self, outcome: Result<Stored>) {
        if outcome.as_ref().is_err_and(|cause| !is_final(cause)) {
            self.has_failed.store(true, Relaxed);
        }
        // A device may leave without waiting.
        let _ = self.outcome.send(outcome);
    }
}

/// Whether sending the message again would not help.
pub(crate) fn is_final(cause: &Error) -> bool {
    matches!(cause.reason, Reason::Invalid | Reason::NameConflict | Reason::PermissionDenied)
}

pub(crate) fn abandoned() -> Error {
    error!(Unavailable, "an earlier message was not stored")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_topic_of_two_levels_names_a_stream() {
        let target = |topic| match Target::of(topic, None).unwrap() {
            Target::Stream(stream, _) => stream.to_string(),
            Target::Nowhere(beside) => beside.rejected().to_string(),
        };
        assert_eq!(target("Plant/Readings"), "plant.readings");
        for topic in ["plant/a/b", "plant/", "plant/+", "plant/_rejected"] {
            assert_eq!(target(topic), "plant._rejected");
        }
        for topic in ["plant", "", "v1.0/readings"] {
            assert_eq!(target(topic), "default._rejected");
        }
    }
}
