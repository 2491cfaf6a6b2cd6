//! What a user may do.

use std::sync::Arc;

use runnel_error::{Error, Result, error};
use runnel_model::{Label, Privilege, ROOT_USER, StreamName};
use serde::{Deserialize, Serialize};

use crate::{
    catalog::Catalog,
    password::{Fingerprint, PasswordHash},
    records::{Quota, User},
};

/// An authenticated user. It carries no privileges: each request looks them up in the catalog that
/// it is using, with [`Catalog::rights_of`].
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller {
    pub user: Label,
    /// The fingerprint of the password that was given, if one was needed. A change of password
    /// therefore ends the caller's access.
    password: Option<Fingerprint>,
}

impl Caller {
    /// A caller who has given the password with this hash.
    pub fn new(user: Label, password: &PasswordHash) -> Self {
        Self { user, password: Some(password.fingerprint()) }
    }

    /// A caller who needs no password: a peer, the operator, or anyone on a node without
    /// authentication.
    pub fn trusted() -> Self {
        Self { user: Label::root_user(), password: None }
    }

    /// Fails if the caller is root, and gave a password other than the one that root has now.
    pub fn check_root_password(&self, current: &PasswordHash) -> Result<()> {
        match self.password {
            Some(given) if self.is_root() && given != current.fingerprint() => {
                Err(credentials_revoked())
            }
            _ => Ok(()),
        }
    }

    fn is_root(&self) -> bool {
        *self.user == *ROOT_USER
    }
}

/// What a caller may do, according to one version of the catalog.
#[derive(Clone)]
pub enum Rights {
    Root,
    Of(Arc<User>),
}

impl Rights {
    /// The user's name.
    pub fn user(&self) -> &str {
        match self {
            Self::Root => ROOT_USER,
            Self::Of(user) => &user.name,
        }
    }

    /// Root has none.
    pub fn quota(&self) -> Quota {
        match self {
            Self::Root => Quota::default(),
            Self::Of(user) => user.quota,
        }
    }

    /// Whether the user has the SYSTEM privilege.
    pub fn is_system(&self) -> bool {
        match self {
            Self::Root => true,
            Self::Of(user) => user.is_system,
        }
    }

    /// Whether the user may read the metrics of all streams and groups.
    pub fn sees_all_metrics(&self) -> bool {
        self.is_system() || matches!(self, Self::Of(user) if user.sees_all_metrics)
    }

    /// Whether the user has a privilege on a stream. SYSTEM includes SELECT and INSERT, since it
    /// could define a pipeline to get around either.
    pub fn has(&self, privilege: Privilege, stream: &StreamName) -> bool {
        match self {
            Self::Root => true,
            Self::Of(user) => {
                user.is_system || user.grants.iter().any(|grant| grant.allows(privilege, stream))
            }
        }
    }

    /// Whether the stream's name may be shown to the user.
    pub fn may_know_of(&self, stream: &StreamName) -> bool {
        self.has(Privilege::Select, stream) || self.has(Privilege::Insert, stream)
    }

    /// Fails unless the user has the privilege. The error does not reveal whether the stream
    /// exists.
    pub fn require(&self, privilege: Privilege, stream: &StreamName) -> Result<()> {
        self.has(privilege, stream).then_some(()).ok_or_else(|| {
            let user = self.user();
            error!(
                PermissionDenied,
                "user {user:?} lacks {privilege} on {stream}; add a grant to its User"
            )
        })
    }

    /// Fails unless the user has SYSTEM.
    pub fn require_system(&self) -> Result<()> {
        self.is_system().then_some(()).ok_or_else(|| {
            error!(PermissionDenied, "this needs SYSTEM, which user {:?} lacks", self.user())
        })
    }
}

impl Catalog {
    /// The caller's rights. Fails if its user has been deleted or has another password now.
    ///
    /// Root's password is not in the catalog, so only the node that took the request can check it,
    /// with [`Caller::check_root_password`].
    pub fn rights_of(&self, caller: &Caller) -> Result<Rights> {
        if caller.is_root() {
            return Ok(Rights::Root);
        }
        let has_the_password = |user: &&Arc<User>| {
            user.password.as_ref().is_some_and(|hash| Some(hash.fingerprint()) == caller.password)
        };
        let user = self.users.find(&caller.user).filter(has_the_password);
        user.cloned().map(Rights::Of).ok_or_else(credentials_revoked)
    }
}

fn credentials_revoked() -> Error {
    error!(Unauthenticated, "the user has been deleted, or its password has changed")
}
