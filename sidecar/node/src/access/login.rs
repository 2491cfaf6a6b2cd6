//! From a name and a password to a [`Caller`].

use std::net::IpAddr;

use runnel_model::{Label, Password, ROOT_USER};

use super::{Caller, PasswordHash, Security};
use crate::{
    Error, Gate,
    error::{Result, error},
};

pub(crate) struct Credentials {
    user: Label,
    password: Password,
}

impl Credentials {
    /// What no user could have as a name or a password is wrong like any other.
    pub(crate) fn new(user: &str, password: &str) -> Result<Self> {
        let both = user.parse().ok().zip(password.parse().ok());
        both.map(|(user, password)| Self { user, password }).ok_or_else(wrong)
    }
}

/// What callers log in to.
#[derive(Clone)]
pub(crate) enum Door {
    Node(Gate),
    /// It knows no user but root, since it must let callers in while its cluster is away.
    Forwarder {
        security: Security,
        /// As whom it calls the cluster.
        user: Option<String>,
    },
}

impl Door {
    pub(crate) fn security(&self) -> &Security {
        match self {
            Self::Node(gate) => &gate.settings().security,
            Self::Forwarder { security, .. } => security,
        }
    }

    pub(crate) fn is_managed(&self) -> bool {
        matches!(self, Self::Node(gate) if gate.settings().is_managed)
    }

    pub(crate) async fn log_in(
        &self,
        source: IpAddr,
        credentials: Option<Credentials>,
    ) -> Result<Caller> {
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
                    // An application may still mount the Secret that its sidecar has.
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
        let (Credentials { user, password }, security) = (given, self.security());
        let hash = self.hash_of(user).await?;
        let is_known = |hash: &PasswordHash| security.passwords.is_known(user, password, hash);
        let is_right = hash.as_ref().is_some_and(is_known) || {
            let _turn = security.throttle.turn_to_hash(source).await;
            security.passwords.verify(user, password, hash.as_ref()).await?
        };
        match hash {
            Some(hash) if is_right => Ok(Caller::new(user.clone(), &hash)),
            known => {
                // A name that is nobody's may be a password that was typed in the wrong place.
                let user = known.map(|_| &**user);
                tracing::warn!(%source, user, "refused a login");
                Err(wrong())
            }
        }
    }

    /// Root can log in to a node that has no cluster, or whose cluster has no majority.
    async fn hash_of(&self, user: &Label) -> Result<Option<PasswordHash>> {
        if **user == *ROOT_USER {
            let file = self.security().root_password.as_ref();
            return Ok(file.map(|file| (*file.current()).clone()));
        }
        let Self::Node(gate) = self else { return Ok(None) };
        // The cause would name nodes.
        let catalog = async { gate.member()?.current_catalog().await }.await.map_err(|_| {
            error!(Unavailable, "the cluster is unavailable, so the login cannot be checked")
        })?;
        Ok(catalog.users.find(user).and_then(|user| user.password.clone()))
    }
}

fn wrong() -> Error {
    error!(Unauthenticated, "the user or the password is wrong")
}
