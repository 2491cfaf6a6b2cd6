//! The figures that a cluster reports: lag, rows and consumers, for statuses, `SHOW` and Prometheus.
//!
//! ```text
//! regions' states ────┐                       ┌─► a resource's status
//! consumers' activity ┼─► View ──► figures ───┼─► SHOW
//! catalog ────────────┘                       └─► metrics, and the console's overview
//! ```
//!
//! All are computed from a [`View`] by the same code, so they count in the same way.
//!
//! This crate uses `consume`, `partitions`, `auth`, `write`, `cluster`, the state machines, `storage`,
//! `telemetry` and the pure crates.

mod figures;
mod metrics;
mod overview;
mod service;
#[cfg(test)]
mod tests;
mod view;

pub use overview::Overview;
pub use service::Reporter;
pub use view::View;
