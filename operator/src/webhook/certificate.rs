//! The webhook's certificate. The replicas share an authority, and each issues itself one from that.
//!
//! The chart leaves `caBundle` out and the operator alone sets it, so a GitOps tool sees no drift.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    ByteString, api::admissionregistration::v1::MutatingWebhookConfiguration, jiff::Timestamp,
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::Webhook;
use crate::{
    certificates::{Authority, KeyPair},
    controller::Failure,
    names::FIELD_MANAGER,
    secrets::{Fate, Found, Kept},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const LIFETIME: Duration = Duration::from_hours(30 * 24);
const OPERATOR_LABEL: &str = "runnel.dev/operator";

impl Webhook {
    pub(super) async fn keep_certificate(&self) {
        let mut shown = None;
        loop {
            let pause = match tokio::time::timeout(CHECK_INTERVAL, self.check(&mut shown)).await {
                Ok(Ok(())) => CHECK_INTERVAL,
                Ok(Err(error)) => {
                    tracing::warn!(%error, "cannot keep the webhook's certificate");
                    RETRY_PAUSE
                }
                Err(_timed_out) => RETRY_PAUSE,
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn check(&self, shown: &mut Option<KeyPair>) -> Result<(), Failure> {
        let (authority, now) = (self.trusted_authority().await?, Timestamp::now());
        let names = [format!("{}.{}.svc", self.settings.name, self.client.default_namespace())];
        if shown.as_ref().is_none_or(|pair| !authority.stands_by(pair, &names, LIFETIME, now)) {
            let pair = authority.issue(&names, LIFETIME, now)?;
            *self.tls.lock() = Some(Arc::new(pair.server_config()?).into());
            *shown = Some(pair);
        }
        Ok(())
    }

    async fn trusted_authority(&self) -> Result<Authority, Failure> {
        let (client, name) = (&self.client, &self.settings.name);
        let api = Api::<MutatingWebhookConfiguration>::all(client.clone());
        let configuration = api.get(name).await?;
        let secret =
            Found::read(client, client.default_namespace(), &format!("{name}-webhook")).await?;
        let secret = Kept::adopt(secret, (OPERATOR_LABEL, name), &configuration)?;
        let authority = secret.authority(None, Fate::GoesWithOwner, Timestamp::now()).await?;

        let bundle = Some(ByteString(authority.trusted().into()));
        for hook in configuration
            .webhooks
            .iter()
            .flatten()
            .filter(|it| it.client_config.ca_bundle != bundle)
        {
            let patch = json!({ "webhooks": [{ "name": hook.name, "clientConfig": { "caBundle": bundle } }] });
            let params =
                PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
            api.patch(name, &params, &Patch::Strategic(patch)).await?;
        }
        Ok(authority)
    }
}
