//! Reads and writes YAML. Only this file uses serde_yaml, which is unmaintained and may have to be
//! replaced.

use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(crate) use serde_yaml::Error;

/// Parses each document of `text`, and expands `<<` merge keys as kubectl does.
pub(crate) fn documents(text: &str) -> Result<Vec<Value>, Error> {
    let read = |document| {
        let mut value = serde_yaml::Value::deserialize(document)?;
        value.apply_merge()?;
        serde_yaml::from_value(value)
    };
    serde_yaml::Deserializer::from_str(text).map(read).collect()
}

/// Formats `value` as one document, with its leading `---`.
pub(crate) fn document(value: &impl Serialize) -> Result<String, Error> {
    Ok(format!("---\n{}", serde_yaml::to_string(value)?))
}
