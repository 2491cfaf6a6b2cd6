//! The keys of a User's Secret, and so the files of a folder of credentials.

pub const ADDRESS: &str = "address";
pub const USERNAME: &str = "username";
pub const PASSWORD: &str = "password";
/// The authorities that a node's certificate may come from.
pub const CA: &str = "ca.crt";
