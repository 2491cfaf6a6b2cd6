//! The certificates and passwords of a process, and the TLS handshakes that use them.

use std::{io, path::PathBuf, sync::Arc};

use runnel_catalog::{Caller, Catalog, PasswordHash, Rights};
use runnel_cluster::TlsSource;
use runnel_env::Env;
use runnel_error::Result;
use runnel_model::Password;
use rustls::{ServerConfig, pki_types::ServerName, server::Acceptor};
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

use crate::{
    passwords::{Passwords, hash_password},
    quotas::Quotas,
    throttle::Throttle,
    tls::{PeerTls, ServerTls, is_valid_for},
    watched::Watched,
};

/// The PEM files of a certificate.
pub struct KeyPair {
    /// The chain, which starts with the node's own certificate.
    pub chain: PathBuf,
    pub key: PathBuf,
}

/// The files that [`Security`] is loaded from. Each is read again when it changes.
pub struct SecurityFiles {
    /// The certificate that clients are shown.
    pub tls: Option<KeyPair>,
    /// The certificate that other nodes are shown, and the CA file that theirs are checked against.
    pub peer_tls: Option<(KeyPair, PathBuf)>,
    /// Without this file, a client that gives no user is root.
    pub root_password: Option<PathBuf>,
}

/// A node's certificates and passwords. Cheap to clone.
#[derive(Clone)]
pub struct Security {
    tls: Option<Watched<ServerTls>>,
    peer_tls: Option<Watched<PeerTls>>,
    pub(crate) root_password: Option<Watched<PasswordHash>>,
    pub(crate) passwords: Arc<Passwords>,
    pub(crate) throttle: Arc<Throttle>,
    pub(crate) quotas: Quotas,
}

impl Security {
    /// No TLS and no passwords: whoever connects is root.
    pub fn none(env: &Env) -> Self {
        let passwords = Arc::new(Passwords::new(env.clone()));
        let throttle = Arc::new(Throttle::new(env.clone()));
        Self {
            tls: None,
            peer_tls: None,
            root_password: None,
            passwords,
            throttle,
            quotas: Quotas::new(env.clone()),
        }
    }

    /// Reads the files, and watches them from then on. Fails if one cannot be used.
    pub async fn load(env: &Env, files: SecurityFiles) -> Result<Self> {
        let SecurityFiles { tls, peer_tls, root_password } = files;
        let mut security = Self::none(env);
        if let Some(KeyPair { chain, key }) = tls {
            security.tls = Some(Watched::open(env, [chain, key], ServerTls::parse).await?);
        }
        if let Some((KeyPair { chain, key }, authorities)) = peer_tls {
            let files = [chain, key, authorities];
            security.peer_tls = Some(Watched::open(env, files, PeerTls::parse).await?);
        }
        if let Some(file) = root_password {
            let salt_env = env.clone();
            let hash = move |[saved]: &[Vec<u8>; 1]| {
                hash_password(&salt_env, &Password::from_bytes(saved)?)
            };
            security.root_password = Some(Watched::open(env, [file], hash).await?);
        }
        Ok(security)
    }

    /// How this node connects to its peers, if that is with TLS.
    pub fn peer_client_tls(&self) -> Option<TlsSource> {
        let tls = self.peer_tls.clone()?;
        Some(Box::new(move || tls.current().outgoing.clone()))
    }

    /// Fails if the caller has been deleted since it logged in, or its password has changed.
    pub(crate) fn rights(&self, caller: &Caller, catalog: &Catalog) -> Result<Rights> {
        if let Some(root_password) = &self.root_password {
            caller.check_root_password(&root_password.current())?;
        }
        catalog.rights_of(caller)
    }

    /// Whether clients may connect without a password.
    pub fn is_open(&self) -> bool {
        self.root_password.is_none()
    }

    /// Whether the client ports use TLS.
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Whether the peer port uses TLS.
    pub fn has_peer_tls(&self) -> bool {
        self.peer_tls.is_some()
    }

    /// Runs the TLS handshake with a peer, which must show a certificate of the cluster.
    pub async fn accept_peer(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.peer_tls.as_ref().ok_or(io::ErrorKind::Unsupported)?.current().accept(socket).await
    }

    /// Runs the TLS handshake with a client, offering the ALPN `protocols`.
    ///
    /// The client is shown the peer certificate if only that one is valid for the name that the
    /// client has dialled. A certificate from a public CA cannot be valid for a Service's name, or
    /// for a forwarded port.
    pub async fn accept_client(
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
        let chosen = choices.find(|tls| is_valid_for(&tls.certificate, &name)).unwrap_or(&own);
        let mut config = ServerConfig::clone(&chosen.config);
        config.alpn_protocols = protocols.iter().copied().map(Vec::from).collect();
        start.into_stream(config.into()).await
    }
}
