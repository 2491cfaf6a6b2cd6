//! Reclaims the disk space of forwarded batches, and forgets the writers that have stopped.

use std::{sync::Arc, time::Duration};

use runnel_error::{Result, blocking, log_failure};
use runnel_storage::{Liveness, PayloadKey, codec};
use runnel_write::ProducerExpiry;
use uuid::Uuid;

use crate::{
    buffer::Buffer,
    records::{BufferState, PRODUCERS, ProducerState, SET_ASIDE, key},
};

const CLEANUP_INTERVAL: Duration = Duration::from_secs(1);
const PRODUCERS_PER_COMMIT: usize = 1_000;

impl Buffer {
    /// Cleans up whenever the buffer has changed. It returns only if the disk fails.
    pub(crate) async fn run_cleanup(self: Arc<Self>) -> Result<()> {
        let mut expiry = ProducerExpiry::default();
        loop {
            let buffer = self.clone();
            let BufferState { head, version, .. } = self.committed()?;
            let reclaim = move || Ok(buffer.store.reclaim(|_, key| buffer.liveness(key, head))?);
            let reclaimed = blocking(self.store.env(), reclaim).await;
            if let Some(cutoff_nanos) = expiry.cutoff_if_due(self.store.env()) {
                self.expire_producers(cutoff_nanos).await?;
            }
            if !matches!(reclaimed, Ok(1..)) {
                log_failure("give disk space back", reclaimed.map(drop));
                self.until(|state| state.version > version).await?;
                tokio::time::sleep(CLEANUP_INTERVAL).await;
            }
        }
    }

    /// Whether a batch's rows are still needed, if `head` is the first sequence that may be
    /// waiting.
    pub(crate) fn liveness(&self, payload: &PayloadKey, head: u64) -> Liveness {
        if payload.entry >= head {
            return Liveness::Pinned;
        }
        match self.records.get(&key(SET_ASIDE, payload.entry)) {
            Ok(None) => Liveness::Dead,
            Ok(Some(_)) | Err(_) => Liveness::Live,
        }
    }

    /// Removes the state of every writer that has not appended since `cutoff_nanos`.
    pub(crate) async fn expire_producers(&self, cutoff_nanos: i64) -> Result<()> {
        loop {
            let records = self.records.clone();
            let find_expired = move || {
                let mut expired = Vec::new();
                for record in records.scan(PRODUCERS, ..) {
                    let (writer, value) = record?;
                    let last = codec::decode::<ProducerState>(&value);
                    if last.is_ok_and(|last| last.seen_nanos < cutoff_nanos) {
                        expired.extend(Uuid::from_slice(&writer).ok());
                    }
                    if expired.len() == PRODUCERS_PER_COMMIT {
                        break;
                    }
                }
                Ok(expired)
            };
            let expired = blocking(self.store.env(), find_expired).await?;
            if expired.is_empty() {
                return Ok(());
            }
            self.forget(&expired, cutoff_nanos).await?;
        }
    }
}
