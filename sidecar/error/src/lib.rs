//! The one error type that crosses a node's layers, the network and the gateways.
//!
//! It converts from the errors of the crates below it: `model`, `storage`, `consensus` and `client`.
//! Each gateway maps its [`Reason`] to the codes of one protocol, and nothing matches on its message.

#[macro_use]
mod macros;

mod error;
mod task;

pub use error::{Error, Result};
pub use runnel_proto::Reason;
pub use task::{blocking, holding, log_failure, spawned};
