//! The metrics that Prometheus scrapes. `docs/monitoring.md` lists each of them.
//!
//! Every node describes itself. Only the catalog's leader describes the cluster, so that a sum over
//! all nodes counts each stream and subscription once.

mod connectors;
mod lag;
mod page;
mod readers;
mod table;
