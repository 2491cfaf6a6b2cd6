//! Reads and writes YAML.

use serde::Serialize;
use serde_json::Value;
pub(crate) use serde_saphyr::Error;

/// Parses each document of `text`, and expands `<<` merge keys as kubectl does.
///
/// The parser's limits on nesting and on what aliases expand to stay in force. Those on plain size
/// are lifted, since such input takes time only in proportion to its length.
pub(crate) fn documents(text: &str) -> Result<Vec<Value>, Error> {
    let most = text.len().saturating_mul(4).max(1 << 20);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_documents: most,
            max_events: most,
            max_nodes: most,
            max_merge_keys: most,
            enforce_alias_anchor_ratio: false,
        },
        strict_booleans: true,
        // The lines around a fault could hold a password.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

/// Formats `value` as one document, with its leading `---`.
pub(crate) fn document(value: &impl Serialize) -> Result<String, serde_saphyr::SerializeError> {
    Ok(format!("---\n{}", serde_saphyr::to_string(value)?))
}
