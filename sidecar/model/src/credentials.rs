//! The keys of a User's Secret. They are also the file names in a folder of credentials.

pub const ADDRESS: &str = "address";
pub const USERNAME: &str = "username";
pub const PASSWORD: &str = "password";
/// The certificate authorities that a client trusts to have signed a node's certificate.
pub const CA: &str = "ca.crt";
