//! What a running connector has at hand.

use std::cell::RefCell;

use anyhow::Result;
use itertools::Itertools;
use runnel_outside::Secret;
use runnel_proto::Owner;

use crate::{manifest::Manifest, status::Status};

pub(crate) struct Job<'a> {
    pub(crate) owner: Owner,
    pub(crate) status: Status,
    manifest: &'a Manifest,
    secret_name: Option<&'a str>,
    /// As it was last read.
    secret: RefCell<Secret>,
}

impl<'a> Job<'a> {
    pub(crate) fn new(
        owner: Owner,
        status: Status,
        manifest: &'a Manifest,
        secret_name: Option<&'a str>,
    ) -> Self {
        Self { owner, status, manifest, secret_name, secret: RefCell::default() }
    }

    /// The login to the other system, as it is now. It is empty if the spec names no Secret.
    pub(crate) fn read_secret(&self) -> Result<Secret> {
        let read = self.secret_name.map(|name| self.manifest.secret(&self.owner.namespace, name));
        let secret = read.transpose()?.unwrap_or_default();
        self.secret.replace(secret.clone());
        Ok(secret)
    }

    /// The error and its causes, without secrets.
    pub(crate) fn describe(&self, error: &anyhow::Error) -> String {
        // Some libraries' errors quote their own causes.
        let causes = error
            .chain()
            .map(ToString::to_string)
            .dedup_by(|outer, inner| outer.contains(&**inner));
        self.secret.borrow().redact(causes.collect_vec().join(": "))
    }

    pub(crate) fn hold_back(&self, error: &anyhow::Error) {
        self.status.set_held_back(error, self.describe(error));
    }
}
