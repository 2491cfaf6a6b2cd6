//! Leader election through a Kubernetes Lease, so that one replica at a time runs the controllers.
//!
//! A leader stops at the first renewal that fails, and then competes for the Lease again. Two
//! leaders may overlap for a moment. That is harmless, because every step of a reconcile is safe to
//! repeat.

use std::time::Duration;

use kube::{Client, Config};
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, Result};
use tokio::time::{sleep, timeout};

use crate::settings::Settings;

const LEASE_SECONDS: u64 = 15;
/// The lease is renewed when this much of it is left.
const RENEWAL_MARGIN_SECONDS: u64 = 10;
/// Shorter than the renewal margin, so that a leader whose renewal hangs stops before another one
/// starts.
const CALL_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// This replica's part in the election.
pub(crate) struct Election {
    client: Client,
    name: String,
    identity: String,
}

impl Election {
    pub(crate) fn new(mut config: Config, settings: &Settings) -> kube::Result<Self> {
        config.connect_timeout = Some(CALL_TIMEOUT);
        config.read_timeout = Some(CALL_TIMEOUT);
        Ok(Self {
            client: config.try_into()?,
            name: settings.name.clone(),
            identity: settings.identity.clone(),
        })
    }

    /// Starts `work` each time that the lease is won, and drops it as soon as the lease is lost or
    /// cannot be renewed.
    pub(crate) async fn whenever_leading<F: Future<Output = ()>>(&self, work: impl Fn() -> F) {
        loop {
            match self.acquire_and_lead(&work).await {
                Ok(()) => tracing::warn!("another replica has taken the lease"),
                Err(error) => tracing::warn!(%error, "cannot get or keep the lease"),
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// Releases the lease, so that a replica which is starting can take it at once. Does nothing if
    /// another replica holds it.
    pub(crate) async fn resign(&self) {
        let release = async { self.lease().await?.release().await };
        if !matches!(timeout(CALL_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot give up the lease, so it will run out");
        }
    }

    async fn acquire_and_lead<F: Future<Output = ()>>(&self, work: impl Fn() -> F) -> Result<()> {
        let lease = self.lease().await?;
        while !lease.changed().await? {}
        tracing::info!(identity = self.identity, "leading");
        // The lease is renewed only while `changed` is being polled.
        tokio::select! {
            biased;
            lost = lease.changed() => lost.map(drop),
            () = work() => Ok(()),
        }
    }

    async fn lease(&self) -> Result<LeaseManager> {
        LeaseManagerBuilder::new(self.client.clone(), &self.name)
            .with_namespace(self.client.default_namespace())
            .with_identity(&self.identity)
            .with_duration(LEASE_SECONDS)
            .with_grace(RENEWAL_MARGIN_SECONDS)
            .build()
            .await
    }
}
