//! The MQTT gateway: takes what devices publish, in versions 3.1.1 and 5. It is no broker.
//!
//! ```text
//! server ──► connection ──► batcher: a queue for each stream ──► store ──► Destination
//!              │    ▲                                              │
//!         sessions  └────────── acknowledged once durable ─────────┘
//! ```
//!
//! A device sends one small message at a time, so those of many devices are written together: all that
//! arrive during one write make the next.
//!
//! This crate uses `listener`, `write` and `text`, and `rmqtt-codec` for the packets. It serves a node and a
//! forwarder alike.

mod batcher;
mod connection;
mod publication;
mod server;
mod sessions;
mod store;
mod wire;

pub use server::serve;
