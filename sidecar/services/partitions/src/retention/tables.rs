//! Retention for tables. Their rows expire one by one, and readers skip those that have. This deletes
//! them, to free their space.

use std::{collections::HashMap, time::Duration};

use runnel_cluster::RegionLeader;
use runnel_env::Instant;
use runnel_error::{Result, blocking};
use runnel_language::KeyRange;
use runnel_model::PartitionId;
use runnel_region::{Command, PageLimits, RowShape};

use crate::service::Partitions;

/// How often a leader checks whether a table is due for a scan.
const CHECK_INTERVAL_HEARTBEATS: u32 = 4;
/// A scan reads the whole table, so it runs only this many times in each retention period.
const SCANS_PER_RETENTION: u32 = 4;

impl Partitions {
    /// Deletes the expired rows of the tables in `leader`'s region. Never returns.
    pub async fn expire_table_rows(&self, leader: &RegionLeader) {
        let mut last_scans: HashMap<PartitionId, Instant> = HashMap::new();
        loop {
            tokio::time::sleep(self.timing.heartbeats(CHECK_INTERVAL_HEARTBEATS)).await;
            let state = leader.state();
            let catalog = self.catalog.local();
            last_scans.retain(|partition, _| state.find_log(*partition).is_some());
            let partitions: Vec<_> =
                state.logs().map(|(id, _)| id).filter(|id| id.copy_for.is_none()).collect();
            for partition in partitions {
                if let Some(table) =
                    catalog.streams.get(partition.stream).filter(|stream| stream.is_table())
                    && let Some(retention) = table.retention.ms.map(Duration::from_millis)
                    && last_scans.get(&partition).is_none_or(|last| {
                        self.env.elapsed(*last) >= retention / SCANS_PER_RETENTION
                    })
                {
                    last_scans.insert(partition, self.env.now());
                    leader.log_failure(
                        "expire a table's rows",
                        self.delete_expired_rows(leader, partition).await,
                    );
                }
            }
        }
    }

    #[tracing::instrument(level = "debug", skip_all, fields(region = leader.index, stream = %partition.stream))]
    async fn delete_expired_rows(
        &self,
        leader: &RegionLeader,
        partition: PartitionId,
    ) -> Result<()> {
        // Deleting cannot be undone, so this confirms that the limit has not just been raised.
        let now_nanos = self.env.unix_nanos();
        let catalog = self.catalog.current().await?;
        let Some(table) = catalog.streams.get(partition.stream) else { return Ok(()) };
        let before_nanos = table.oldest_row_nanos(now_nanos);
        let limits = PageLimits::of(RowShape::of(&table.layout.schema), 1);
        let mut remaining_keys = Some(KeyRange::ALL);
        while let Some(keys) = remaining_keys {
            let rows = leader.table(partition, Some(before_nanos));
            let page = blocking(&self.env, move || rows.page(&keys, limits)).await?;
            if !page.expired.is_empty() {
                leader
                    .commit(Command::DeleteExpiredRows {
                        partition,
                        keys: page.expired,
                        before_nanos,
                    })
                    .await?;
            }
            remaining_keys = page.rest;
        }
        Ok(())
    }
}
