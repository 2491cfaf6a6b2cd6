//! A table's rows expire one by one, and readers pass over those that have. This gives their space back.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use runnel_language::KeyRange;
use runnel_model::{PartitionId, time};

use crate::{
    error::{Result, blocking},
    region::{Command, PageLimits, RegionLeader, Shape},
    upkeep::log_failure,
};

const INTERVAL_BEATS: u32 = 4;
/// A sweep reads the whole table, so it is done only so often in the time that a row is kept.
const SWEEPS_PER_RETENTION: u32 = 4;

impl RegionLeader {
    pub(crate) async fn run_sweeps(&self) {
        let mut swept: HashMap<PartitionId, Instant> = HashMap::new();
        loop {
            tokio::time::sleep(self.node.pace().beats(INTERVAL_BEATS)).await;
            let (state, catalog) = (self.state(), self.node.catalog.state());
            swept.retain(|partition, _| state.find_log(*partition).is_some());
            let partitions: Vec<_> =
                state.logs().map(|(it, _)| it).filter(|it| it.copy_for.is_none()).collect();
            for partition in partitions {
                if let Some(table) =
                    catalog.streams.get(partition.stream).filter(|it| it.is_table())
                    && let Some(kept) = table.retention.ms.map(Duration::from_millis)
                    && swept
                        .get(&partition)
                        .is_none_or(|last| last.elapsed() >= kept / SWEEPS_PER_RETENTION)
                {
                    swept.insert(partition, Instant::now());
                    log_failure(self.sweep(partition).await);
                }
            }
        }
    }

    async fn sweep(&self, partition: PartitionId) -> Result<()> {
        // There is no way back, and the limit may just have been raised.
        let (now_nanos, catalog) = (time::now(), self.node.current_catalog().await?);
        let Some(table) = catalog.streams.get(partition.stream) else { return Ok(()) };
        let (before_nanos, limits) =
            (table.oldest_row_nanos(now_nanos), PageLimits::of(Shape::of(&table.layout.schema), 1));
        let mut rest = Some(KeyRange::ALL);
        while let Some(keys) = rest {
            let rows = self.table(partition, Some(before_nanos));
            let page = blocking(move || rows.page(&keys, limits)).await?;
            if !page.expired.is_empty() {
                self.run(Command::Sweep { partition, keys: page.expired, before_nanos }).await?;
            }
            rest = page.rest;
        }
        Ok(())
    }
}
