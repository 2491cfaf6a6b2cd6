//! The error of this module.

/// Why a certificate cannot be issued or used. No message quotes a key.
#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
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
