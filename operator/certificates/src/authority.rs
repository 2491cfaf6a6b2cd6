//! The certificate authority of a cluster, or of the webhook.
//!
//! When an authority is replaced, the old one cross-signs the new one, and the cross-signed
//! certificate goes into every chain. A peer that still trusts only the old authority therefore
//! accepts the new certificates, so the two ends of a connection can be updated in any order.

use std::{net::IpAddr, time::Duration};

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyUsagePurpose, date_time_ymd,
};
use runnel_proto::peers::CERTIFICATE_NAME;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::{
    error::CertificateError,
    key_pair::{BACKDATING, KeyPair},
};

const LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);
/// The operator's own certificate is issued for each connection, and needed only for its handshake.
const OPERATOR_LIFETIME: Duration = Duration::from_hours(1);

/// An authority with its private key.
pub struct Authority {
    pub own: KeyPair,
    /// The certificate of the authority that this one replaced, in PEM. Empty until the first
    /// renewal.
    pub previous: String,
    /// This authority's certificate as signed by the previous one, in PEM. Empty until the first
    /// renewal.
    pub cross_signed: String,
}

impl Authority {
    /// Creates an authority. If it replaces `earlier`, that one cross-signs it.
    pub fn new(earlier: Option<&Self>, now: Timestamp) -> Result<Self, CertificateError> {
        let key = rcgen::KeyPair::generate()?;
        // Each authority needs a unique subject, because a certificate identifies its issuer by
        // name.
        let mut params = params(&format!("Runnel authority {now}"), &[], LIFETIME, now)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let own = KeyPair::parse(
            params.self_signed(&key)?.pem().as_bytes(),
            key.serialize_pem().as_bytes(),
        )?;
        let (previous, cross_signed) = match earlier {
            Some(earlier) => {
                (earlier.own.chain.concat(), params.signed_by(&key, &earlier.issuer()?)?.pem())
            }
            None => Default::default(),
        };
        Ok(Self { own, previous, cross_signed })
    }

    /// The certificates to trust, in PEM: this authority and the previous one.
    pub fn trusted(&self) -> String {
        self.own.chain.concat() + &self.previous
    }

    /// Issues a certificate for `names` that is valid for both servers and clients.
    pub fn issue(
        &self,
        names: &[String],
        lifetime: Duration,
        now: Timestamp,
    ) -> Result<KeyPair, CertificateError> {
        let key = rcgen::KeyPair::generate()?;
        let mut params = params(CERTIFICATE_NAME, names, lifetime, now)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let chain = params.signed_by(&key, &self.issuer()?)?.pem() + &self.cross_signed;
        KeyPair::parse(chain.as_bytes(), key.serialize_pem().as_bytes())
    }

    /// Whether `pair` was issued by this authority with these arguments, and is not yet due for
    /// renewal.
    pub fn is_current(
        &self,
        pair: &KeyPair,
        names: &[String],
        lifetime: Duration,
        now: Timestamp,
    ) -> bool {
        let dns_names = names.iter().filter(|name| name.parse::<IpAddr>().is_err());
        pair.issuer == self.own.subject
            && dns_names.eq(&pair.dns_names)
            && pair.lifetime().as_secs() == lifetime.as_secs()
            && now < pair.renewal_time()
    }

    /// The TLS settings for a connection from the operator to a node's peer port.
    pub fn operator_tls(&self) -> Result<ClientTlsConfig, CertificateError> {
        let pair = self.issue(&[CERTIFICATE_NAME.into()], OPERATOR_LIFETIME, Timestamp::now())?;
        Ok(ClientTlsConfig::new()
            .domain_name(CERTIFICATE_NAME)
            .ca_certificate(Certificate::from_pem(self.trusted()))
            .identity(Identity::from_pem(pair.chain.concat(), pair.key)))
    }

    fn issuer(&self) -> Result<Issuer<'static, rcgen::KeyPair>, CertificateError> {
        Ok(Issuer::from_ca_cert_pem(&self.own.chain[0], rcgen::KeyPair::from_pem(&self.own.key)?)?)
    }
}

fn params(
    subject: &str,
    names: &[String],
    lifetime: Duration,
    now: Timestamp,
) -> Result<CertificateParams, CertificateError> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    let now = date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_second().unsigned_abs());
    params.not_before = now - BACKDATING.unsigned_abs();
    params.not_after = now + lifetime;
    // Python's ssl module rejects a chain that lacks this extension.
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::{CertificateDer, UnixTime, pem::PemObject},
    };

    use super::*;
    use crate::key_pair::certificates_in;

    const DAY: Duration = Duration::from_hours(24);

    fn names() -> Vec<String> {
        vec!["localhost".into(), "127.0.0.1".into()]
    }

    #[expect(deprecated, reason = "any provider will do")]
    fn trusts(truster: &Authority, issuer: &Authority) -> bool {
        let der = |pem: String| {
            CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect::<Vec<_>>()
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(der(truster.trusted()));
        let chain = der(issuer.issue(&names(), DAY, Timestamp::now()).unwrap().chain.concat());
        let verifier = WebPkiServerVerifier::builder(roots.into()).build().unwrap();
        let name = "127.0.0.1".try_into().unwrap();
        verifier.verify_server_cert(&chain[0], &chain[1..], &name, &[], UnixTime::now()).is_ok()
    }

    #[test]
    fn neighbouring_authorities_trust_each_other_and_no_others_do() {
        let new = |earlier| Authority::new(earlier, Timestamp::now()).unwrap();
        let first = new(None);
        let stranger = new(None);
        let second = new(Some(&first));
        let third = new(Some(&second));

        assert!(trusts(&first, &first) && trusts(&first, &second) && trusts(&second, &first));
        assert!(!trusts(&third, &first) && !trusts(&first, &stranger));
    }

    #[test]
    fn a_certificate_is_replaced_when_it_is_due_or_anything_about_it_has_changed() {
        let now = Timestamp::now();
        let authority = Authority::new(None, now).unwrap();
        let pair = authority.issue(&names(), 3 * DAY, now).unwrap();
        let is_current_at = |later| authority.is_current(&pair, &names(), 3 * DAY, now + later);
        assert!(is_current_at(2 * DAY - Duration::from_secs(1)) && !is_current_at(2 * DAY));

        assert!(!authority.is_current(&pair, &names(), 4 * DAY, now));
        assert!(!authority.is_current(&pair, &["elsewhere".into()], 3 * DAY, now));
        let renewed = Authority::new(Some(&authority), now + DAY).unwrap();
        assert!(!renewed.is_current(&pair, &names(), 3 * DAY, now));
        assert_eq!(authority.own.renewal_time().as_second(), (now + LIFETIME * 2 / 3).as_second());
    }

    #[test]
    fn a_pair_is_read_as_editors_save_it_and_a_key_is_never_taken_for_a_certificate() {
        let [own, other] = [(); 2].map(|()| Authority::new(None, Timestamp::now()).unwrap().own);
        let both = format!("\u{feff}{}{}", own.key, own.chain[0]).replace('\n', "\r\n");
        assert_eq!(KeyPair::parse(both.as_bytes(), both.as_bytes()).unwrap().chain, own.chain);
        assert_eq!(certificates_in(own.key.as_bytes()), None);
        let mismatched = KeyPair::parse(both.as_bytes(), other.key.as_bytes());
        assert!(matches!(mismatched, Err(CertificateError::WrongKey)));
    }
}
