//! Parses and checks a certificate chain with its private key.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::{
    ServerConfig,
    crypto::ring::{self, sign::any_supported_type},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_parser::{extensions::GeneralName, parse_x509_certificate, time::ASN1Time};

use crate::error::CertificateError;

/// A new certificate is valid from this long ago, to allow for clocks that are behind the
/// operator's.
pub(super) const BACKDATING: SignedDuration = SignedDuration::from_mins(5);

/// A certificate chain and its private key, in PEM. It has passed the checks that a node makes when
/// it loads them.
#[derive(Clone)]
pub struct KeyPair {
    pub chain: Vec<String>,
    pub key: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub(super) subject: Vec<u8>,
    pub(super) issuer: Vec<u8>,
    pub(super) dns_names: Vec<String>,
}

impl KeyPair {
    pub fn parse(chain: &[u8], key: &[u8]) -> Result<Self, CertificateError> {
        let unreadable = || CertificateError::NoCertificate("the chain");
        let chain = certificates_in(chain).ok_or_else(unreadable)?;
        let first =
            CertificateDer::from_pem_slice(chain[0].as_bytes()).map_err(|_| unreadable())?;
        let (_, parsed) = parse_x509_certificate(&first).map_err(|_| unreadable())?;

        let key = str::from_utf8(key)
            .map_err(|_| CertificateError::NoKey)?
            .trim_start_matches('\u{feff}');
        let der =
            PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| CertificateError::NoKey)?;
        let signer = any_supported_type(&der).map_err(|_| CertificateError::NoKey)?;
        CertifiedKey::new(vec![first.clone()], signer).keys_match().map_err(
            |cause| match cause {
                rustls::Error::InconsistentKeys(_) => CertificateError::WrongKey,
                _ => unreadable(),
            },
        )?;

        // A certificate that never expires has the date 9999-12-31, which is just past
        // `Timestamp::MAX`.
        let time =
            |time: ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
        let names = parsed.subject_alternative_name().ok().flatten();
        let dns_name = |name: &GeneralName<'_>| match name {
            GeneralName::DNSName(name) => Some(name.to_string()),
            _ => None,
        };
        Ok(Self {
            not_before: time(parsed.validity().not_before),
            not_after: time(parsed.validity().not_after),
            subject: parsed.subject().as_raw().into(),
            issuer: parsed.issuer().as_raw().into(),
            dns_names: names
                .iter()
                .flat_map(|extension| &extension.value.general_names)
                .filter_map(dns_name)
                .collect(),
            key: key.into(),
            chain,
        })
    }

    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is what tonic and kube use"
    )]
    pub fn server_config(&self) -> Result<ServerConfig, CertificateError> {
        let chain = self.chain.iter().map(|pem| CertificateDer::from_pem_slice(pem.as_bytes()));
        let chain = chain
            .collect::<Result<_, _>>()
            .map_err(|_| CertificateError::NoCertificate("the chain"))?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .map_err(|_| CertificateError::NoKey)?;
        let config = ServerConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()?;
        Ok(config.with_no_client_auth().with_single_cert(chain, key)?)
    }

    /// The lifetime that the operator issued the certificate with, which excludes the backdating.
    pub fn lifetime(&self) -> Duration {
        (self.not_after.duration_since(self.not_before) - BACKDATING).unsigned_abs()
    }

    /// The time at which a third of the certificate's lifetime is left.
    pub fn renewal_time(&self) -> Timestamp {
        let lifetime = self.not_after.duration_since(self.not_before) - BACKDATING;
        self.not_after - lifetime / 3
    }
}

/// Extracts the certificates from PEM text, or returns `None` if it has none. Other blocks are
/// dropped, so that a private key in the same file is never passed on.
pub fn certificates_in(saved: &[u8]) -> Option<Vec<String>> {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    let blocks =
        pem::parse_many(saved).ok()?.into_iter().filter(|block| block.tag() == "CERTIFICATE");
    let encode =
        |block: Pem| pem::encode_config(&Pem::new("CERTIFICATE", block.into_contents()), config);
    Some(blocks.map(encode).collect::<Vec<_>>()).filter(|found| !found.is_empty())
}
