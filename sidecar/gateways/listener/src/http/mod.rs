//! What the protocols on top of HTTP share, gRPC included. The rest of the crate does not use it.

pub(crate) mod guard;
pub(crate) mod response;
pub(crate) mod server;
