//! Has one replica at a time reconcile. Two may overlap for a moment, which repeats work and does no harm.

use std::time::Duration;

use kube::{Client, Config};
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, Result};
use tokio::time::{sleep, timeout};

use crate::Settings;

const LEASE_SECONDS: u64 = 15;
/// The lease is renewed when this much of it is left.
const MARGIN_SECONDS: u64 = 10;
/// Within the margin, so that a leader whose renewal hangs stops before another starts.
const CALL_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Election {
    client: Client,
    name: String,
    identity: String,
}

impl Election {
    pub(crate) fn new(mut config: Config, settings: &Settings) -> kube::Result<Self> {
        (config.connect_timeout, config.read_timeout) = (Some(CALL_TIMEOUT), Some(CALL_TIMEOUT));
        Ok(Self {
            client: config.try_into()?,
            name: settings.name.clone(),
            identity: settings.identity.clone(),
        })
    }

    /// Starts `work` each time that the lease is won, and drops it as soon as the lease is in doubt.
    pub(crate) async fn whenever_leading<F: Future<Output = ()>>(&self, work: impl Fn() -> F) {
        loop {
            match self.serve_a_term(&work).await {
                Ok(()) => tracing::warn!("another replica has taken the lease"),
                Err(error) => tracing::warn!(%error, "cannot get or keep the lease"),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Lets a replica that is just starting lead at once. Does nothing to another's lease.
    pub(crate) async fn resign(&self) {
        let release = async { self.lease().await?.release().await };
        if !matches!(timeout(CALL_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot give up the lease, so it will run out");
        }
    }

    async fn serve_a_term<F: Future<Output = ()>>(&self, work: impl Fn() -> F) -> Result<()> {
        let lease = self.lease().await?;
        while !lease.changed().await? {}
        tracing::info!(identity = self.identity, "leading");
        // Waiting for a change is what renews the lease.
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
            .with_grace(MARGIN_SECONDS)
            .build()
            .await
    }
}
