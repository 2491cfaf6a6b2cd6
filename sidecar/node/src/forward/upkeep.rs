//! Giving the buffer's space back.

use std::{sync::Arc, time::Duration};

use runnel_storage::{Fate, PayloadKey, codec};

use super::{
    Buffer,
    records::{Ledger, MARKS, Mark, SET_ASIDE, key},
};
use crate::{
    error::{Result, blocking, log_failure},
    write::Forgetting,
};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const MARKS_PER_COMMIT: usize = 1_000;

impl Buffer {
    /// Ends only with a failure of the disk.
    pub(super) async fn run_upkeep(self: Arc<Self>) -> Result<()> {
        let mut forgetting = Forgetting::default();
        loop {
            let (buffer, Ledger { head, version, .. }) = (self.clone(), self.committed()?);
            let reclaim = move || Ok(buffer.store.reclaim(|_, key| buffer.fate(key, head))?);
            let reclaimed = blocking(reclaim).await;
            if let Some(before_nanos) = forgetting.take_turn() {
                self.forget_writers(before_nanos).await?;
            }
            if !matches!(reclaimed, Ok(1..)) {
                log_failure("give disk space back", reclaimed.map(drop));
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

    async fn forget_writers(self: &Arc<Self>, before_nanos: i64) -> Result<()> {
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
