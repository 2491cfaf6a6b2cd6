//! Giving the buffer's space back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use runnel_model::{limits, time};
use runnel_storage::{Fate, PayloadKey, codec};

use super::{
    Buffer,
    records::{Ledger, MARKS, Mark, SET_ASIDE, key},
};
use crate::error::{Result, blocking};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const FORGETTING_WRITERS_INTERVAL: Duration = Duration::from_hours(1);
const MARKS_PER_COMMIT: usize = 1_000;

impl Buffer {
    /// Ends only with a failure of the disk.
    pub(super) async fn run_upkeep(self: Arc<Self>) -> Result<()> {
        let mut forgot_writers: Option<Instant> = None;
        loop {
            let (buffer, Ledger { head, version, .. }) = (self.clone(), self.committed()?);
            let reclaim = move || Ok(buffer.store.reclaim(|_, key| buffer.fate(key, head))?);
            let reclaimed = blocking(reclaim)
                .await
                .inspect_err(|error| tracing::error!(%error, "cannot give disk space back"));
            if forgot_writers.is_none_or(|at| at.elapsed() >= FORGETTING_WRITERS_INTERVAL) {
                self.forget_writers().await?;
                forgot_writers = Some(Instant::now());
            }
            if !matches!(reclaimed, Ok(1..)) {
                self.until(|ledger| ledger.version > version).await?;
                tokio::time::sleep(UPKEEP_INTERVAL).await;
            }
        }
    }

    fn fate(&self, payload: &PayloadKey, head: u64) -> Fate {
        if payload.entry >= head {
            return Fate::Pinned;
        }
        match self.records.get(&key(SET_ASIDE, payload.entry)) {
            Ok(None) => Fate::Dead,
            Ok(Some(_)) | Err(_) => Fate::Settled,
        }
    }

    /// A retry that is older than the window is refused, so its mark is not needed.
    async fn forget_writers(self: &Arc<Self>) -> Result<()> {
        let before_nanos = time::now() - time::nanos(limits::WRITER_MEMORY);
        let is_old = move |mark: &[u8]| {
            codec::decode::<Mark>(mark).is_ok_and(|it| it.seen_nanos < before_nanos)
        };
        loop {
            let marks = self.records.clone();
            let old = blocking(move || {
                let old = marks
                    .scan(MARKS, ..)
                    .filter(|it| it.as_ref().ok().is_none_or(|(_, mark)| is_old(mark)));
                old.take(MARKS_PER_COMMIT).map(|it| Ok(it?.0)).collect::<Result<Vec<_>>>()
            });
            let old = old.await?;
            if old.is_empty() {
                return Ok(());
            }
            self.forget(&old, is_old).await?;
        }
    }
}
