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
                    self.log_failure("expire a table's rows", self.sweep(partition).await);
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

#[cfg(test)]
mod tests {
    use arrow::array::record_batch;
    use uuid::Uuid;

    use super::*;
    use crate::{
        Gate, Settings,
        access::Caller,
        statement::Script,
        write::{Destination, Session, Write},
    };

    #[tokio::test]
    async fn expired_rows_leave_the_store_and_the_others_stay() {
        let folder = tempfile::tempdir().unwrap();
        let gate = Gate::open(Settings::new(folder.path())).await.unwrap();
        let node = gate.node().unwrap();
        let batch = record_batch!(("n", Int64, [1, 2])).unwrap();
        let write = Write {
            stream: "rows".parse().unwrap(),
            writer: Uuid::new_v4(),
            sequence: 1,
            batch,
            encoded: None,
        };
        node.session(Caller::trusted()).submit(write, Instant::now()).await.unwrap().await.unwrap();
        let text = "lasting := rows -> (backfill) -> (store table by n retention 1d)
            brief := rows -> (backfill) -> (store table by n retention 1ms)";
        drop(
            node.execute(
                &Caller::trusted(),
                &Script::parse(text.into(), String::new()).unwrap(),
                0,
            )
            .await
            .unwrap(),
        );

        // The rows that were ever written to it, and those that it has in the store.
        let counts = |name: &str| {
            let catalog = node.catalog.state();
            let table = catalog.stream(&name.parse().unwrap()).unwrap();
            let (replica, partition) = (
                node.region_replica(catalog.region_of(table, 0)).unwrap(),
                PartitionId::new(table.id, 0),
            );
            let (state, task) = (replica.state(), &catalog.stage(table.id)[0]);
            let written = state.progress(&task.input).map_or(0, |it| it.rows_out);
            assert_eq!(state.log(partition).end, 0, "changes that nobody reads are not logged");
            let page = replica
                .table(partition, None)
                .page(&KeyRange::ALL, PageLimits { rows: 9, bytes: 999 });
            (written, page.unwrap().records.len())
        };
        let deadline = Instant::now() + Duration::from_mins(1);
        while [counts("brief"), counts("lasting")] != [(2, 0), (2, 2)] {
            assert!(Instant::now() < deadline, "the rows were not swept");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
