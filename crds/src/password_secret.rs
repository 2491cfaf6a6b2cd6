//! The `passwordSecret` field.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validation::SECRET_PATTERN;

/// A reference to a password in a Secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PasswordSecret {
    /// The Secret's name.
    #[schemars(pattern(SECRET_PATTERN))]
    pub name: String,
    /// The key of the password in the Secret.
    #[serde(default = "default_key")]
    pub key: String,
}

fn default_key() -> String {
    "password".into()
}
