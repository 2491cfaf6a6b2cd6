//! The StorageCluster controller. Start with `reconcile`, which lists the steps.

mod backup;
mod children;
mod claims;
pub(crate) mod controller;
mod external;
mod figures;
mod membership;
mod pods;
mod reconcile;
mod rollout;
mod security;
mod stateful_set;
mod survey;
pub(crate) mod version;
mod zones;
