//! What a user may do.

use std::sync::Arc;

use runnel_model::{Label, Privilege, ROOT_USER, StreamName};
use serde::{Deserialize, Serialize};

use super::{Door, PasswordHash, Security, passwords::Stamp};
use crate::{
    Error, Node,
    catalog::{Catalog, User},
    error::{Result, error},
};

/// Who has authenticated.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Caller {
    pub(crate) user: Label,
    /// Of the password that was given, if one was needed.
    password: Option<Stamp>,
}

impl Caller {
    pub(super) fn new(user: Label, password: &PasswordHash) -> Self {
        Self { user, password: Some(password.stamp()) }
    }

    /// One who needs no password: a peer, the operator, or anyone at a node that has none.
    pub(crate) fn trusted() -> Self {
        Self { user: Label::root_user(), password: None }
    }

    fn is_root(&self) -> bool {
        *self.user == *ROOT_USER
    }
}

/// What a caller may do, as of one catalog.
#[derive(Clone)]
pub(crate) enum Rights {
    Root,
    Of(Arc<User>),
}

impl Rights {
    pub(crate) fn user(&self) -> &str {
        match self {
            Self::Root => ROOT_USER,
            Self::Of(user) => &user.name,
        }
    }

    pub(crate) fn is_system(&self) -> bool {
        match self {
            Self::Root => true,
            Self::Of(user) => user.is_system,
        }
    }

    pub(crate) fn sees_all_metrics(&self) -> bool {
        self.is_system() || matches!(self, Self::Of(user) if user.sees_all_metrics)
    }

    /// SYSTEM includes both privileges, since it could define a pipeline around either.
    pub(crate) fn has(&self, privilege: Privilege, stream: &StreamName) -> bool {
        match self {
            Self::Root => true,
            Self::Of(user) => {
                user.is_system || user.grants.iter().any(|grant| grant.gives(privilege, stream))
            }
        }
    }

    pub(crate) fn may_know_of(&self, stream: &StreamName) -> bool {
        self.has(Privilege::Select, stream) || self.has(Privilege::Insert, stream)
    }

    /// The refusal is the same whether or not the stream exists.
    pub(crate) fn require(&self, privilege: Privilege, stream: &StreamName) -> Result<()> {
        self.has(privilege, stream).then_some(()).ok_or_else(|| {
            let user = self.user();
            error!(
                PermissionDenied,
                "user {user:?} lacks {privilege} on {stream}; add a grant to its User"
            )
        })
    }

    pub(crate) fn require_system(&self) -> Result<()> {
        self.is_system().then_some(()).ok_or_else(|| {
            error!(PermissionDenied, "this needs SYSTEM, which user {:?} lacks", self.user())
        })
    }
}

impl Catalog {
    /// For a call that another node has passed on. Only that node can judge root's password.
    pub(crate) fn rights_of(&self, caller: &Caller) -> Result<Rights> {
        if caller.is_root() {
            return Ok(Rights::Root);
        }
        let has_the_password = |user: &&Arc<User>| {
            user.password.as_ref().is_some_and(|hash| Some(hash.stamp()) == caller.password)
        };
        let user = self.users.find(&caller.user).filter(has_the_password);
        user.cloned().map(Rights::Of).ok_or_else(lapsed)
    }
}

impl Security {
    fn rights(&self, caller: &Caller, catalog: &Catalog) -> Result<Rights> {
        if caller.is_root()
            && let Some((given, file)) = caller.password.zip(self.root_password.as_ref())
            && given != file.current().stamp()
        {
            return Err(lapsed());
        }
        catalog.rights_of(caller)
    }
}

impl Node {
    pub(crate) fn rights(&self, caller: &Caller, catalog: &Catalog) -> Result<Rights> {
        self.settings.security.rights(caller, catalog)
    }

    /// By this node's copy of the catalog, which needs no majority and may be a moment behind.
    pub(crate) fn recent_rights(&self, caller: &Caller) -> Result<Rights> {
        self.rights(caller, &self.catalog.state())
    }
}

impl Door {
    pub(crate) fn recent_rights(&self, caller: &Caller) -> Result<Rights> {
        match self {
            Self::Node(gate) if let Some(node) = gate.node() => node.recent_rights(caller),
            _ => self.security().rights(caller, &Catalog::default()),
        }
    }
}

fn lapsed() -> Error {
    error!(Unauthenticated, "the user has been deleted, or its password has changed")
}
