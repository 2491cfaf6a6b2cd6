use kube::{ResourceExt, core::Rule};
use runnel_proto::{Owner, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{PasswordSecret, Reported};

/// A kind that declares something inside a StorageCluster.
pub trait Attached: Reported {
    /// Whether the cluster's `allowedNamespaces` applies to this kind.
    const MAY_BE_IN_ANOTHER_NAMESPACE: bool = true;

    /// `name`, or `namespace/name`.
    fn cluster(&self) -> &str;

    fn declaration(&self) -> Declaration;

    /// Where the password is that the declaration lacks.
    fn password_secret(&self) -> Option<&PasswordSecret> {
        None
    }

    fn deletion_policy(&self) -> DeletionPolicy;

    /// The status figures in what a node reports, if they are of this kind.
    fn figures(reported: Figures) -> Option<Self::Figures>;

    /// What retention has taken from each reader that these figures list.
    fn losses(_figures: &Self::Figures) -> Vec<Loss> {
        Vec::new()
    }

    fn owner(&self) -> Owner {
        let namespace = self.namespace().unwrap_or_else(|| "default".into());
        Owner { kind: Self::kind(&()).into(), namespace, name: self.name_any() }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Loss {
    /// A subscription or an output, in words.
    pub reader: String,
    pub rows: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

pub(crate) const CLUSTER_PATTERN: &str = "^([a-z0-9-]+/)?[a-z0-9-]+$";
/// It becomes part of a path on the API server, where a slash would lead out of the namespace.
pub(crate) const SECRET_PATTERN: &str = "^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$";

pub(crate) fn immutable(field: &str) -> Rule {
    Rule::new("self == oldSelf")
        .message(&*format!("{field} cannot change; make a new resource instead"))
}

/// A rule on the field itself would not run when the field is added or removed.
pub(crate) fn immutable_if_set(field: &str) -> Rule {
    let (new, old) = (format!("self.{field}"), format!("oldSelf.{field}"));
    Rule::new(format!("has({new}) == has({old}) && (!has({new}) || {new} == {old})"))
        .message(&*format!("{field} cannot change; make a new resource instead"))
}
