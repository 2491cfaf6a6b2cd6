//! Writes the Secrets that the operator creates.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{Client, Resource, ResourceExt, api::PostParams};
use runnel_crds::DeletionPolicy;
use runnel_model::{Password, credentials};

use super::reader::SecretReader;
use crate::{
    error::Failure,
    names::{self, CLUSTER_LABEL, ClusterName, FIELD_MANAGER},
    status::problem::{Problem, Reason},
};

/// A Secret that the operator maintains for a resource. It may not exist yet.
pub(crate) struct ManagedSecret {
    pub(crate) current: SecretReader,
    labels: BTreeMap<String, String>,
    owner: Option<OwnerReference>,
}

impl ManagedSecret {
    /// Fetches the Secret `name` from the cluster's namespace, and [adopts](Self::adopt) it for
    /// `resource`.
    pub(crate) async fn fetch(
        client: &Client,
        cluster: &ClusterName,
        name: &str,
        resource: &impl Resource<DynamicType = ()>,
    ) -> Result<Self, Failure> {
        let current = SecretReader::fetch(client, &cluster.namespace, name).await?;
        Self::adopt(current, (CLUSTER_LABEL, &cluster.name), resource)
    }

    /// Takes charge of a Secret. Fails if it exists without `owner_label`, since it is then someone
    /// else's.
    pub(crate) fn adopt(
        mut current: SecretReader,
        owner_label: (&str, &str),
        resource: &impl Resource<DynamicType = ()>,
    ) -> Result<Self, Failure> {
        let (label, value) = owner_label;
        let owner = resource.controller_owner_ref(&());
        if let Some(secret) = &mut current.secret {
            if secret.labels().get(label).is_none_or(|actual| actual != value) {
                return Err(Failure::Refused(Reason::NameConflict.because(format!(
                    "Secret {} exists and is not {value}'s; delete it, or label it {label}={value} to have it adopted", current.name
                ))));
            }
            // A resource that is deleted and created again must not inherit the old password, even
            // if garbage collection has not yet removed the old Secret.
            let is_of_predecessor = |other: &OwnerReference| {
                owner.as_ref().is_some_and(|own| other.kind == own.kind && other.uid != own.uid)
            };
            if secret.owner_references().iter().any(is_of_predecessor) {
                secret.data = None;
            }
        }
        Ok(Self { current, labels: names::labels(owner_label), owner })
    }

    /// Returns the password in the Secret, which users may edit. Generates one if the Secret has
    /// none.
    pub(crate) fn password(&self) -> Result<Password, Problem> {
        match self.current.get(credentials::PASSWORD) {
            Some(_) => self.current.password(credentials::PASSWORD),
            None => Ok(Password::generate()),
        }
    }

    /// Writes what an application needs to connect. If `password` is `None`, a Secret that has a
    /// password keeps it and gets the other values, and one that has none is not written.
    pub(crate) async fn write_credentials(
        self,
        cluster: &ClusterName,
        user: &str,
        password: Option<&Password>,
        ca: &str,
        policy: DeletionPolicy,
    ) -> Result<(), Failure> {
        if password.is_some() || self.current.get(credentials::PASSWORD).is_some() {
            let address = cluster.endpoint();
            let mut values = vec![
                (credentials::ADDRESS, &*address),
                (credentials::USERNAME, user),
                (credentials::CA, ca),
            ];
            values.extend(password.map(|password| (credentials::PASSWORD, password.expose())));
            self.write(&values, policy).await?;
        }
        Ok(())
    }

    /// Sets `values` in the Secret, and returns its resource version. With `DeletionPolicy::Delete`
    /// the Secret gets an owner reference, so that Kubernetes deletes it with its resource.
    ///
    /// This uses `replace` and not server-side apply. It therefore fails with a conflict, instead
    /// of overwriting a password that someone has changed since the Secret was fetched.
    pub(crate) async fn write(
        self,
        values: &[(&str, &str)],
        policy: DeletionPolicy,
    ) -> Result<String, Failure> {
        let Self { current: SecretReader { api, name, secret: old }, labels, owner } = self;
        let mut new = old.clone().unwrap_or_default();
        new.metadata.name = Some(name.clone());
        new.labels_mut().extend(labels);
        let mut owners = new.owner_references().to_vec();
        owners.retain(|other| owner.as_ref().is_none_or(|own| other.kind != own.kind));
        owners.extend(owner.filter(|_| policy == DeletionPolicy::Delete));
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
