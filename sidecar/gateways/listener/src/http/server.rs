//! The HTTP server that the gRPC and HTTP ports are built on.

use std::{fmt::Display, time::Duration};

use runnel_error::{Error, error};
use tonic::transport::Server;

const KEEPALIVE: Duration = Duration::from_secs(20);

/// The HTTP/2 window of a connection. The default of 64 KiB would stall a writer after every batch.
pub const WINDOW_BYTES: u32 = 4 << 20;

/// The window of one call. A call that is waiting for its reservation can still hold this much.
const CALL_WINDOW_BYTES: u32 = WINDOW_BYTES / 4;

const FRAME_BYTES: u32 = 1 << 20;

/// A server with Runnel's HTTP/2 settings.
pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .http2_keepalive_interval(Some(KEEPALIVE))
}

/// The error for a server that could not start, or has stopped.
pub fn failed(cause: &dyn Display) -> Error {
    error!(Internal, "a listener failed: {cause}")
}
