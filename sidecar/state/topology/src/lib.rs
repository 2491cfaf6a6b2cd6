//! The part of the catalog that describes the cluster itself: its nodes, where each Raft group should be, and the
//! features that all its nodes support. It does no I/O.

mod feature;
mod spread;
mod topology;

pub use feature::{Feature, FeatureVersion};
pub use topology::{GroupId, Member, NodeId, PlacedReplica, StoredBackup, Topology};
