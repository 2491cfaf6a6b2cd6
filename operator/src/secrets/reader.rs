//! Reads the values of a Secret, and explains to the user what is missing or unusable.

use std::fmt::Display;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};
use runnel_certificates::{
    error::CertificateError,
    key_pair::{KeyPair, certificates_in},
};
use runnel_model::{Invalid, Password};

use crate::status::problem::{Problem, Reason};

/// A Secret as it was when fetched. It may not exist. The type has no `Debug`, so that it cannot
/// end up in a log.
pub(crate) struct SecretReader {
    pub(super) api: Api<Secret>,
    pub(super) name: String,
    pub(super) secret: Option<Secret>,
}

impl SecretReader {
    /// Pass the namespace of the resource that names the Secret, so that it cannot read another's.
    pub(crate) async fn fetch(client: &Client, namespace: &str, name: &str) -> kube::Result<Self> {
        let api = Api::namespaced(client.clone(), namespace);
        Ok(Self { secret: api.get_opt(name).await?, api, name: name.into() })
    }

    /// Returns the value of `key`. An empty value counts as missing.
    pub(crate) fn get(&self, key: &str) -> Option<&[u8]> {
        let value = self.secret.as_ref()?.data.as_ref()?.get(key)?;
        Some(&value.0[..]).filter(|bytes| !bytes.is_empty())
    }

    pub(crate) fn text(&self, key: &str) -> String {
        String::from_utf8_lossy(self.get(key).unwrap_or_default()).into()
    }

    /// Returns the value of `key`, or the problem that the Secret or the key is missing.
    pub(crate) fn require(&self, key: &str) -> Result<&[u8], Problem> {
        self.version()?;
        let message = || format!("waiting for Secret {} to have the key {key:?}", self.name);
        self.get(key).ok_or_else(|| Reason::WaitingForSecret.because(message()))
    }

    /// Returns the Secret's resource version, or the problem that it is missing.
    pub(crate) fn version(&self) -> Result<String, Problem> {
        let message = || format!("waiting for Secret {} to be created", self.name);
        let version = self.secret.as_ref().and_then(ResourceExt::resource_version);
        version.ok_or_else(|| Reason::WaitingForSecret.because(message()))
    }

    pub(crate) fn password(&self, key: &str) -> Result<Password, Problem> {
        Password::from_bytes(self.require(key)?).map_err(|Invalid(cause)| self.unusable(cause))
    }

    pub(crate) fn key_pair(&self, chain: &str, key: &str) -> Result<KeyPair, Problem> {
        KeyPair::parse(self.require(chain)?, self.require(key)?)
            .map_err(|cause| self.unusable(cause))
    }

    pub(crate) fn certificates(&self, key: &'static str) -> Result<String, Problem> {
        let found = certificates_in(self.require(key)?).map(|blocks| blocks.concat());
        found.ok_or_else(|| self.unusable(CertificateError::NoCertificate(key)))
    }

    pub(crate) fn unusable(&self, cause: impl Display) -> Problem {
        Reason::InvalidSpec.because(format!("cannot use Secret {}: {cause}", self.name))
    }
}
