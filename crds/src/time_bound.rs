//! A point in time as a spec gives it.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A time given as an integer or as text, which the node parses.
///
/// k8s-openapi's `IntOrString` does not fit, because its integer has only 32 bits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a time, a date or an integer")]
pub enum TimeBound {
    Ticks(i64),
    Text(String),
}

impl JsonSchema for TimeBound {
    fn schema_name() -> Cow<'static, str> {
        "TimeBound".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-int-or-string": true })
    }
}

impl fmt::Display for TimeBound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ticks(ticks) => ticks.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}
