//! Issuing and reading certificates. Only `secret` does I/O.

mod authority;
mod key_pair;
mod secret;

pub(crate) use authority::Authority;
pub(crate) use key_pair::{KeyPair, certificates_in};

/// Says what is wrong, and quotes no key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0} does not hold certificates in PEM")]
    NoCertificate(&'static str),
    #[error("the key is not an unencrypted RSA, ECDSA or Ed25519 private key in PEM")]
    NoKey,
    #[error("the key is not that of the first certificate")]
    WrongKey,
    #[error("cannot issue a certificate: {0}")]
    Issuing(#[from] rcgen::Error),
    #[error("cannot serve with the certificate: {0}")]
    Serving(#[from] rustls::Error),
}
