//! The mutating admission webhook, which injects a sidecar into each pod that asks for one.

mod certificate;
pub(crate) mod server;
mod sidecar;
