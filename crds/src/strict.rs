//! Deserializes as kubectl does, which rejects unknown fields.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// The error names the field at fault.
pub(crate) fn from_value<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    let mut unknown = Vec::new();
    // serde_ignored puts a "?" in the path for each `Option`, which would mean nothing to the user.
    let mut note =
        |path: serde_ignored::Path<'_>| unknown.push(path.to_string().replace(".?.", "."));
    let read = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note))
        .map_err(|error| error.to_string())?;
    match unknown.iter().find(|field| !matches!(field.as_str(), "apiVersion" | "kind")) {
        Some(field) => Err(format!("unknown field {field:?}")),
        None => Ok(read),
    }
}
