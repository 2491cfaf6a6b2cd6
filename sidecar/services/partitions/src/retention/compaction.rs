//! Retention for compacted Kafka topics. A log can only lose its start, so this expires the records before
//! the oldest that is still the last of its key.

use std::{collections::HashMap, time::Duration};

use arrow::array::{Array, AsArray, RecordBatch};
use runnel_cluster::RegionLeader;
use runnel_env::Purpose;
use runnel_error::{Reason, Result, blocking};
use runnel_model::{PartitionId, kafka, time};
use runnel_region::{Boundary, Command, RegionReplica};
use xxhash_rust::xxh3::xxh3_128;

use crate::service::Partitions;

/// How often a leader checks whether a partition is due for a scan.
const CHECK_INTERVAL_HEARTBEATS: u32 = 8;
/// A scan follows this many keys. It keeps all from the first record of any further one.
const MAX_KEYS: usize = 200_000;
const SCAN_BYTES: usize = 16 << 20;
/// How long a consumer has to see a deletion. Kafka calls this `delete.retention.ms`.
const TOMBSTONE_AGE: Duration = Duration::from_hours(24);

impl Partitions {
    /// Compacts the topics in `leader`'s region. Never returns.
    pub async fn compact_topics(&self, leader: &RegionLeader) {
        // A partition is scanned again once it has doubled, so the work is proportional to what is written.
        let mut due_at_end: HashMap<PartitionId, u64> = HashMap::new();
        loop {
            tokio::time::sleep(self.timing.heartbeats(CHECK_INTERVAL_HEARTBEATS)).await;
            let state = leader.state();
            let catalog = self.catalog.local();
            due_at_end.retain(|partition, _| state.find_log(*partition).is_some());
            let is_compacted = |partition: &PartitionId| {
                partition.copy_for.is_none()
                    && catalog
                        .streams
                        .get(partition.stream)
                        .is_some_and(|stream| stream.kafka.is_compacted)
            };
            let logs: Vec<_> =
                state.logs().filter(|(partition, _)| is_compacted(partition)).collect();
            for (partition, log) in logs {
                if due_at_end.get(&partition).is_some_and(|due| log.end <= *due) {
                    continue;
                }
                match self.compact(leader, partition).await {
                    Ok(()) => drop(
                        due_at_end
                            .insert(partition, log.end + leader.state().log(partition).kept_rows()),
                    ),
                    // The rows were repacked or trimmed during the scan.
                    Err(error) if error.reason == Reason::NotFound => {}
                    failed => leader.log_failure("compact a topic", failed),
                }
            }
        }
    }

    #[tracing::instrument(level = "debug", skip_all, fields(region = leader.index, stream = %partition.stream))]
    async fn compact(&self, leader: &RegionLeader, partition: PartitionId) -> Result<()> {
        let _memory = self.env.memory().reserve(Purpose::Step, SCAN_BYTES).await?;
        let replica = leader.clone();
        let tombstones_from_nanos = self.env.unix_nanos() - time::nanos(TOMBSTONE_AGE);
        let scan = move || first_needed(&replica, partition, tombstones_from_nanos);
        let Some(kept) = blocking(&self.env, scan).await? else { return Ok(()) };
        // Expiring cannot be undone, so this confirms that compaction has not just been turned off.
        let catalog = self.catalog.current().await?;
        if !catalog.streams.get(partition.stream).is_some_and(|stream| stream.kafka.is_compacted) {
            return Ok(());
        }
        let ends = vec![(partition, kept)];
        self.record_readers(leader, &catalog, &ends).await?;
        leader.commit(Command::Expire(ends)).await
    }
}

/// The start of the first batch that must stay, unless that is the first one anyway. Blocks.
fn first_needed(
    replica: &RegionReplica,
    partition: PartitionId,
    tombstones_from_nanos: i64,
) -> Result<Option<Boundary>> {
    let log = replica.state().log(partition);
    // For a digest of each key, the start of the batch with its last record.
    let mut last_of_key = HashMap::new();
    let mut payloads = replica.payloads(partition);
    let mut next = log.first_readable();
    let mut first_kept = None;
    while next < log.end {
        for batch in replica.batches(partition, &(next..log.end))? {
            for (key, has_value) in keys(&batch.decode(&payloads.of(&batch)?)?.batch) {
                match key
                    .filter(|key| last_of_key.len() < MAX_KEYS || last_of_key.contains_key(key))
                {
                    Some(key) if has_value || batch.arrival_nanos >= tombstones_from_nanos => {
                        _ = last_of_key.insert(key, batch.start)
                    }
                    Some(key) => _ = last_of_key.remove(&key),
                    // A record without a key came by another protocol, or before the topic was compacted.
                    None => first_kept = first_kept.or(Some(batch.start)),
                }
            }
            next = batch.positions().end;
        }
    }
    let first = last_of_key
        .into_values()
        .chain(first_kept)
        .min()
        .filter(|first| *first > log.first_readable());
    first.map(|position| Ok(replica.batch_at(partition, position)?.boundary())).transpose()
}

/// A digest of each record's key, and whether the record has a value.
fn keys(rows: &RecordBatch) -> impl Iterator<Item = (Option<u128>, bool)> {
    let [keys, _, values] = kafka::COLUMNS
        .map(|name| rows.column_by_name(name).and_then(AsArray::as_binary_opt::<i32>));
    (0..rows.num_rows()).map(move |row| {
        let key = keys.filter(|keys| keys.is_valid(row)).map(|keys| xxh3_128(keys.value(row)));
        (key, values.is_some_and(|values| values.is_valid(row)))
    })
}
