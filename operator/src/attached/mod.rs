//! The controllers of the attached kinds, which declare something inside a StorageCluster.
//!
//! One generic controller serves them all. User adds a step for its Secret.

mod admission;
pub(crate) mod all_kinds;
mod controller;
mod declare;
mod finalizer;
mod orphans;
mod release;
mod user;
