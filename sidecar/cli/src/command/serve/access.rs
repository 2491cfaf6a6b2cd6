//! The flags that secure a node, and where it may listen without them.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use runnel_node::{KeyPair, SecurityFiles};

/// The files are read again when they change.
#[derive(Args)]
#[command(next_help_heading = "Access")]
pub(super) struct Access {
    /// The PEM chain that clients are shown
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A file with the password of the user root. Without it, whoever gives no user is root
    #[arg(long, value_name = "FILE")]
    root_password_file: Option<PathBuf>,
    /// The PEM chain that other nodes are shown, for the name runnel-peer
    #[arg(long, value_name = "FILE", requires_all = ["peer_key", "peer_ca", "join"])]
    peer_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "peer_cert")]
    peer_key: Option<PathBuf>,
    /// The authorities that sign for this cluster's nodes, and for no other's
    #[arg(long, value_name = "FILE", requires = "peer_cert")]
    peer_ca: Option<PathBuf>,
    /// Take resources, founding and scaling from the operator only, on the peer port
    #[arg(long, requires = "peer_cert")]
    pub(super) managed: bool,
    /// Listen beyond loopback, although anyone who can connect can then read and change everything
    #[arg(long, conflicts_with_all = ["tls_cert", "root_password_file", "peer_cert"])]
    insecure: bool,
}

impl Access {
    pub(super) fn has_tls(&self) -> bool {
        self.tls_cert.is_some()
    }

    pub(super) fn check_client_port(&self, address: SocketAddr) -> Result<()> {
        let is_secure = self.has_tls() && self.root_password_file.is_some();
        ensure!(
            is_secure || self.insecure || address.ip().is_loopback(),
            "{address} is not a loopback address; give --tls-cert, --tls-key and --root-password-file, or pass --insecure to listen there without them"
        );
        Ok(())
    }

    /// The peer port asks for no password. So if the node has a root password, listening on
    /// loopback is not protection enough.
    pub(super) fn check_peer_port(&self, address: SocketAddr) -> Result<()> {
        let is_local = address.ip().is_loopback() && self.root_password_file.is_none();
        ensure!(
            self.peer_cert.is_some() || self.insecure || is_local,
            "whoever reaches the peer port {address} could read and change everything; give --peer-cert, --peer-key and --peer-ca, or pass --insecure in place of all TLS and passwords"
        );
        Ok(())
    }

    pub(super) fn files(&self) -> SecurityFiles {
        let pair = |chain: &Option<PathBuf>, key: &Option<PathBuf>| {
            Some(KeyPair { chain: chain.clone()?, key: key.clone()? })
        };
        SecurityFiles {
            tls: pair(&self.tls_cert, &self.tls_key),
            peer_tls: pair(&self.peer_cert, &self.peer_key).zip(self.peer_ca.clone()),
            root_password: self.root_password_file.clone(),
        }
    }
}
