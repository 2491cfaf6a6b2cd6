//! Wires the services and the gateways into a storage node or a forwarder. It has no logic of its own.
//!
//! ```text
//! Node::open ──► recover, join or found ──► Cluster ──► Services ──► register RPCs, start tasks
//! serve ──► the gateways, each with the services that it uses ──► stop
//! ```
//!
//! A new service is built in `services.rs`, and a new protocol gets its port in `serve.rs`.
//!
//! This crate may use every other one, and only the command line uses it.

mod forward;
mod node;
mod serve;
mod services;
mod settings;

pub use forward::{ForwarderListeners, serve_forwarder};
pub use node::Node;
pub use runnel_auth::{KeyPair, Security, SecurityFiles};
pub use runnel_env::{DEFAULT_MEMORY_LIMIT_BYTES, Env, cgroup_memory_limit};
pub use runnel_error::Error;
pub use runnel_forwarder::{Acknowledge, ForwardSettings, Forwarder};
pub use runnel_gateway_kafka::{Broker, ExternalBrokers};
pub use runnel_maintenance::RepackPolicy;
pub use serve::{Listeners, serve};
pub use settings::Settings;
