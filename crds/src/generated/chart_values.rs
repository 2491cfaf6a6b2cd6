//! The values schema of `charts/runnel`. Without it, Helm would silently ignore a misspelt field.

use serde_json::{Map, Value, json};

use super::schema::{KindSchema, NOTICE, properties};

/// The keywords that mean the same in JSON Schema as in a CRD.
const KEYWORDS: [&str; 9] = [
    "type",
    "enum",
    "pattern",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
];

pub(super) fn schema(kinds: &[KindSchema]) -> Value {
    let text = json!({ "type": "string" });
    let flag = json!({ "type": "boolean" });
    let seconds = json!({ "type": "integer", "minimum": 1 });
    let labels = json!({ "type": "object", "additionalProperties": text });
    let peers = json!({ "type": "array", "items": { "type": "object" } });
    let mut values = json!({
        "global": { "type": "object" },
        "clusterName": text,
        "existingCluster": text,
        "monitoring": closed(json!({
            "labels": labels,
            "serviceMonitor": closed(json!({ "enabled": flag, "interval": text })),
            "alerts": closed(json!({ "enabled": flag, "lagSeconds": seconds, "backupAgeSeconds": seconds })),
            "dashboard": closed(json!({ "enabled": flag, "labels": labels })),
        })),
        "networkPolicy": closed(json!({ "enabled": flag, "from": peers })),
        "test": closed(json!({ "image": text })),
    });
    for kind in kinds {
        let spec = translate(&kind.schema["properties"]["spec"]);
        values[kind.values_key()] = match kind.is_attached() {
            true => json!({ "type": "object", "additionalProperties": spec }),
            false => spec,
        };
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": NOTICE,
        "type": "object",
        "additionalProperties": false,
        "properties": values,
    })
}

/// The schema of an object that has no other fields than `properties`.
fn closed(properties: Value) -> Value {
    json!({ "type": "object", "additionalProperties": false, "properties": properties })
}

/// Converts a CRD's schema to JSON Schema. It leaves out the `cluster` field, which the chart fills
/// in.
fn translate(schema: &Value) -> Value {
    let mut out: Value =
        KEYWORDS.into_iter().filter_map(|key| Some((key, schema.get(key)?.clone()))).collect();
    if schema["x-kubernetes-int-or-string"] == true {
        out["type"] = json!(["integer", "string"]);
    }
    for key in ["items", "additionalProperties"].into_iter().filter(|key| schema[key].is_object()) {
        out[key] = translate(&schema[key]);
    }
    if schema["properties"].is_object() {
        let fields = properties(schema).filter(|(name, _)| *name != "cluster");
        out["properties"] = fields
            .map(|(name, field)| (name.clone(), translate(field)))
            .collect::<Map<_, _>>()
            .into();
        out["additionalProperties"] = false.into();
    }
    if let Some(required) = schema["required"].as_array() {
        out["required"] = required.iter().filter(|name| *name != "cluster").cloned().collect();
    }
    out
}
