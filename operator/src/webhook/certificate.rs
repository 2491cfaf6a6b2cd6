//! The webhook's certificate. Every replica serves the webhook, so each issues its own certificate
//! from an authority that they share through a Secret.
//!
//! The chart leaves `caBundle` out and the operator alone sets it, so a GitOps tool sees no drift.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    ByteString, api::admissionregistration::v1::MutatingWebhookConfiguration, jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use runnel_certificates::{authority::Authority, key_pair::KeyPair};
use runnel_crds::DeletionPolicy;
use serde_json::json;
use tokio_rustls::TlsAcceptor;

use crate::{
    error::Failure,
    names::FIELD_MANAGER,
    secrets::{managed::ManagedSecret, reader::SecretReader},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const LIFETIME: Duration = Duration::from_hours(30 * 24);
const OPERATOR_LABEL: &str = "runnel.dev/operator";

/// The certificate that this replica presents to the API server.
pub(super) struct ServingCertificate {
    client: Client,
    /// The name of the webhook's Service and of its MutatingWebhookConfiguration.
    name: String,
    acceptor: Mutex<Option<TlsAcceptor>>,
}

impl ServingCertificate {
    pub(super) fn new(client: Client, name: String) -> Self {
        Self { client, name, acceptor: Mutex::default() }
    }

    /// Returns `None` until the API server has been told to trust the authority.
    pub(super) fn acceptor(&self) -> Option<TlsAcceptor> {
        self.acceptor.lock().clone()
    }

    /// Issues the certificate and keeps renewing it, until the future is dropped.
    pub(super) async fn maintain(&self) {
        let mut current = None;
        loop {
            let renewal = self.renew_if_needed(&mut current);
            let delay = match tokio::time::timeout(CHECK_INTERVAL, renewal).await {
                Ok(Ok(())) => CHECK_INTERVAL,
                Ok(Err(error)) => {
                    tracing::warn!(%error, "cannot keep the webhook's certificate");
                    RETRY_DELAY
                }
                Err(_timed_out) => RETRY_DELAY,
            };
            tokio::time::sleep(delay).await;
        }
    }

    async fn renew_if_needed(&self, current: &mut Option<KeyPair>) -> Result<(), Failure> {
        let authority = self.trusted_authority().await?;
        let now = Timestamp::now();
        let names = [format!("{}.{}.svc", self.name, self.client.default_namespace())];
        if current.as_ref().is_none_or(|pair| !authority.is_current(pair, &names, LIFETIME, now)) {
            let pair = authority.issue(&names, LIFETIME, now)?;
            *self.acceptor.lock() = Some(Arc::new(pair.server_config()?).into());
            *current = Some(pair);
        }
        Ok(())
    }

    /// Returns the shared authority, after making sure that the webhook's `caBundle` has it.
    async fn trusted_authority(&self) -> Result<Authority, Failure> {
        let Self { client, name, .. } = self;
        let api = Api::<MutatingWebhookConfiguration>::all(client.clone());
        let configuration = api.get(name).await?;
        let secret =
            SecretReader::fetch(client, client.default_namespace(), &format!("{name}-webhook"))
                .await?;
        let secret = ManagedSecret::adopt(secret, (OPERATOR_LABEL, name), &configuration)?;
        let authority =
            secret.ensure_authority(None, DeletionPolicy::Delete, Timestamp::now()).await?;

        let bundle = Some(ByteString(authority.trusted().into()));
        for hook in configuration
            .webhooks
            .iter()
            .flatten()
            .filter(|hook| hook.client_config.ca_bundle != bundle)
        {
            let patch = json!({ "webhooks": [{ "name": hook.name, "clientConfig": { "caBundle": bundle } }] });
            let params =
                PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
            api.patch(name, &params, &Patch::Strategic(patch)).await?;
        }
        Ok(authority)
    }
}
