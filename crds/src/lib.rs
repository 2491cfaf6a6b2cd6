//! Runnel's custom resources, in the API group `runnel.dev/v1alpha1`.
//!
//! The operator reads these types from Kubernetes, and `runnel apply` reads them from files. Both
//! turn a resource into the same declaration, which they send to a node. This crate does no I/O,
//! and may use `runnel-model` and `runnel-proto`.
//!
//! ```text
//! stream, pipeline, topic, ... ──► kinds ──┬─► manifest    YAML to declarations, for `runnel apply`
//!     one file for each kind     the list  ├─► generated   CRDs, chart helpers, docs/reference.md
//!                                          └─► the operator's controllers
//! ```
//!
//! The doc comments on the fields of specs and statuses are written for users: `kubectl explain`
//! shows them, and they become `docs/reference.md`. After editing one, run
//! `cargo run -p runnel-crds --example generate`.
//!
//! A schema rejects what it can when a resource is applied. The node validates the rest, with the
//! same code that validates SQL.
//!
//! To add a kind, follow the steps at [`visit_attached_kinds`].

#![expect(clippy::duplicated_attributes, reason = "printer columns share their types")]
#![expect(unreachable_pub, reason = "KubeSchema copies each spec into a private type")]

mod amounts;
mod attached;
mod backup;
mod connector;
mod consumer_group;
mod deletion_policy;
mod external;
mod generated;
mod kafka_brokers;
mod kinds;
mod manifest;
mod password_secret;
mod pipeline;
mod pod;
mod resource;
mod retention;
mod sink;
mod source;
mod status;
mod storage_cluster;
mod stream;
mod strict;
mod time_bound;
mod topic;
mod user;
mod validation;
mod yaml;

pub use amounts::{Bytes, Millis};
pub use attached::{Attached, ReaderRows};
pub use backup::{Backup, BackupFigures, BackupFolder, RestoreFrom};
pub use connector::{Connector, ConnectorFigures, REVISION_ANNOTATION, Workload};
pub use consumer_group::*;
pub use deletion_policy::DeletionPolicy;
pub use external::{External, ServiceType};
pub use generated::files::generated_files;
pub use kafka_brokers::{KafkaBrokers, SaslMechanism};
pub use kinds::{KindVisitor, attached_kind_names, visit_attached_kinds};
pub use manifest::{Declared, Document, ManifestError, Secrets, read_manifest};
pub use password_secret::PasswordSecret;
pub use pipeline::*;
pub use pod::PodSettings;
pub use resource::{API_VERSION, RunnelResource};
pub use retention::Retention;
pub use sink::*;
pub use source::*;
pub use status::{Status, whole_seconds};
pub use storage_cluster::*;
pub use stream::*;
pub use time_bound::TimeBound;
pub use topic::*;
pub use user::*;
