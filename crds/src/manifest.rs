//! Reads manifests without an API server, for `runnel apply`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, ResourceExt};
use runnel_model::Password;
use runnel_proto::{Owner, declare_request::Declaration};
use serde_json::Value;

use crate::{
    attached::Attached,
    connector::Connector,
    deletion_policy::DeletionPolicy,
    kinds::{KindVisitor, attached_kind_names, visit_attached_kinds},
    password_secret::PasswordSecret,
    resource::API_VERSION,
    sink::Sink,
    source::Source,
    storage_cluster::StorageCluster,
    strict, yaml,
};

/// Why a manifest cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(transparent)]
    Yaml(#[from] yaml::Error),
    #[error("{object}: {cause}")]
    Object { object: String, cause: String },
}

/// An attached resource, in the form that a node takes.
#[derive(Debug, PartialEq)]
pub struct Declared {
    pub owner: Owner,
    pub declaration: Declaration,
    pub deletion_policy: DeletionPolicy,
    password_secret: Option<PasswordSecret>,
}

/// One YAML document of a manifest.
#[derive(Debug, PartialEq)]
pub enum Document {
    /// A resource of an attached kind.
    Resource(Box<Declared>),
    Sink(Box<Sink>),
    Source(Box<Source>),
    /// A Secret, which may hold the password of a User, or a connector's login.
    Secret(Box<Secret>),
    /// The kind and name of an object that only Kubernetes can act on, such as a StorageCluster.
    ForKubernetes(String),
}

/// The Secrets found in the manifests. Without an API server, passwords are looked up here.
#[derive(Default)]
pub struct Secrets(Vec<Secret>);

impl Secrets {
    /// Adds a Secret, which takes precedence over an earlier one of the same name.
    pub fn add(&mut self, secret: Secret) {
        self.0.push(secret);
    }

    /// The values of a Secret by their keys, if there is such a Secret.
    pub fn values(&self, namespace: &str, name: &str) -> Option<BTreeMap<&str, &[u8]>> {
        let Secret { data, string_data, .. } = self.0.iter().rfind(|secret| {
            secret.name_any() == name
                && secret.metadata.namespace.as_deref().unwrap_or("default") == namespace
        })?;
        let encoded = data.iter().flatten().map(|(key, value)| (&**key, &*value.0));
        let plain = string_data.iter().flatten().map(|(key, value)| (&**key, value.as_bytes()));
        Some(encoded.chain(plain).collect())
    }

    /// Copies a User's password from its `passwordSecret` into its declaration. Does nothing for
    /// other resources.
    ///
    /// Fails if the Secret or its key is missing, or if the value is not a valid password.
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
        let value =
            self.values(&owner.namespace, name).and_then(|mut values| values.remove(&**key));
        let value = value.ok_or_else(|| {
            refuse(format!("the input has no Secret {name} with the key {key:?}; add it"))
        })?;
        let password = Password::from_bytes(value)
            .map_err(|cause| refuse(format!("Secret {name}: {cause}")))?;
        user.password = Some(password.expose().into());
        Ok(())
    }
}

/// Parses YAML or JSON with any number of documents. The items of a `List` count as documents.
///
/// Fails on the first document that is malformed or has an unknown field.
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
    let version = text(&value["apiVersion"]);
    let kind = text(&value["kind"]);
    let name = text(&value["metadata"]["name"]);
    let object = format!("{kind} {name}");
    if version.is_empty() || kind.is_empty() || name.is_empty() {
        let cause = "a document needs apiVersion, kind and metadata.name".into();
        return Err(ManifestError::Object { object: format!("{:?}", object.trim()), cause });
    }
    let document = match (version.as_str(), kind.as_str()) {
        (API_VERSION, "Sink") => read_connector(value).map(Document::Sink),
        (API_VERSION, "Source") => read_connector(value).map(Document::Source),
        (API_VERSION, kind) if let Some(read) = reader_for(kind) => read(value),
        (API_VERSION, kind) if kind == StorageCluster::kind(&()) => {
            Ok(Document::ForKubernetes(object.clone()))
        }
        // The parser's own message is dropped because it could quote a password.
        ("v1", "Secret") => serde_json::from_value(value)
            .map(Document::Secret)
            .map_err(|_| "its data must be in Base64, and its stringData quoted as text".into()),
        _ if version.starts_with("runnel.") => {
            Err(format!("this version knows {} of {API_VERSION}", all_kinds_in_words()))
        }
        _ => Ok(Document::ForKubernetes(object.clone())),
    };
    document.map_err(|cause| ManifestError::Object { object, cause })
}

type Reader = fn(Value) -> Result<Document, String>;

/// Returns the function that reads the attached kind named `kind`, if there is such a kind.
fn reader_for(kind: &str) -> Option<Reader> {
    struct Search<'a> {
        kind: &'a str,
        reader: Option<Reader>,
    }

    impl KindVisitor for Search<'_> {
        fn visit<K: Attached>(&mut self) {
            if K::kind(&()) == self.kind {
                self.reader = Some(read_resource::<K>);
            }
        }
    }

    let mut search = Search { kind, reader: None };
    visit_attached_kinds(&mut search);
    search.reader
}

/// Returns a list such as "StorageCluster, Stream and User".
fn all_kinds_in_words() -> String {
    let mut names = attached_kind_names();
    let last = names.pop().unwrap_or_default();
    format!("{}, {} and {last}", StorageCluster::kind(&()), names.join(", "))
}

fn read_typed<K: Attached>(mut value: Value) -> Result<K, String> {
    // Without Kubernetes the cluster is picked by its address, so `spec.cluster` is optional, and so is
    // `spec`.
    if value["spec"].is_null() || value["spec"].is_object() {
        value["spec"]["cluster"] = "".into();
    }
    value["status"] = Value::Null;
    strict::from_value(value)
}

fn read_connector<K: Connector>(value: Value) -> Result<Box<K>, String> {
    let connector: K = read_typed(value)?;
    connector.check().map(|()| connector.into())
}

fn read_resource<K: Attached>(value: Value) -> Result<Document, String> {
    let resource: K = read_typed(value)?;
    Ok(Document::Resource(Box::new(Declared {
        owner: resource.owner(),
        declaration: resource.declaration(),
        deletion_policy: resource.deletion_policy(),
        password_secret: resource.password_secret().cloned(),
    })))
}
