//! Issuing and parsing certificates. Nothing here does I/O.

pub(crate) mod authority;
pub(crate) mod error;
pub(crate) mod key_pair;
