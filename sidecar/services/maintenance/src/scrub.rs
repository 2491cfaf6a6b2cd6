//! Looks for damage in the background, and mends bad batches with the copies of peers.

use std::time::Duration;

use bytes::Bytes;
use runnel_catalog::GroupId;
use runnel_error::{Reason, Result, blocking, log_failure};
use runnel_storage::BadPayload;
use tokio::time::{sleep, timeout};

use crate::service::Maintenance;

/// Slow enough that writers do not notice. A pass over 100 GB takes three and a half hours.
const SCRUB_BYTES_PER_SECOND: f64 = 8e6;
/// The longest that the scrub sleeps, so that it notices if the clock is set.
const MAX_SCRUB_SLEEP: Duration = Duration::from_mins(1);
/// How soon a batch that could not be mended is tried again.
const MEND_RETRY_HEARTBEATS: u32 = 4;

impl Maintenance {
    /// Reads all of the node's data, and again `interval` after each pass. Never returns.
    pub async fn scrub(self, interval: Duration) {
        loop {
            let since = self.store.last_scrub_nanos().filter(|_| !self.store.is_scrubbing());
            let rested =
                since.map(|nanos| Duration::from_nanos(self.env.unix_nanos().abs_diff(nanos)));
            if let Some(left) = rested.and_then(|rested| interval.checked_sub(rested)) {
                sleep(left.min(MAX_SCRUB_SLEEP)).await;
                continue;
            }
            let store = self.store.clone();
            let read = blocking(&self.env, move || Ok(store.scrub_page()?)).await;
            let pause =
                |bytes: &usize| Duration::from_secs_f64(*bytes as f64 / SCRUB_BYTES_PER_SECOND);
            let pause = read.as_ref().map_or(MAX_SCRUB_SLEEP, pause);
            log_failure("scrub the store", read.map(drop));
            sleep(pause).await;
        }
    }

    /// Mends each bad batch that the scrub or a reader finds. Never returns.
    pub async fn mend(self) {
        let mut bad_payloads = self.store.bad_payloads();
        while let Ok(all) =
            bad_payloads.wait_for(|all| !all.is_empty()).await.map(|all| all.clone())
        {
            for bad in all {
                log_failure("mend a batch", self.mend_batch(&bad).await);
            }
            let _ = timeout(self.timing.heartbeats(MEND_RETRY_HEARTBEATS), bad_payloads.changed())
                .await;
        }
    }

    async fn mend_batch(&self, bad: &BadPayload) -> Result<()> {
        let replica =
            self.replicas.regions().find(|replica| replica.id().namespace() == bad.namespace);
        let Some(replica) = replica else {
            self.store.forget_bad_payload(bad);
            return Ok(());
        };
        // Until its entry is applied, the key may yet be written with other rows.
        if bad.key.entry >= replica.applied_end() || replica.divergence().is_some() {
            return Ok(());
        }
        let mut is_needed = replica.state().holds(&bad.key);
        let local = replica.clone();
        let key = bad.key;
        let is_unused = move || Ok(key.entry < local.first_entry()? && !local.has_batch(&key)?);
        // No peer need have these rows, and every scrub would find them again.
        if is_needed && blocking(&self.env, is_unused).await? && replica.state().holds(&key) {
            return Ok(self.store.mend(bad, Bytes::new()).await?);
        }
        let copies = self.catalog.local().topology.replicas(GroupId::Region(replica.index));
        for peer in copies.iter().filter(|copy| copy.id != replica.id()) {
            match self.regions.payload_on(peer.node, replica.index, bad.key).await {
                Ok(rows) => {
                    self.store.mend(bad, rows).await?;
                    tracing::info!(
                        region = replica.index,
                        entry = bad.key.entry,
                        "mended a batch from a peer"
                    );
                    return Ok(());
                }
                // The peer is ahead, and retention has removed the batch.
                Err(error) if error.reason == Reason::NotFound => is_needed = false,
                Err(error) => tracing::debug!(%error, "a peer has no sound copy of a batch"),
            }
        }
        if !is_needed {
            self.store.forget_bad_payload(bad);
        }
        Ok(())
    }
}
