//! `Fetch`. No fetch session is ever granted, so each request names all of its partitions.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use futures::future::{join_all, select_all};
use itertools::Itertools;
use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest, FetchResponse,
        fetch_request::FetchPartition,
        fetch_response::{FetchableTopicResponse, PartitionData},
    },
};
use runnel_auth::Direction;
use runnel_catalog::{GroupId, Stream};
use runnel_env::Instant;
use runnel_error::{Result, blocking};
use runnel_kafka::{Deletions, Fetched, group::Outcome};
use runnel_listener::{Purpose, Reservation};
use runnel_model::{PartitionId, kafka};
use runnel_partitions::{LocateBatches, OffsetToLocate, WaitForAppend};
use runnel_proto::Reason;
use runnel_region::{Batch, Log, StoredRows};
use tokio::time::timeout;

use crate::{
    call::Call,
    codes,
    topics::{TopicPartition, Topics},
};

const MAX_RESPONSE_BYTES: usize = 4 << 20;
const MAX_WAIT: Duration = Duration::from_secs(30);
/// How long a region has to locate its batches. One that is down must not hold up the others for
/// long.
const LOCATE_TIMEOUT_HEARTBEATS: u32 = 4;
/// How many cells are encoded as Kafka records at a time.
const SLICE_CELLS: usize = 1 << 15;
/// About how many times larger rows are as JSON than as they are stored.
const JSON_GROWTH_FACTOR: usize = 4;

/// Each partition's log, and its batches from the requested offset on.
type Located = HashMap<PartitionId, Outcome<(Log, Vec<Batch>)>>;

/// The requested offsets, by region.
type Offsets = HashMap<usize, Vec<OffsetToLocate>>;

impl Call<'_> {
    /// Returns the response, and the reservation for its memory.
    pub(crate) async fn fetch(
        self,
        request: FetchRequest,
        held: &Reservation,
    ) -> Result<(FetchResponse, Reservation)> {
        let topics = self.topics().await?;
        let meter = self.services.authorizer.meter(&topics.rights, Direction::Read);
        if !meter
            .is_paid_within(
                Duration::from_millis(at_least_zero(request.max_wait_ms) as u64).min(MAX_WAIT),
            )
            .await
        {
            // Clients accept a response without partitions only if it says that they were slowed.
            return Ok((FetchResponse::default().with_throttle_time_ms(1), Reservation::default()));
        }
        let mut bytes_left = at_least_zero(request.max_bytes).min(MAX_RESPONSE_BYTES);
        let mut located = self.long_poll(&topics, &request, bytes_left).await;

        let likely_bytes = (stored_bytes(&located) * JSON_GROWTH_FACTOR).min(MAX_RESPONSE_BYTES);
        let reservation =
            self.connection.memory().reserve(Purpose::Reply, likely_bytes, held).await?;
        let mut response = FetchResponse::default();
        let mut is_empty = true;
        for topic in request.topics {
            let mut partitions = Vec::new();
            for requested in &topic.partitions {
                let limit_bytes = at_least_zero(requested.partition_max_bytes).min(bytes_left);
                let read = async {
                    let source = topics.partition_to_read(&topic.topic, requested.partition)?;
                    let found = located.remove(&source.partition);
                    let (log, batches) = found.unwrap_or(Err(ResponseError::InvalidRequest))?;
                    let records = match to_locate(&source, requested).within(log) {
                        None => Err(ResponseError::OffsetOutOfRange),
                        Some(_) if limit_bytes == 0 && !is_empty => Ok(Bytes::new()),
                        Some(offset) => self
                            .records(source, batches, offset, limit_bytes)
                            .await
                            .map_err(codes::of_partition),
                    };
                    // Only the response's first record may be over the limits.
                    let fits = |records: &Bytes| is_empty || records.len() <= limit_bytes;
                    Ok((
                        log,
                        records.map(|records| if fits(&records) { records } else { Bytes::new() }),
                    ))
                };
                let data = partition_data(read.await).with_partition_index(requested.partition);
                let bytes = data.records.as_ref().map_or(0, Bytes::len);
                bytes_left = bytes_left.saturating_sub(bytes);
                is_empty &= bytes == 0;
                meter.count(bytes);
                partitions.push(data);
            }
            response.responses.push(
                FetchableTopicResponse::default()
                    .with_topic(topic.topic)
                    .with_partitions(partitions),
            );
        }
        Ok((response, reservation))
    }

    /// Locates the requested batches. It waits until they reach the request's `min_bytes`, or its
    /// `max_wait_ms` has passed, or any partition has an error.
    async fn long_poll(
        self,
        topics: &Topics,
        request: &FetchRequest,
        limit_bytes: usize,
    ) -> Located {
        let mut offsets = Vec::new();
        let mut wait =
            Duration::from_millis(at_least_zero(request.max_wait_ms) as u64).min(MAX_WAIT);
        for topic in &request.topics {
            for requested in &topic.partitions {
                match topics.partition_to_read(&topic.topic, requested.partition) {
                    Ok(source) => offsets.push((source.region, to_locate(&source, requested))),
                    Err(_) => wait = Duration::ZERO,
                }
            }
        }
        let offsets =
            offsets.into_iter().unique_by(|(_, offset)| offset.partition).into_group_map();

        let deadline = self.services.env.now() + wait;
        let mut located = self.locate(&offsets, limit_bytes).await;
        while stored_bytes(&located) < at_least_zero(request.min_bytes).min(limit_bytes)
            && !has_error(&offsets, &located)
            && self.wait_for_append(&offsets, &located, deadline).await
        {
            located = self.locate(&offsets, limit_bytes).await;
        }
        located
    }

    /// Calls each region's leader for the batches at these offsets.
    async fn locate(self, offsets: &Offsets, limit_bytes: usize) -> Located {
        let call = async |region: usize, in_region: &[OffsetToLocate]| {
            let locate = LocateBatches {
                region,
                wanted: in_region.to_vec(),
                limit_bytes: limit_bytes.max(1) as u64,
            };
            let response = timeout(
                self.services.timing.heartbeats(LOCATE_TIMEOUT_HEARTBEATS),
                self.services.router.call_leader(GroupId::Region(region), locate),
            )
            .await;
            let partitions = in_region.iter().map(|offset| offset.partition);
            match response
                .map_err(|_| ResponseError::NotLeaderOrFollower)
                .and_then(|outcome| outcome.map_err(codes::of_partition))
            {
                Ok(found) => partitions.zip(found.into_iter().map(Ok)).collect_vec(),
                Err(code) => partitions.map(|partition| (partition, Err(code))).collect(),
            }
        };
        let calls =
            offsets.iter().map(|(region, in_region)| call(*region, in_region)).collect_vec();
        join_all(calls).await.into_iter().flatten().collect()
    }

    /// Waits for an append to any of the partitions. Returns whether to locate the batches again.
    async fn wait_for_append(
        self,
        offsets: &Offsets,
        located: &Located,
        deadline: Instant,
    ) -> bool {
        let wait = deadline.saturating_duration_since(self.services.env.now());
        let call = |(&region, in_region): (&usize, &Vec<OffsetToLocate>)| {
            let end = |OffsetToLocate { partition, .. }: &OffsetToLocate| {
                let (log, _) = located.get(partition)?.as_ref().ok()?;
                Some((*partition, log.end))
            };
            let request =
                WaitForAppend { region, ends: in_region.iter().filter_map(end).collect(), wait };
            Box::pin(self.services.router.call_leader(GroupId::Region(region), request))
        };
        let calls = offsets.iter().map(call).collect_vec();
        if calls.is_empty() {
            tokio::time::sleep(wait).await;
            return false;
        }
        let appended = self.services.stopping.run_until_cancelled(timeout(wait, select_all(calls)));
        !wait.is_zero()
            && matches!(appended.await, Some(Ok(_)))
            && self.services.env.now() < deadline
    }

    /// Reads the batches, and encodes their rows from `offset` on as Kafka records.
    async fn records(
        self,
        source: TopicPartition,
        batches: Vec<Batch>,
        offset: u64,
        limit_bytes: usize,
    ) -> Result<Bytes> {
        if batches.is_empty() {
            return Ok(Bytes::new());
        }
        let keys = batches.iter().map(|batch| batch.payload_key(source.partition)).collect();
        match self.services.regions.payloads(source.region, keys).await {
            // The batches have been removed or repacked meanwhile. The client's next fetch finds out which.
            Err(error) if error.reason == Reason::NotFound => Ok(Bytes::new()),
            Err(error) => Err(error),
            Ok(payloads) => {
                blocking(&self.services.env, move || {
                    encode(&source.stream, &batches, payloads, offset, limit_bytes)
                })
                .await
            }
        }
    }
}

fn encode(
    stream: &Stream,
    batches: &[Batch],
    payloads: Vec<StoredRows>,
    offset: u64,
    limit_bytes: usize,
) -> Result<Bytes> {
    let mutability = &stream.layout.mutability;
    // A tombstone says nothing without a key, so a row that has none shows `_deleted` instead.
    let mut fields = stream.layout.schema.columns()[1..].iter();
    let is_records = fields.all(|column| kafka::COLUMNS.contains(&&*column.name));
    let has_tombstones = mutability.deletes && (is_records || !mutability.key.is_empty());
    let schema =
        if has_tombstones { stream.layout.schema.clone() } else { stream.layout.log_schema() };
    let mut fetched = Fetched::new(limit_bytes);
    let slice_rows = SLICE_CELLS.div_ceil(schema.columns().len());
    for (batch, payload) in batches.iter().zip(payloads) {
        let rows = batch.decode(&payload)?.batch;
        let offsets = batch.offsets();
        let first =
            offsets.values().partition_point(|row_offset| row_offset.cast_unsigned() < offset);
        for (start, offsets) in
            (first..).step_by(slice_rows).zip(offsets.values()[first..].chunks(slice_rows))
        {
            let stored = rows.slice(start, offsets.len());
            let deletions = has_tombstones.then(|| Deletions::new(&stored, &mutability.key));
            fetched.add(&schema.align(&stored)?, offsets, deletions)?;
            if fetched.is_full() {
                return Ok(fetched.finish());
            }
        }
    }
    Ok(fetched.finish())
}

fn partition_data(read: Outcome<(Log, Outcome<Bytes>)>) -> PartitionData {
    let (start, end) = read
        .as_ref()
        .map_or((-1, -1), |(log, _)| (log.kept.offset.cast_signed(), log.end_offset.cast_signed()));
    let records = read.and_then(|(_, records)| records);
    PartitionData::default()
        .with_log_start_offset(start)
        .with_high_watermark(end)
        .with_last_stable_offset(end)
        .with_error_code(codes::code(&records))
        .with_records(Some(records.unwrap_or_default()))
}

/// A negative offset wraps to one that no partition reaches, and so is out of range.
fn to_locate(source: &TopicPartition, requested: &FetchPartition) -> OffsetToLocate {
    OffsetToLocate {
        partition: source.partition,
        skips_expired: source.stream.kafka.is_compacted,
        offset: requested.fetch_offset.cast_unsigned(),
        limit_bytes: at_least_zero(requested.partition_max_bytes) as u64,
    }
}

fn has_error(offsets: &Offsets, located: &Located) -> bool {
    offsets.values().flatten().any(|requested| match located.get(&requested.partition) {
        Some(Ok((log, _))) => requested.within(*log).is_none(),
        _ => true,
    })
}

fn stored_bytes(located: &Located) -> usize {
    located
        .values()
        .flatten()
        .flat_map(|(_, batches)| batches)
        .map(|batch| batch.summary.bytes as usize)
        .sum()
}

fn at_least_zero(number: i32) -> usize {
    number.max(0) as usize
}
