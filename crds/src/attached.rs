use kube::{ResourceExt, core::Rule};
use runnel_proto::{Owner, declare_request::Declaration, resource_status::Figures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Reported;

/// A kind that declares something inside a StorageCluster.
pub trait Attached: Reported {
    /// `name`, or `namespace/name`.
    fn cluster(&self) -> &str;

    fn declaration(&self) -> Declaration;

    fn deletion_policy(&self) -> DeletionPolicy;

    /// The status figures in what a node reports, if they are of this kind.
    fn figures(reported: Figures) -> Option<Self::Figures>;

    fn owner(&self) -> Owner {
        let namespace = self.namespace().unwrap_or_else(|| "default".into());
        Owner { kind: Self::kind(&()).into(), namespace, name: self.name_any() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

pub(crate) const CLUSTER_PATTERN: &str = "^([a-z0-9-]+/)?[a-z0-9-]+$";

pub(crate) fn immutable(field: &str) -> Rule {
    Rule::new("self == oldSelf")
        .message(&*format!("{field} cannot change; make a new resource instead"))
}

/// A rule on the field itself would not run when the field is added or removed.
pub(crate) fn immutable_name() -> Rule {
    Rule::new(
        "has(self.name) == has(oldSelf.name) && (!has(self.name) || self.name == oldSelf.name)",
    )
    .message("name cannot change; make a new resource instead")
}
