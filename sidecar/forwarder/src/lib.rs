//! The forwarder: a durable queue beside an application, which takes its writes even while the
//! cluster is unreachable.
//!
//! ```text
//! write ──► destination ──► buffer: waiting ──► sender ──► cluster
//!                │                   ▲             │ refused
//!             schemas         resend └─ set aside ◄┘
//! ```
//!
//! Both hops are exactly once in the same way: a batch has a writer and a sequence, and is sent
//! until it is acknowledged. A batch's position in the queue is its sequence. Its writer is that of
//! the start in which it was queued, so copies of a folder cannot make each other's batches look
//! like repeats.
//!
//! If the folder may vanish, `direct` bypasses the buffer, and only the cluster acknowledges.
//!
//! The buffer is the node's store without Raft. A batch is one synced commit of its rows, its entry
//! in the queue and its writer's sequence, by which an application's retry is recognised.
//!
//! This crate uses `write`, `auth`, `storage`, `migration` and the client, and `cluster` for the
//! folder's identity. It uses no service.

mod buffer;
mod cleanup;
mod destination;
mod direct;
mod forwarder;
mod metrics;
mod mqtt_routes;
mod producers;
mod records;
mod run;
mod schemas;
mod sender;
mod set_aside;
#[cfg(test)]
mod tests;
mod upstream;

pub use forwarder::{Acknowledge, ForwardSettings, Forwarder};
pub use upstream::{Acknowledgements, Upstream};
