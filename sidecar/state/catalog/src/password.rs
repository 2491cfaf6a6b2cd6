//! A user's password, as the catalog stores it. `runnel-auth` makes and checks the hashes.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// An Argon2id hash in the PHC string format, which includes its salt and its costs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PasswordHash(Box<str>);

/// A short digest of a [`PasswordHash`]. It changes whenever the user's password does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(u64);

impl PasswordHash {
    /// Wraps a hash, without checking it.
    pub fn from_phc(text: String) -> Self {
        Self(text.into())
    }

    /// The hash as text.
    pub fn as_phc(&self) -> &str {
        &self.0
    }

    /// The digest that a caller carries in place of the hash.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(xxh3_64(self.0.as_bytes()))
    }
}

/// Shows nothing, so that a hash cannot reach a log.
impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}
