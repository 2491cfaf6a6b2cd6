//! Logins, TLS and object stores, for connectors and backups. No node uses this crate, so none holds an
//! outside password or waits for an outside system.

mod backups;
mod http;
mod secret;
mod store;

pub use backups::{Added, Backups};
pub use http::http_client;
pub use secret::Secret;
pub use store::open_store;
