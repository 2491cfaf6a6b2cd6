//! Parses certificates into TLS configurations.

use std::{io, sync::Arc};

use runnel_error::{Result, error};
use runnel_proto::peers::CERTIFICATE_NAME;
use rustls::{
    RootCertStore, ServerConfig,
    client::verify_server_name,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{
        NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier,
    },
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// A server's certificate, and the configuration that presents it.
pub(crate) struct ServerTls {
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) config: Arc<ServerConfig>,
}

impl ServerTls {
    pub(crate) fn parse([chain, key]: &[Vec<u8>; 2]) -> Result<Self> {
        Self::new(chain, key, WebPkiClientVerifier::no_client_auth())
    }

    fn new(chain: &[u8], key: &[u8], clients: Arc<dyn ClientCertVerifier>) -> Result<Self> {
        let chain = certificates("the chain", chain)?;
        // The parser's own message could quote the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| error!(Invalid, "the key is not an unencrypted private key in PEM"))?;
        let certificate = chain[0].clone();
        let config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions();
        let config =
            config.map_err(|cause| error!(Internal, "{cause}"))?.with_client_cert_verifier(clients);
        let mut config = config.with_single_cert(chain, key).map_err(|cause| match cause {
            rustls::Error::InconsistentKeys(_) => {
                error!(Invalid, "the key is not that of the chain's first certificate")
            }
            cause => error!(Invalid, "{cause}"),
        })?;
        config.alpn_protocols = vec![b"h2".into()];
        // A resumed session would let in a peer whose authority has since been dropped.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Self { certificate, config: Arc::new(config) })
    }
}

/// Both ends of the connections between nodes.
pub(crate) struct PeerTls {
    for_peers: ServerTls,
    /// Presents the same certificate, but does not require one from the client.
    pub(crate) for_clients: ServerTls,
    pub(crate) outgoing: ClientTlsConfig,
}

impl PeerTls {
    pub(crate) fn parse([chain, key, authorities]: &[Vec<u8>; 3]) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for authority in certificates("the CA file", authorities)? {
            roots.add(authority).map_err(|cause| error!(Invalid, "the CA file: {cause}"))?;
        }
        let peers =
            WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider()).build();
        let for_peers =
            ServerTls::new(chain, key, peers.map_err(|cause| error!(Invalid, "{cause}"))?)?;
        if !is_peer_certificate(&for_peers.certificate) {
            return Err(error!(
                Invalid,
                "the certificate lacks the subject alternative name DNS:{CERTIFICATE_NAME}"
            ));
        }
        Ok(Self {
            for_peers,
            for_clients: ServerTls::new(chain, key, WebPkiClientVerifier::no_client_auth())?,
            outgoing: ClientTlsConfig::new()
                .domain_name(CERTIFICATE_NAME)
                .ca_certificate(Certificate::from_pem(authorities))
                .identity(Identity::from_pem(chain, key)),
        })
    }

    /// Runs a peer's handshake. The name is checked as well as the CA, which may also sign
    /// certificates that are not for this cluster.
    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let stream = TlsAcceptor::from(self.for_peers.config.clone()).accept(socket).await?;
        match stream.get_ref().1.peer_certificates() {
            Some([certificate, ..]) if is_peer_certificate(certificate) => Ok(stream),
            _ => Err(io::Error::other(format!("its certificate is not for {CERTIFICATE_NAME}"))),
        }
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is what tonic and kube use"
)]
fn crypto_provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Parses a PEM file, which must hold at least one certificate.
fn certificates(what: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| error!(Invalid, "{what} does not hold certificates in PEM"))
}

fn is_peer_certificate(certificate: &CertificateDer<'_>) -> bool {
    CERTIFICATE_NAME.try_into().is_ok_and(|name| is_valid_for(certificate, &name))
}

pub(crate) fn is_valid_for(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    ParsedCertificate::try_from(certificate)
        .and_then(|parsed| verify_server_name(&parsed, name))
        .is_ok()
}
