//! What every gateway's port has in common: TLS, logins, and limits on connections and memory.
//!
//! ```text
//! accept (TLS) ──► ConnectionState ──► log in ──► MemoryPools: wait, and then read the request
//! ```
//!
//! A gateway finds out who is calling before it reads a large request. A request also waits for its
//! memory before it is read. All ports draw on the same budget, so a busy node fills its callers'
//! flow-control windows and not its own heap.
//!
//! # Adding a protocol
//!
//! A protocol is a new crate in `gateways/`, and its port in `node/src/serve.rs`. To get the same
//! TLS, logins and limits as the others, it must:
//!
//! 1. Take its connections from [`accept`], with the process's one [`ResourceLimits`].
//! 2. Refuse a connection that [lacks TLS](ConnectionState::lacks_tls), in its own protocol's
//!    terms.
//! 3. Get a `Caller` from `Authenticator::log_in`, and pass it to [`ConnectionState::admit`], even
//!    on a node without passwords. Until then the connection may be evicted, and the gateway should
//!    read no request over [`UNMETERED_BYTES`].
//! 4. Read each request with [`ConnectionState::receive`], and decompress or parse it within
//!    [`MemoryPools::unpack`]. Hold each [`Reservation`] until the rows are durable.
//! 5. Reserve a large response with [`MemoryPools::reserve`], and drop a client that takes more
//!    than [`STALL_TIMEOUT`] to read [`STALL_BYTES`].
//! 6. Pass the `Caller` to every service, which checks its rights. Rows go to a
//!    `runnel_write::Destination`.
//!
//! A protocol on top of HTTP serves its routes with [`server`], and calls [`Guard::admit`] for each
//! request in place of steps 2 and 3. It passes each response through
//! [`ConnectionState::metered`]. `gateways/kafka/src/session.rs` is an example of the other
//! kind.
//!
//! This crate uses `auth`. It knows no service, and no protocol but the HTTP in its `http` module.

mod connection;
mod http;
mod limits;
mod memory;
mod receive;
mod spool;
mod state;

pub use connection::{Connection, Port, accept, serve_each};
pub use http::{
    guard::{Audience, Guard},
    response::ResponseMemory,
    server::{WINDOW_BYTES, failed, server},
};
pub use limits::ResourceLimits;
pub use memory::{LARGE_BYTES, MemoryPools, UNMETERED_BYTES, gunzip, keep_until, too_large};
pub use receive::{STALL_BYTES, STALL_TIMEOUT, broken, stalled};
pub use runnel_env::{Purpose, Reservation};
pub use state::ConnectionState;
