//! The controllers of the attached kinds, which declare something inside a StorageCluster.
//!
//! One generic controller serves them all. User adds a step for its Secret, and a connector one for its pods.

mod admission;
pub(crate) mod all_kinds;
mod connector;
mod controller;
mod declare;
mod finalizer;
mod orphans;
mod release;
mod user;
