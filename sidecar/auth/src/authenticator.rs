//! Checks a user's name and password, and returns the [`Caller`].

use std::net::IpAddr;

use runnel_catalog::{Caller, Catalog, PasswordHash, Rights};
use runnel_cluster::{CatalogClient, Joined};
use runnel_error::{Error, Result, error};
use runnel_model::{Label, Password, ROOT_USER};

use crate::security::Security;

/// The name and the password that a client has given.
pub struct Credentials {
    user: Label,
    password: Password,
}

impl Credentials {
    /// A name or a password that no user could have gets the same error as a wrong one.
    pub fn new(user: &str, password: &str) -> Result<Self> {
        let both = user.parse().ok().zip(password.parse().ok());
        both.map(|(user, password)| Self { user, password }).ok_or_else(wrong_login)
    }
}

/// Checks the logins of a node or a forwarder. Cheap to clone.
#[derive(Clone)]
pub enum Authenticator {
    /// A storage node, whose users are in the catalog.
    Node { security: Security, catalog: Joined<CatalogClient> },
    /// A forwarder knows no user but root, since it must let callers in while its cluster is
    /// unreachable.
    Forwarder {
        security: Security,
        /// The user as whom the forwarder calls its cluster.
        user: Option<String>,
    },
}

impl Authenticator {
    /// The certificates and passwords of the process.
    pub fn security(&self) -> &Security {
        match self {
            Self::Node { security, .. } | Self::Forwarder { security, .. } => security,
        }
    }

    /// The caller's rights according to this node's copy of the catalog. Where there is no catalog,
    /// only root has any.
    pub fn recent_rights(&self, caller: &Caller) -> Result<Rights> {
        match self {
            Self::Node { security, catalog } if let Ok(catalog) = catalog.get() => {
                security.rights(caller, &catalog.local())
            }
            _ => self.security().rights(caller, &Catalog::default()),
        }
    }

    /// Checks a login from the address `source`. Repeated failures are delayed.
    ///
    /// Fails with `Unauthenticated` if the login is wrong or missing, and with `Unavailable` if it
    /// cannot be checked just now.
    #[tracing::instrument(level = "debug", skip_all, fields(%source))]
    pub async fn log_in(&self, source: IpAddr, credentials: Option<Credentials>) -> Result<Caller> {
        let security = self.security();
        match credentials {
            None if security.is_open() => Ok(Caller::trusted()),
            None => Err(error!(Unauthenticated, "this node wants a user and a password")),
            Some(given) if security.is_open() && *given.user == *ROOT_USER => Ok(Caller::trusted()),
            Some(given)
                if security.is_open()
                    && let Self::Forwarder { user, .. } = self =>
            {
                match user.as_deref() {
                    // The application may have mounted the same Secret as its sidecar.
                    Some(own) if *own == *given.user => Ok(Caller::trusted()),
                    _ => Err(error!(
                        Unauthenticated,
                        "this forwarder acts as its own user, and not as {:?}; give it no login",
                        given.user
                    )),
                }
            }
            Some(given) => {
                security.throttle.attempt(source, &given.user, self.check(source, &given)).await
            }
        }
    }

    async fn check(&self, source: IpAddr, given: &Credentials) -> Result<Caller> {
        let Credentials { user, password } = given;
        let security = self.security();
        let hash = self.hash_of(user).await?;
        let is_cached = |hash: &PasswordHash| security.passwords.is_cached(user, password, hash);
        let is_right = hash.as_ref().is_some_and(is_cached) || {
            let _permit = security.throttle.wait_to_hash(source).await;
            security.passwords.verify(user, password, hash.as_ref()).await?
        };
        match hash {
            Some(hash) if is_right => Ok(Caller::new(user.clone(), &hash)),
            known => {
                // An unknown name is not logged, since it may be a password typed in the wrong
                // place.
                let user = known.map(|_| &**user);
                tracing::warn!(%source, user, "refused a login");
                Err(wrong_login())
            }
        }
    }

    /// The hash of the user's password. Root's comes from a file, so that root can log in to a node
    /// that has no cluster, or whose cluster has no majority.
    async fn hash_of(&self, user: &Label) -> Result<Option<PasswordHash>> {
        if **user == *ROOT_USER {
            let file = self.security().root_password.as_ref();
            return Ok(file.map(|file| (*file.current()).clone()));
        }
        let Self::Node { catalog, .. } = self else { return Ok(None) };
        // The cause is left out, because it would name nodes to a caller who has not logged in.
        let catalog = async { catalog.get()?.current().await }.await.map_err(|_| {
            error!(Unavailable, "the cluster is unavailable, so the login cannot be checked")
        })?;
        Ok(catalog.users.find(user).and_then(|user| user.password.clone()))
    }
}

fn wrong_login() -> Error {
    error!(Unauthenticated, "the user or the password is wrong")
}
