//! The interface between an attached kind and the code that applies it.

use kube::ResourceExt;
use runnel_proto::{Owner, declare_request::Declaration, resource_status::Figures};

use crate::{
    deletion_policy::DeletionPolicy, password_secret::PasswordSecret, resource::RunnelResource,
};

/// A kind that declares something inside a StorageCluster, such as a stream or a user.
pub trait Attached: RunnelResource {
    /// Whether a resource may attach from a namespace that the cluster lists in
    /// `allowedNamespaces`.
    const MAY_BE_IN_ANOTHER_NAMESPACE: bool = true;

    /// The StorageCluster that the resource attaches to, as `name` or `namespace/name`.
    fn cluster(&self) -> &str;

    /// The spec, in the form that a node takes.
    fn declaration(&self) -> Declaration;

    /// The Secret with the password that the caller must add to the declaration.
    fn password_secret(&self) -> Option<&PasswordSecret> {
        None
    }

    /// Whether deleting the resource also deletes its data.
    fn deletion_policy(&self) -> DeletionPolicy;

    /// Converts a node's report to status fields. Returns `None` if the report is for another kind.
    fn figures(reported: Figures) -> Option<Self::Figures>;

    /// For each reader in `figures`, the rows that retention removed before it had read them.
    fn lost_rows(_figures: &Self::Figures) -> Vec<ReaderRows> {
        Vec::new()
    }

    /// For each reader in `figures`, the rows that it could not use.
    fn dropped_rows(_figures: &Self::Figures) -> Vec<ReaderRows> {
        Vec::new()
    }

    /// How the cluster identifies this resource as the owner of what it declares.
    fn owner(&self) -> Owner {
        let namespace = self.namespace().unwrap_or_else(|| "default".into());
        Owner { kind: Self::kind(&()).into(), namespace, name: self.name_any() }
    }
}

/// The rows that one reader has lost to retention, or has dropped.
#[derive(Debug, PartialEq, Eq)]
pub struct ReaderRows {
    /// The reader as an Event names it, such as `output default.latest`.
    pub reader: String,
    /// The total since the reader was created.
    pub rows: i64,
}
