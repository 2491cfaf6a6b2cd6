//! Manifests read without an API server, for `runnel apply`.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use runnel_model::Password;
use runnel_proto::{Owner, declare_request::Declaration};
use serde_json::Value;

use crate::{
    API_VERSION, Attached, ConsumerGroup, DeletionPolicy, PasswordSecret, Pipeline, Stream, Topic,
    User, yaml,
};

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
    password_secret: Option<PasswordSecret>,
}

#[derive(Debug, PartialEq)]
pub enum Document {
    Resource(Box<Declared>),
    Secret(Box<Secret>),
    /// Something that only Kubernetes can act on, like a StorageCluster: its kind and name.
    ForKubernetes(String),
}

/// The Secrets that came with some resources, which stand in for the API server's.
#[derive(Default)]
pub struct Secrets(Vec<Secret>);

impl Secrets {
    pub fn add(&mut self, secret: Secret) {
        self.0.push(secret);
    }

    pub fn supply_password(&self, resource: &mut Declared) -> Result<(), ManifestError> {
        let Declared {
            owner,
            declaration: Declaration::User(user),
            password_secret: Some(from),
            ..
        } = resource
        else {
            return Ok(());
        };
        let PasswordSecret { name, key } = from;
        let refuse = |cause| ManifestError::Object { object: owner.to_string(), cause };
        let secret = self.0.iter().rfind(|secret| {
            secret.name_any() == *name
                && secret.metadata.namespace.as_deref().unwrap_or("default") == owner.namespace
        });
        let value = secret.and_then(|Secret { string_data, data, .. }| {
            let text = string_data.as_ref().and_then(|it| it.get(key)).map(String::as_bytes);
            text.or_else(|| Some(&data.as_ref()?.get(key)?.0))
        });
        let value = value.ok_or_else(|| {
            refuse(format!("the input has no Secret {name} with the key {key:?}; add it"))
        })?;
        let password = Password::from_bytes(value)
            .map_err(|cause| refuse(format!("Secret {name}: {cause}")))?;
        user.password = Some(password.expose().into());
        Ok(())
    }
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
        (API_VERSION, "User") => read_resource::<User>(value),
        // The parser's own message would quote the value.
        ("v1", "Secret") => serde_json::from_value(value)
            .map(Document::Secret)
            .map_err(|_| "its data must be in Base64, and its stringData quoted as text".into()),
        (API_VERSION, "StorageCluster") => Ok(Document::ForKubernetes(object.clone())),
        (_, _) if version.starts_with("runnel.") => Err(format!(
            "this version knows StorageCluster, Stream, Pipeline, Topic, ConsumerGroup and User of {API_VERSION}"
        )),
        _ => Ok(Document::ForKubernetes(object.clone())),
    };
    document.map_err(|cause| ManifestError::Object { object, cause })
}

/// Refuses unknown fields, as kubectl does.
fn read_resource<K: Attached>(mut value: Value) -> Result<Document, String> {
    // The command's address names the cluster, so `cluster` may be left out, and with it the whole spec.
    if value["spec"].is_null() || value["spec"].is_object() {
        value["spec"]["cluster"] = "".into();
    }
    value["status"] = Value::Null;
    let mut unknown = Vec::new();
    // The path has a step "?" for each optional object, which a manifest does not have.
    let mut note =
        |path: serde_ignored::Path<'_>| unknown.push(path.to_string().replace(".?.", "."));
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
        password_secret: resource.password_secret().cloned(),
    })))
}
