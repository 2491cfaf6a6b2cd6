//! Turns the outcome of a reconcile into a status and Events.

mod conditions;
pub(crate) mod problem;
mod rate_limiter;
pub(crate) mod writer;
