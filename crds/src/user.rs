//! The User kind.

use kube::{CustomResource, KubeSchema, ResourceExt};
use runnel_model::limits;
use runnel_proto::{self as proto, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    amounts::Bytes,
    attached::Attached,
    deletion_policy::DeletionPolicy,
    password_secret::PasswordSecret,
    resource::impl_runnel_resource,
    status::Status,
    validation::{CLUSTER_PATTERN, USER_PATTERN, immutable, immutable_if_set},
};

/// The user's password, and what it may do.
#[derive(Debug, Clone, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(group = "runnel.dev", version = "v1alpha1", kind = "User", namespaced, category = "runnel")]
#[kube(
    doc = "A login to a StorageCluster. The operator puts its credentials in a Secret, which an application can mount."
)]
#[kube(status = "UserStatus")]
#[kube(printcolumn(name = "System", type_ = "boolean", json_path = ".spec.system"))]
#[kube(printcolumn(name = "Secret", type_ = "string", json_path = ".status.secretName"))]
#[x_kube(validation = immutable_if_set("name"))]
#[serde(rename_all = "camelCase")]
pub struct UserSpec {
    /// The StorageCluster to attach to, which must be in this namespace. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The name that the user logs in with, which cannot contain a colon. The default is metadata.name. Immutable.
    #[schemars(length(min = 1, max = limits::NAME_BYTES), pattern(USER_PATTERN))]
    pub name: Option<String>,
    /// A Secret in this namespace that holds the password. By default, a password is generated.
    pub password_secret: Option<PasswordSecret>,
    /// If true, the user has the SYSTEM privilege: it may read and write every stream, and run any SQL statement.
    #[serde(default)]
    pub system: bool,
    /// If true, the user sees all streams and groups in the nodes' metrics, as Prometheus needs to. This gives no access to rows.
    #[serde(default)]
    pub metrics: bool,
    /// The streams that the user may read or write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::GRANTS))]
    pub grants: Vec<Grant>,
    /// Slows the user, and nobody else, to these rates. By default there is no limit.
    pub quota: Option<Quota>,
}

/// What a user may move through each node.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Quota {
    /// The bytes that it may write in a second, like 5Mi. Rows count uncompressed.
    pub write_bytes_per_second: Option<Bytes>,
    /// The bytes that it may consume, or get from queries, in a second.
    pub read_bytes_per_second: Option<Bytes>,
}

/// Privileges on some streams.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    /// SELECT allows reading a stream. INSERT allows writing to it, and creating it by a first write.
    #[schemars(length(min = 1))]
    pub privileges: Vec<Privilege>,
    /// A database name, or "*" for all databases. Case is ignored. It is not a regex.
    #[schemars(length(max = limits::NAME_BYTES), pattern(r"^(\*|[^*|.\x00-\x1f]+)$"))]
    pub database: String,
    /// A table name, or "*" (the default) for all tables. Case is ignored. It is not a regex.
    #[schemars(length(max = limits::NAME_BYTES), pattern(r"^(\*|[^*|\x00-\x1f]+)$"))]
    pub table: Option<String>,
}

/// What a grant allows.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Privilege {
    Select,
    Insert,
}

/// The status of a User.
pub type UserStatus = Status<UserFigures>;

/// The status fields that are specific to a User.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserFigures {
    /// The Secret that holds the user's credentials, under the keys address, username, password and ca.crt.
    pub secret_name: String,
}

impl_runnel_resource!(User, UserFigures);

impl User {
    /// The name that the user logs in with.
    pub fn login_name(&self) -> String {
        self.spec.name.clone().unwrap_or_else(|| self.name_any())
    }

    /// The declaration with a password. Given `None`, an existing user keeps its password.
    pub fn declaration_with(&self, password: Option<String>) -> Declaration {
        let grant = |grant: &Grant| proto::Grant {
            privileges: grant
                .privileges
                .iter()
                .map(|privilege| format!("{privilege:?}").to_uppercase())
                .collect(),
            database: grant.database.clone(),
            table: grant.table.clone().unwrap_or_else(|| "*".into()),
        };
        Declaration::User(proto::UserDeclaration {
            name: self.login_name(),
            password,
            system: self.spec.system,
            metrics: self.spec.metrics,
            grants: self.spec.grants.iter().map(grant).collect(),
            write_bytes_per_second: self
                .spec
                .quota
                .and_then(|quota| Some(quota.write_bytes_per_second?.0)),
            read_bytes_per_second: self
                .spec
                .quota
                .and_then(|quota| Some(quota.read_bytes_per_second?.0)),
        })
    }
}

impl Attached for User {
    /// Otherwise an allowed namespace could create a login, and keep using it after the namespace
    /// has been removed from `allowedNamespaces`.
    const MAY_BE_IN_ANOTHER_NAMESPACE: bool = false;

    fn cluster(&self) -> &str {
        &self.spec.cluster
    }

    fn declaration(&self) -> Declaration {
        self.declaration_with(None)
    }

    fn password_secret(&self) -> Option<&PasswordSecret> {
        self.spec.password_secret.as_ref()
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        DeletionPolicy::Retain
    }

    fn figures(_: Figures) -> Option<UserFigures> {
        None
    }
}
