//! The catalog: the state machine that records what exists in a cluster. That is its nodes,
//! streams, pipeline definitions, topics, consumer groups, subscriptions and users.
//!
//! ```text
//! Catalog ──► Draft ──► rules/* edit it ──► Transaction ──► Raft ──► Catalog::apply
//! ```
//!
//! The rules run before the commit, on a [`Draft`]. The state machine only stores the records that
//! result, and only if no other transaction came first. Replicas therefore agree even when they run
//! versions whose rules differ, and a topic from YAML passes the same rules as one from SQL.
//!
//! What follows from the records is computed on demand and cached: the [`Task`]s of the pipelines,
//! and the [`Assignment`]s that say which reader reads which partition.
//!
//! To add a kind of record, define it in `records.rs`, give it an entry in `kinds.rs`, and guard
//! its first use as `feature.rs` describes.
//!
//! This crate uses `consensus`, `storage`, `error`, `proto` and the pure crates. It reads no clock
//! and uses no network.

mod assignment;
mod catalog;
mod dependencies;
mod derived;
mod draft;
mod filters;
mod index;
mod kinds;
mod lineage;
mod password;
mod planning;
mod raise;
mod readers;
mod reading;
mod records;
mod rights;
mod rules;
mod task;
#[cfg(test)]
mod tests;
mod type_check;
mod visibility;

pub use assignment::{Assignment, Cursor, Extent};
pub use catalog::Catalog;
pub use draft::Draft;

pub use password::{Fingerprint, PasswordHash};
pub use reading::Reading;
pub use records::{
    ClusterInfo, Definition, Delivery, Epoch, KafkaSubscription, Origin, Owner, Quota, Raise,
    Registration, Stream, Subscription, Topic, TypeCheck,
};
pub use rights::{Caller, Rights};
pub use rules::{
    kafka::KafkaTopic, kafka_admin::TopicConfig, rebuild::DroppedOutput, streams::StreamSettings,
};
pub use runnel_topology::{
    Feature, FeatureVersion, GroupId, Member, NodeId, PlacedReplica, StoredBackup, Topology,
};
pub use task::Task;
pub use type_check::Rounding;
