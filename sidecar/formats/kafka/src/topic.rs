//! The name under which Kafka clients see a stream.

use runnel_model::StreamName;

/// The stream's name without the prefix `default.`. The prefix stays if the table's name has a dot,
/// since the rest would then parse as another stream.
pub fn topic_name(stream: &StreamName) -> String {
    match **stream.database() == *"default" && !stream.table().contains('.') {
        true => stream.table().to_string(),
        false => stream.to_string(),
    }
}
