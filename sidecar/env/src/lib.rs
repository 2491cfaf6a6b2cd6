//! The clock, randomness, threads and memory of a node, behind one handle that is passed in.
//!
//! Code that takes these from an [`Env`] can be replayed: with [`Env::seeded`], on a runtime whose
//! clock is paused, the same seed gives the same times and ids. The network is passed in likewise,
//! as `runnel_cluster::Network` and
//! `runnel_forwarder::Upstream`. Sleeps and timeouts are tokio's, as openraft's are, so pausing
//! tokio's clock controls them all.
//!
//! This crate uses no other crate of Runnel.

mod cgroup;
mod env;
mod memory;
mod platform;
mod seeded;
mod system;

pub use cgroup::cgroup_memory_limit;
pub use env::{Env, Interrupted};
pub use memory::{DEFAULT_MEMORY_LIMIT_BYTES, Memory, OutOfMemory, Purpose, Reservation};
pub use platform::Platform;
pub use tokio::time::Instant;
