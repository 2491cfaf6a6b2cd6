//! A stream as a Kafka topic.

use runnel_model::StreamName;

/// The stream's name without `default.`, unless the rest would then read as another stream's.
pub fn topic_name(stream: &StreamName) -> String {
    match **stream.database() == *"default" && !stream.table().contains('.') {
        true => stream.table().to_string(),
        false => stream.to_string(),
    }
}
