//! The reference page: every field of every kind.

use serde_json::Value;

use super::schema::{KindSchema, NOTICE, properties};
use crate::resource::API_VERSION;

/// Fields whose types come from Kubernetes, which documents their subfields.
const KUBERNETES_FIELDS: [&str; 4] = ["conditions", "imagePullSecrets", "resources", "tolerations"];

pub(super) fn page(kinds: &[KindSchema]) -> String {
    let mut page = format!(
        "<!-- {NOTICE} -->\n# Resource reference\n\nEvery field of `{API_VERSION}`, as `kubectl explain` shows it. [Resources](resources.md) says how they work together.\n"
    );
    for KindSchema { name, schema, .. } in kinds {
        let spec = &schema["properties"]["spec"];
        let status = &schema["properties"]["status"];
        page += &format!("\n## {name}\n\n{}\n", description(schema));
        page += "\n| `spec` | Type | Default | Meaning |\n|---|---|---|---|\n";
        for (path, field, is_required) in fields("", spec) {
            let default = match &field["default"] {
                Value::Null if is_required => "required".into(),
                Value::Null | Value::Object(_) => String::new(),
                default => format!("`{default}`"),
            };
            page += &format!(
                "| `{path}` | {} | {default} | {} |\n",
                type_of(field),
                description(field)
            );
        }
        page += "\n| `status` | Type | Meaning |\n|---|---|---|\n";
        for (path, field, _) in fields("", status) {
            page += &format!("| `{path}` | {} | {} |\n", type_of(field), description(field));
        }
    }
    page
}

/// Each field at any depth, with its path and whether it is required.
fn fields<'a>(parent: &str, schema: &'a Value) -> Vec<(String, &'a Value, bool)> {
    let mut found = Vec::new();
    for (name, field) in properties(schema) {
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|required| required == name));
        found.push((format!("{parent}{name}"), field, is_required));
        if !KUBERNETES_FIELDS.contains(&name.as_str()) {
            found.extend(fields(&format!("{parent}{name}."), field));
            found.extend(fields(&format!("{parent}{name}[]."), &field["items"]));
        }
    }
    found
}

fn type_of(field: &Value) -> String {
    if let Some(choices) = field["enum"].as_array() {
        return choices
            .iter()
            .filter_map(Value::as_str)
            .map(|choice| format!("`{choice}`"))
            .collect::<Vec<_>>()
            .join(", ");
    }
    match (field["type"].as_str(), field["minimum"].as_f64().zip(field["maximum"].as_f64())) {
        (Some("array"), _) => format!("list of {}", type_of(&field["items"])),
        (Some("object"), _) if field["additionalProperties"].is_object() => "map".into(),
        (Some("string"), _) if field["format"] == "date-time" => "time".into(),
        (Some(name), Some((least, most))) => format!("{name}, {least} to {most}"),
        (Some(name), None) => name.into(),
        (None, _) => "integer or string".into(),
    }
}

/// The description, escaped for a cell of a Markdown table.
fn description(field: &Value) -> String {
    let text = field["description"].as_str().unwrap_or_default();
    text.replace('\n', " ").replace('|', "\\|").replace('<', "&lt;").replace('*', "\\*")
}
