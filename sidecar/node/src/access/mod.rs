//! Who is calling, and what they may do.
//!
//! ```text
//! protocol ──► login (throttle, passwords) ──► Caller ──► rights, wherever data is touched
//! ```
//!
//! A [`Caller`] holds no privilege. Its [`Rights`] are looked up in the catalog for each batch,
//! page and poll, which is how a change reaches calls that are already open.

mod login;
mod passwords;
mod rights;
mod throttle;
mod tls;
mod watched;

use std::{path::PathBuf, sync::Arc};

pub(crate) use login::{Credentials, Door};
pub(crate) use passwords::PasswordHash;
use passwords::Passwords;
pub(crate) use rights::{Caller, Rights};
use runnel_model::Password;
use throttle::Throttle;
pub(crate) use tls::PeerTls;
use tls::ServerTls;
pub(crate) use watched::Watched;

use crate::error::Result;

/// PEM files. The chain starts with the node's own certificate.
pub struct KeyPair {
    pub chain: PathBuf,
    pub key: PathBuf,
}

/// Each is read again when it changes.
pub struct SecurityFiles {
    /// What clients are shown.
    pub tls: Option<KeyPair>,
    /// What other nodes are shown, and the authorities of what they must show.
    pub peer_tls: Option<(KeyPair, PathBuf)>,
    /// Without one, whoever gives no user is root.
    pub root_password: Option<PathBuf>,
}

/// A node's certificates and passwords. The default has none. Cheap to clone.
#[derive(Clone, Default)]
pub struct Security {
    tls: Option<Watched<ServerTls>>,
    pub(crate) peer_tls: Option<Watched<PeerTls>>,
    root_password: Option<Watched<PasswordHash>>,
    pub(crate) passwords: Arc<Passwords>,
    throttle: Arc<Throttle>,
}

impl Security {
    pub async fn load(
        SecurityFiles { tls, peer_tls, root_password }: SecurityFiles,
    ) -> Result<Self> {
        let mut security = Self::default();
        if let Some(KeyPair { chain, key }) = tls {
            security.tls = Some(Watched::open([chain, key], ServerTls::parse).await?);
        }
        if let Some((KeyPair { chain, key }, authorities)) = peer_tls {
            let files = [chain, key, authorities];
            security.peer_tls = Some(Watched::open(files, PeerTls::parse).await?);
        }
        if let Some(file) = root_password {
            let hash = |[saved]: &[Vec<u8>; 1]| PasswordHash::new(&Password::from_bytes(saved)?);
            security.root_password = Some(Watched::open([file], hash).await?);
        }
        Ok(security)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.root_password.is_none()
    }
}
