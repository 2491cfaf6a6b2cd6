//! Which nodes are in the cluster, how they are doing, and whether this one is fit to serve.

pub(crate) mod absence;
pub(crate) mod figures;
pub(crate) mod health;
pub(crate) mod recover;
pub(crate) mod recovery_plan;
pub(crate) mod scale;
pub(crate) mod survey;
#[cfg(test)]
mod tests;
pub(crate) mod watchdog;
