//! Reading Secrets, and keeping those that are the operator's own.

use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::{
    ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{PartialObjectMeta, PostParams},
    runtime::{Controller, reflector::ObjectRef, watcher},
};
use runnel_crds::Reported;
use runnel_model::{Invalid, Password, credentials};

use crate::{
    certificates::{self, KeyPair},
    controller::{Failure, Guarded},
    names::{self, CLUSTER_LABEL, ClusterName, FIELD_MANAGER},
    status::{Problem, Reason},
};

/// A Secret as it is, which may be absent. It has no `Debug`, so that it cannot slip into a log.
pub(crate) struct Found {
    api: Api<Secret>,
    name: String,
    secret: Option<Secret>,
}

impl Found {
    /// A resource's Secrets come from its cluster's namespace, so that none can reach another's.
    pub(crate) async fn read(client: &Client, namespace: &str, name: &str) -> kube::Result<Self> {
        let api = Api::namespaced(client.clone(), namespace);
        Ok(Self { secret: api.get_opt(name).await?, api, name: name.into() })
    }

    /// An empty value is none.
    pub(crate) fn get(&self, key: &str) -> Option<&[u8]> {
        let value = self.secret.as_ref()?.data.as_ref()?.get(key)?;
        Some(&value.0[..]).filter(|bytes| !bytes.is_empty())
    }

    pub(crate) fn text(&self, key: &str) -> String {
        String::from_utf8_lossy(self.get(key).unwrap_or_default()).into()
    }

    pub(crate) fn require(&self, key: &str) -> Result<&[u8], Problem> {
        self.get(key).ok_or_else(|| {
            Reason::WaitingForSecret.because(match self.secret {
                Some(_) => format!("waiting for Secret {} to have the key {key:?}", self.name),
                None => format!("waiting for Secret {} to be created", self.name),
            })
        })
    }

    pub(crate) fn password(&self, key: &str) -> Result<Password, Problem> {
        Password::from_bytes(self.require(key)?).map_err(|Invalid(cause)| self.unusable(cause))
    }

    pub(crate) fn key_pair(&self, chain: &str, key: &str) -> Result<KeyPair, Problem> {
        KeyPair::parse(self.require(chain)?, self.require(key)?)
            .map_err(|cause| self.unusable(cause))
    }

    pub(crate) fn certificates(&self, key: &'static str) -> Result<String, Problem> {
        let found = certificates::certificates_in(self.require(key)?).map(|it| it.concat());
        found.ok_or_else(|| self.unusable(certificates::Error::NoCertificate(key)))
    }

    pub(crate) fn unusable(&self, cause: impl Display) -> Problem {
        Reason::InvalidSpec.because(format!("cannot use Secret {}: {cause}", self.name))
    }
}

/// A Secret that the operator makes for a resource.
pub(crate) struct Kept {
    pub(crate) found: Found,
    labels: BTreeMap<String, String>,
    owner: Option<OwnerReference>,
}

impl Kept {
    pub(crate) async fn read(
        client: &Client,
        cluster: &ClusterName,
        name: &str,
        resource: &impl Resource<DynamicType = ()>,
    ) -> Result<Self, Failure> {
        let found = Found::read(client, &cluster.namespace, name).await?;
        Self::adopt(found, (CLUSTER_LABEL, &cluster.name), resource)
    }

    /// Refuses a Secret that exists without the label `mark`.
    pub(crate) fn adopt(
        mut found: Found,
        mark: (&str, &str),
        resource: &impl Resource<DynamicType = ()>,
    ) -> Result<Self, Failure> {
        let ((label, value), owner) = (mark, resource.controller_owner_ref(&()));
        if let Some(secret) = &mut found.secret {
            if secret.labels().get(label).is_none_or(|it| it != value) {
                return Err(Failure::Refused(Reason::NameConflict.because(format!(
                    "Secret {} exists and is not {value}'s; delete it, or label it {label}={value} to have it adopted", found.name
                ))));
            }
            // A resource that is made again must not inherit the password that went with the last.
            let is_of_predecessor = |it: &OwnerReference| {
                owner.as_ref().is_some_and(|own| it.kind == own.kind && it.uid != own.uid)
            };
            if secret.owner_references().iter().any(is_of_predecessor) {
                secret.data = None;
            }
        }
        Ok(Self { found, labels: names::labels(mark), owner })
    }

    /// The one in the Secret, which people may change, or a new one if they have removed it.
    pub(crate) fn password(&self) -> Result<Password, Problem> {
        match self.found.get(credentials::PASSWORD) {
            Some(_) => self.found.password(credentials::PASSWORD),
            None => Ok(Password::generate()),
        }
    }

    /// What an application needs to connect. Without `password`, the rest still follows the cluster.
    pub(crate) async fn write_credentials(
        self,
        cluster: &ClusterName,
        user: &str,
        password: Option<&Password>,
        ca: &str,
        fate: Fate,
    ) -> Result<(), Failure> {
        if password.is_some() || self.found.get(credentials::PASSWORD).is_some() {
            let address = cluster.endpoint();
            let mut values = vec![
                (credentials::ADDRESS, &*address),
                (credentials::USERNAME, user),
                (credentials::CA, ca),
            ];
            values.extend(password.map(|password| (credentials::PASSWORD, password.expose())));
            self.write(&values, fate).await?;
        }
        Ok(())
    }

    /// Gives the Secret's version. It is replaced and not applied, so that a password which somebody
    /// has changed since it was read is not overwritten.
    pub(crate) async fn write(
        self,
        values: &[(&str, &str)],
        fate: Fate,
    ) -> Result<String, Failure> {
        let Self { found: Found { api, name, secret: old }, labels, owner } = self;
        let mut new = old.clone().unwrap_or_default();
        new.metadata.name = Some(name.clone());
        new.labels_mut().extend(labels);
        let mut owners = new.owner_references().to_vec();
        owners.retain(|it| owner.as_ref().is_none_or(|own| it.kind != own.kind));
        owners.extend(owner.filter(|_| fate == Fate::GoesWithOwner));
        new.metadata.owner_references = Some(owners).filter(|owners| !owners.is_empty());
        let values = values
            .iter()
            .map(|(key, value)| (key.to_string(), ByteString(value.as_bytes().into())));
        new.data.get_or_insert_default().extend(values);

        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        let written = match old {
            Some(old) if old == new => Ok(old),
            Some(_) => api.replace(&name, &params, &new).await,
            None => api.create(&params, &new).await,
        };
        let written = written.map_err(|error| match error {
            kube::Error::Api(status) if status.is_forbidden() => {
                Failure::Refused(Reason::WaitingForSecret.because(&status.message))
            }
            error => error.into(),
        })?;
        Ok(written.resource_version().unwrap_or_default())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    GoesWithOwner,
    Stays,
}

/// Has a resource reconciled when one of the Secrets that `names` gives for it changes. Only
/// metadata is watched, so the Secrets of others never enter the operator.
pub(crate) fn follow<K: Reported>(
    controller: Controller<Guarded<K>>,
    secrets: Api<PartialObjectMeta<Secret>>,
    names: fn(&K) -> Vec<String>,
) -> Controller<Guarded<K>> {
    let store = controller.store();
    controller.watches(secrets, watcher::Config::default(), move |secret| {
        let uses_it = |resource: &K| {
            resource.meta().namespace == secret.metadata.namespace
                && names(resource).contains(&secret.name_any())
        };
        let users = store.state().into_iter().filter(|it| it.0.as_ref().is_ok_and(uses_it));
        users.map(|it| ObjectRef::from_obj(&*it)).collect::<Vec<_>>()
    })
}
