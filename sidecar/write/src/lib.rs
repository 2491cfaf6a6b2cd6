//! The one write path, as a gateway sees it: a [`Destination`] that takes batches of rows.
//!
//! A storage node is one destination and a forwarder is another, so a protocol that is written
//! against this crate works on both. It also holds the limits that the two have in common.
//!
//! This crate uses `catalog`, for the caller, and the pure crates.

mod agents;
mod budget;
mod destination;
mod metrics;
mod producer_expiry;
mod writer_pool;

pub use agents::{AgentRequest, Rejected};
pub use budget::WriteBudget;
pub use destination::{
    Destination, Session, StreamDescription, Submitted, Write, columns, writer_named,
    writer_of_request,
};
pub use metrics::{process_metrics, seconds_since};
pub use producer_expiry::ProducerExpiry;
pub use writer_pool::{BatchId, WriterPool};
