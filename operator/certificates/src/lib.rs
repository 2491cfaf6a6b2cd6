//! Issuing and parsing certificates. Nothing here does I/O.

pub mod authority;
pub mod error;
pub mod key_pair;
