//! The custom resources of `runnel.dev/v1alpha1`.
//!
//! The doc comments on specs and statuses are what `kubectl explain` shows. Schemas refuse what
//! they can at apply; the rest is validated by the node, in the same way as for SQL.

#![expect(clippy::duplicated_attributes, reason = "printer columns share their types")]
#![expect(unreachable_pub, reason = "KubeSchema copies each spec into a private type")]

mod attached;
mod consumer_group;
mod generated;
mod manifest;
mod pipeline;
mod retention;
mod status;
mod storage_cluster;
mod stream;
mod topic;
mod user;
mod yaml;

pub use attached::{Attached, DeletionPolicy, Loss};
pub use consumer_group::*;
pub use generated::generated_files;
pub use manifest::{Declared, Document, ManifestError, Secrets, read_manifest};
pub use pipeline::*;
pub use retention::Retention;
pub use status::{Reported, Status};
pub use storage_cluster::*;
pub use stream::*;
pub use topic::*;
pub use user::*;

pub const API_VERSION: &str = "runnel.dev/v1alpha1";
