use kube::{CustomResource, KubeSchema, ResourceExt};
use runnel_proto::{self as proto, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Attached, DeletionPolicy, Status,
    attached::{CLUSTER_PATTERN, SECRET_PATTERN, immutable, immutable_if_set},
    status::reported,
};

pub(crate) const USER_PATTERN: &str = "^[^:]+$";

/// The user's password, and what it may do.
#[derive(Debug, Clone, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(group = "runnel.dev", version = "v1alpha1", kind = "User", namespaced, category = "runnel")]
#[kube(doc = "A login to a StorageCluster, with a Secret that an application mounts as it is.")]
#[kube(status = "UserStatus")]
#[kube(printcolumn(name = "System", type_ = "boolean", json_path = ".spec.system"))]
#[kube(printcolumn(name = "Secret", type_ = "string", json_path = ".status.secretName"))]
#[x_kube(validation = immutable_if_set("name"))]
#[serde(rename_all = "camelCase")]
pub struct UserSpec {
    /// The StorageCluster, which must be in this namespace. Immutable.
    #[schemars(pattern(CLUSTER_PATTERN))]
    #[x_kube(validation = immutable("cluster"))]
    pub cluster: String,
    /// The name that the user logs in with, if it is not metadata.name. It has no colon. Immutable.
    #[schemars(length(min = 1, max = 255), pattern(USER_PATTERN))]
    pub name: Option<String>,
    /// A Secret in this namespace that holds the password. By default one is generated.
    pub password_secret: Option<PasswordSecret>,
    /// Whether the user may read and write every stream, and see and change what SQL can.
    #[serde(default)]
    pub system: bool,
    /// Whether the nodes' metrics show it all streams and groups, as Prometheus needs. It gives no access to rows.
    #[serde(default)]
    pub metrics: bool,
    /// What the user may read and write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub grants: Vec<Grant>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PasswordSecret {
    /// The Secret's name.
    #[schemars(pattern(SECRET_PATTERN))]
    pub name: String,
    /// The key in it.
    #[serde(default = "password")]
    pub key: String,
}

fn password() -> String {
    "password".into()
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    /// SELECT reads a stream. INSERT writes it, and may create it.
    #[schemars(length(min = 1))]
    pub privileges: Vec<Privilege>,
    /// A name in any case, or "*" for all. It is not a regex.
    #[schemars(length(max = 255), pattern(r"^(\*|[^*|.\x00-\x1f]+)$"))]
    pub database: String,
    /// Likewise, and all if it is left out.
    #[schemars(length(max = 255), pattern(r"^(\*|[^*|\x00-\x1f]+)$"))]
    pub table: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Privilege {
    Select,
    Insert,
}

pub type UserStatus = Status<UserFigures>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserFigures {
    /// The Secret with the keys address, username, password and ca.crt.
    pub secret_name: String,
}

reported!(User, UserFigures);

impl User {
    pub fn login_name(&self) -> String {
        self.spec.name.clone().unwrap_or_else(|| self.name_any())
    }

    pub fn declaration_with(&self, password: Option<String>) -> Declaration {
        let grant = |grant: &Grant| proto::Grant {
            privileges: grant
                .privileges
                .iter()
                .map(|it| format!("{it:?}").to_uppercase())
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
        })
    }
}

impl Attached for User {
    /// A namespace that may attach topics could otherwise let itself in for good.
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
