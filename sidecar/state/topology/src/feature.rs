//! Feature versions, which let a cluster be upgraded one node at a time.
//!
//! A node cannot decode a command, a record or a field that is newer than itself. So each node
//! registers the newest feature version that it supports, and the cluster's own version is raised
//! to the least of those. Nothing that belongs to a later version may be proposed until then.
//!
//! A change that adds to what is replicated raises [`FeatureVersion::SUPPORTED`], once per release,
//! and gets a [`Feature`], which its entry point checks with `Topology::require`.
//!
//! A new field of a replicated struct must also stay out of the encoding until then. Put it last, give
//! it `#[serde(default, skip_serializing_if = …)]`, and leave it empty unless its feature is in use.
//!
//! The version never falls. Once the last node has started a release that raises it, the release
//! before can no longer run in this cluster, nor restore a backup that is taken from then on.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A set of commands and records that a node can follow. Version 1 is that of release 0.1.0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FeatureVersion(pub u32);

impl FeatureVersion {
    /// The newest version that this build can follow.
    pub const SUPPORTED: Self = Self(2);

    /// Fails unless a node that supports versions up to `supported` can follow this one.
    pub fn check_supported_by(self, supported: Self) -> runnel_storage::Result<()> {
        if supported >= self {
            return Ok(());
        }
        Err(runnel_storage::Error::Unsupported(format!(
            "the cluster uses feature version {self}, and this node supports only {supported}"
        )))
    }
}

impl fmt::Display for FeatureVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Something that may be used only once every node knows it.
#[derive(Debug, Clone, Copy)]
pub struct Feature {
    /// What users call it.
    pub(crate) name: &'static str,
    pub(crate) since: FeatureVersion,
}

impl Feature {
    /// A Stream's input settings.
    pub const STREAM_INPUT: Self = Self { name: "spec.input", since: FeatureVersion(2) };
    /// A change of a column's type.
    pub const TYPE_CHANGE: Self = Self { name: "changes of type", since: FeatureVersion(2) };
    /// More partitions for a stream that exists.
    pub const RAISING: Self = Self { name: "raising partitions", since: FeatureVersion(2) };
    /// Stored delivery counts, and the commands that move a group's rows to `_rejected`.
    pub const REJECTION: Self = Self { name: "rejecting rows", since: FeatureVersion(2) };
    pub const REBUILD_PERMITS: Self = Self { name: "rebuild permits", since: FeatureVersion(2) };
    pub const TOPIC_FILTER: Self = Self { name: "a topic's filter", since: FeatureVersion(2) };
    /// Blocks of repacked batches.
    pub const REPACKING: Self = Self { name: "repacking", since: FeatureVersion(2) };
}
