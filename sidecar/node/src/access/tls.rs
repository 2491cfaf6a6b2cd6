//! Certificates, and the handshakes that use them.

use std::{io, sync::Arc};

use runnel_proto::peers::CERTIFICATE_NAME;
use rustls::{
    RootCertStore, ServerConfig,
    client::verify_server_name,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{
        Acceptor, NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier,
        danger::ClientCertVerifier,
    },
};
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, TlsAcceptor, server::TlsStream};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::Security;
use crate::error::{Result, error};

/// One certificate, ready to be shown.
pub(super) struct ServerTls {
    certificate: CertificateDer<'static>,
    config: Arc<ServerConfig>,
}

impl ServerTls {
    pub(super) fn parse([chain, key]: &[Vec<u8>; 2]) -> Result<Self> {
        Self::new(chain, key, WebPkiClientVerifier::no_client_auth())
    }

    fn new(chain: &[u8], key: &[u8], clients: Arc<dyn ClientCertVerifier>) -> Result<Self> {
        let chain = certificates("the chain", chain)?;
        // The parser's own message could quote the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| error!(Invalid, "the key is not an unencrypted private key in PEM"))?;
        let certificate = chain[0].clone();
        let config = ServerConfig::builder_with_provider(cryptography())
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
    /// The same certificate, without asking for one in return.
    for_clients: ServerTls,
    pub(crate) outgoing: ClientTlsConfig,
}

impl PeerTls {
    pub(super) fn parse([chain, key, authorities]: &[Vec<u8>; 3]) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for authority in certificates("the CA file", authorities)? {
            roots.add(authority).map_err(|cause| error!(Invalid, "the CA file: {cause}"))?;
        }
        let peers =
            WebPkiClientVerifier::builder_with_provider(roots.into(), cryptography()).build();
        let for_peers =
            ServerTls::new(chain, key, peers.map_err(|cause| error!(Invalid, "{cause}"))?)?;
        if !is_a_peers(&for_peers.certificate) {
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

    /// The name is checked as well as the authority, which may also sign for others.
    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let stream = TlsAcceptor::from(self.for_peers.config.clone()).accept(socket).await?;
        match stream.get_ref().1.peer_certificates() {
            Some([certificate, ..]) if is_a_peers(certificate) => Ok(stream),
            _ => Err(io::Error::other(format!("its certificate is not for {CERTIFICATE_NAME}"))),
        }
    }
}

impl Security {
    pub(crate) fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Shows the peer certificate if only that bears the name which the client is after. One from
    /// a public authority cannot bear a Service's name, or that of a forwarded port.
    pub(crate) async fn accept_client(
        &self,
        socket: TcpStream,
        protocols: &[&str],
    ) -> io::Result<TlsStream<TcpStream>> {
        let address = ServerName::from(socket.local_addr()?.ip().to_canonical());
        let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let hello = start.client_hello();
        let name = hello.server_name().and_then(|name| name.try_into().ok()).unwrap_or(address);

        let own = self.tls.as_ref().ok_or(io::ErrorKind::Unsupported)?.current();
        let peers = self.peer_tls.as_ref().map(|tls| tls.current());
        let mut choices = [&*own].into_iter().chain(peers.as_ref().map(|tls| &tls.for_clients));
        let chosen = choices.find(|tls| bears(&tls.certificate, &name)).unwrap_or(&own);
        let mut config = ServerConfig::clone(&chosen.config);
        config.alpn_protocols = protocols.iter().copied().map(Vec::from).collect();
        start.into_stream(config.into()).await
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is what tonic and kube use"
)]
fn cryptography() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// At least one.
fn certificates(what: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| error!(Invalid, "{what} does not hold certificates in PEM"))
}

fn is_a_peers(certificate: &CertificateDer<'_>) -> bool {
    CERTIFICATE_NAME.try_into().is_ok_and(|name| bears(certificate, &name))
}

fn bears(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    ParsedCertificate::try_from(certificate).and_then(|it| verify_server_name(&it, name)).is_ok()
}
