//! Looks up what a caller may do.

use runnel_catalog::{Caller, Catalog, PasswordHash, Rights};
use runnel_cluster::CatalogClient;
use runnel_error::Result;
use runnel_model::{Label, Password};

use crate::{
    quotas::{Direction, Meter},
    security::Security,
};

/// Tells a service what a caller may do. Cheap to clone.
#[derive(Clone)]
pub struct Authorizer {
    security: Security,
    catalog: CatalogClient,
}

impl Authorizer {
    /// An authorizer for the users in `catalog`, and for root.
    pub fn new(security: Security, catalog: CatalogClient) -> Self {
        Self { security, catalog }
    }

    /// The caller's rights in the catalog that the service is using anyway. Fails if the user has
    /// been deleted since it logged in, or its password has changed.
    pub fn rights(&self, caller: &Caller, catalog: &Catalog) -> Result<Rights> {
        self.security.rights(caller, catalog)
    }

    /// The caller's rights in this node's copy of the catalog, which needs no majority and may be a
    /// moment behind.
    pub fn recent_rights(&self, caller: &Caller) -> Result<Rights> {
        self.rights(caller, &self.catalog.local())
    }

    /// What slows the user to one of its quotas.
    pub fn meter(&self, rights: &Rights, direction: Direction) -> Meter {
        self.security.quotas.meter(rights, direction, &self.catalog)
    }

    /// The hash to store for a user's password. If the stored hash matches, it is returned, so that
    /// declaring a user again does not end that user's calls.
    pub async fn hash_to_store(&self, user: &Label, password: Password) -> Result<PasswordHash> {
        let catalog = self.catalog.current().await?;
        let current = catalog.users.find(user).and_then(|user| user.password.as_ref());
        self.security.passwords.hash(user, password, current).await
    }
}
