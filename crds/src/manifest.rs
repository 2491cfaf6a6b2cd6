//! Manifests read without an API server, for `runnel apply`.

use runnel_proto::{Owner, declare_request::Declaration};
use serde_json::Value;

use crate::{API_VERSION, Attached, ConsumerGroup, DeletionPolicy, Pipeline, Stream, Topic, yaml};

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(transparent)]
    Yaml(#[from] yaml::Error),
    #[error("{object}: {cause}")]
    Object { object: String, cause: String },
}

/// What a resource asks of a node.
#[derive(Debug, PartialEq)]
pub struct Declared {
    pub owner: Owner,
    pub declaration: Declaration,
    pub deletion_policy: DeletionPolicy,
}

#[derive(Debug, PartialEq)]
pub enum Document {
    Resource(Box<Declared>),
    /// Something that only Kubernetes can act on, like a StorageCluster: its kind and name.
    ForKubernetes(String),
}

pub fn read_manifest(text: &str) -> Result<Vec<Document>, ManifestError> {
    let mut documents = Vec::new();
    for mut value in yaml::documents(text.trim_start_matches('\u{feff}'))? {
        match (value["kind"] == "List", value.get_mut("items").map(Value::take)) {
            (true, Some(Value::Array(items))) => documents.extend(items),
            _ if value.is_null() => {}
            _ => documents.push(value),
        }
    }
    documents.into_iter().map(read_document).collect()
}

fn read_document(value: Value) -> Result<Document, ManifestError> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (version, kind, name) =
        (text(&value["apiVersion"]), text(&value["kind"]), text(&value["metadata"]["name"]));
    let object = format!("{kind} {name}");
    if version.is_empty() || kind.is_empty() || name.is_empty() {
        let cause = "a document needs apiVersion, kind and metadata.name".into();
        return Err(ManifestError::Object { object: format!("{:?}", object.trim()), cause });
    }
    let document = match (version.as_str(), kind.as_str()) {
        (API_VERSION, "Stream") => read_resource::<Stream>(value),
        (API_VERSION, "Pipeline") => read_resource::<Pipeline>(value),
        (API_VERSION, "Topic") => read_resource::<Topic>(value),
        (API_VERSION, "ConsumerGroup") => read_resource::<ConsumerGroup>(value),
        (API_VERSION, "StorageCluster") => Ok(Document::ForKubernetes(object.clone())),
        (_, _) if version.starts_with("runnel.") => Err(format!(
            "this version knows StorageCluster, Stream, Pipeline, Topic and ConsumerGroup of {API_VERSION}"
        )),
        _ => Ok(Document::ForKubernetes(object.clone())),
    };
    document.map_err(|cause| ManifestError::Object { object, cause })
}

/// Refuses unknown fields, as kubectl does.
fn read_resource<K: Attached>(mut value: Value) -> Result<Document, String> {
    // There is only the one node, so `cluster` may be left out, and with it the whole spec.
    if value["spec"].is_null() || value["spec"].is_object() {
        value["spec"]["cluster"] = "".into();
    }
    value["status"] = Value::Null;
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(path.to_string());
    let resource: K =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note))
            .map_err(|error| error.to_string())?;
    if let Some(field) =
        unknown.iter().find(|field| !matches!(field.as_str(), "apiVersion" | "kind"))
    {
        return Err(format!("unknown field {field:?}"));
    }
    let (owner, declaration) = (resource.owner(), resource.declaration());
    Ok(Document::Resource(Box::new(Declared {
        owner,
        declaration,
        deletion_policy: resource.deletion_policy(),
    })))
}
