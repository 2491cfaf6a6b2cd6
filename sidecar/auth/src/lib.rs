//! Who is calling, and what they may do.
//!
//! ```text
//! gateway ──► Authenticator (throttle, passwords) ──► Caller ──► Authorizer, wherever data is touched
//! ```
//!
//! A `Caller` holds no privilege. Its `Rights` are looked up in the catalog for each batch, page
//! and poll, which is how a change of grants reaches calls that are already open. A caller does
//! name the hash of the password that it logged in with, so a new password ends its calls.
//!
//! This crate uses `cluster`, to read users from the catalog.

mod authenticator;
mod authorizer;
mod passwords;
mod quotas;
mod security;
mod throttle;
mod tls;
mod watched;

pub use authenticator::{Authenticator, Credentials};
pub use authorizer::Authorizer;
pub use quotas::{Direction, Meter};
pub use security::{KeyPair, Security, SecurityFiles};
pub use watched::Watched;
