//! Fetching. No fetch session is ever granted, so each request names all that it wants.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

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
use runnel_kafka::Fetched;
use runnel_model::{PartitionId, Schema};
use runnel_proto::Reason;
use tokio::time::timeout;

use super::{Call, Outcome, Place, refusal};
use crate::{
    catalog::GroupId,
    error::{Result, blocking},
    protocol::room::{Share, Use},
    region::{AwaitGrowth, Batch, Locate, Log, Sought},
};

const ANSWER_BYTES: usize = 4 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A region that is down must not hold up the others for long.
const PATIENCE_BEATS: u32 = 4;
/// The cells that are made into Kafka records at a time.
const SLICE_CELLS: usize = 1 << 15;
/// About how much larger rows are as JSON.
const GROWTH: usize = 4;

/// Each partition's extent, and its batches from the offset on.
type Located = HashMap<PartitionId, Outcome<(Log, Vec<Batch>)>>;

impl Call<'_> {
    pub(super) async fn fetch(
        self,
        request: FetchRequest,
        held: &Share,
    ) -> Result<(FetchResponse, Share)> {
        let (topics, mut bytes_left) =
            (self.topics().await?, at_least_zero(request.max_bytes).min(ANSWER_BYTES));
        let asked = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| (topics.place(&topic.topic, it.partition), it))
        });
        let (wanted, refused): (Vec<_>, Vec<_>) = asked
            .map(|(place, it)| place.map(|place| (place.region, sought(place.partition, it))))
            .partition_result();
        let wanted = wanted.into_iter().unique_by(|(_, sought)| sought.partition).into_group_map();

        let wait =
            Duration::from_millis(at_least_zero(request.max_wait_ms) as u64).min(LONGEST_WAIT);
        let deadline = Instant::now() + if refused.is_empty() { wait } else { Duration::ZERO };
        let mut located = self.locate(&wanted, bytes_left).await;
        while stored_bytes(&located) < at_least_zero(request.min_bytes).min(bytes_left)
            && !has_refusal(&wanted, &located)
            && self.await_growth(&wanted, &located, deadline).await
        {
            located = self.locate(&wanted, bytes_left).await;
        }

        let share = self
            .link
            .room()
            .take(Use::Reply, (stored_bytes(&located) * GROWTH).min(ANSWER_BYTES), held)
            .await?;
        let (mut response, mut is_empty) = (FetchResponse::default(), true);
        for topic in request.topics {
            let mut partitions = Vec::new();
            for asked in &topic.partitions {
                // Only the first record of all may be over the limits.
                let limit_bytes = at_least_zero(asked.partition_max_bytes).min(bytes_left);
                let read = async {
                    let place = topics.place(&topic.topic, asked.partition)?;
                    let (log, batches) = located
                        .remove(&place.partition)
                        .unwrap_or(Err(ResponseError::InvalidRequest))?;
                    let offset = sought(place.partition, asked).offset;
                    let records = match is_within(offset, log) {
                        false => Err(ResponseError::OffsetOutOfRange),
                        true if limit_bytes == 0 && !is_empty => Ok(Bytes::new()),
                        true => self
                            .records(place, batches, offset, limit_bytes)
                            .await
                            .map_err(refusal::of_partition),
                    };
                    Ok((
                        log,
                        records.map(|it| {
                            if is_empty || it.len() <= limit_bytes { it } else { Bytes::new() }
                        }),
                    ))
                };
                let data = partition_data(read.await).with_partition_index(asked.partition);
                let bytes = data.records.as_ref().map_or(0, Bytes::len);
                (bytes_left, is_empty) = (bytes_left.saturating_sub(bytes), is_empty && bytes == 0);
                partitions.push(data);
            }
            response.responses.push(
                FetchableTopicResponse::default()
                    .with_topic(topic.topic)
                    .with_partitions(partitions),
            );
        }
        Ok((response, share))
    }

    async fn locate(self, wanted: &HashMap<usize, Vec<Sought>>, limit_bytes: usize) -> Located {
        let ask = async |region: usize, sought: &[Sought]| {
            let locate =
                Locate { region, sought: sought.to_vec(), limit_bytes: limit_bytes.max(1) as u64 };
            let answer = timeout(
                self.node.pace().beats(PATIENCE_BEATS),
                self.node.ask_leader(GroupId::Region(region), locate),
            )
            .await;
            let partitions = sought.iter().map(|it| it.partition);
            match answer
                .map_err(|_| ResponseError::NotLeaderOrFollower)
                .and_then(|it| it.map_err(refusal::of_partition))
            {
                Ok(found) => partitions.zip(found.into_iter().map(Ok)).collect_vec(),
                Err(code) => partitions.map(|partition| (partition, Err(code))).collect(),
            }
        };
        let asks = wanted.iter().map(|(region, sought)| ask(*region, sought)).collect_vec();
        join_all(asks).await.into_iter().flatten().collect()
    }

    /// Says whether to look again.
    async fn await_growth(
        self,
        wanted: &HashMap<usize, Vec<Sought>>,
        located: &Located,
        deadline: Instant,
    ) -> bool {
        let wait = deadline.saturating_duration_since(Instant::now());
        let ask = |(&region, sought): (&usize, &Vec<Sought>)| {
            let end = |it: &Sought| {
                Some((it.partition, located.get(&it.partition)?.as_ref().ok()?.0.end))
            };
            let growth =
                AwaitGrowth { region, ends: sought.iter().filter_map(end).collect(), wait };
            Box::pin(self.node.ask_leader(GroupId::Region(region), growth))
        };
        let asks = wanted.iter().map(ask).collect_vec();
        if asks.is_empty() {
            tokio::time::sleep(wait).await;
            return false;
        }
        let grown = self.node.stopping.run_until_cancelled(timeout(wait, select_all(asks)));
        !wait.is_zero() && matches!(grown.await, Some(Ok(_))) && Instant::now() < deadline
    }

    async fn records(
        self,
        place: Place,
        batches: Vec<Batch>,
        offset: u64,
        limit_bytes: usize,
    ) -> Result<Bytes> {
        if batches.is_empty() {
            return Ok(Bytes::new());
        }
        let keys = batches.iter().map(|batch| batch.payload_key(place.partition)).collect();
        match self.node.payloads(place.region, keys).await {
            // Retention has overtaken the reader, whose next fetch will say so.
            Err(error) if error.reason == Reason::NotFound => Ok(Bytes::new()),
            Err(error) => Err(error),
            Ok(payloads) => {
                blocking(move || {
                    encode(&place.stream.layout.schema, &batches, payloads, offset, limit_bytes)
                })
                .await
            }
        }
    }
}

fn encode(
    schema: &Schema,
    batches: &[Batch],
    payloads: Vec<Bytes>,
    offset: u64,
    limit_bytes: usize,
) -> Result<Bytes> {
    let (mut fetched, slice_rows) =
        (Fetched::new(limit_bytes), SLICE_CELLS.div_ceil(schema.columns().len()));
    for (batch, payload) in batches.iter().zip(payloads) {
        let (rows, offsets) = (batch.decode(payload)?.batch, batch.offsets());
        let first = offsets.values().partition_point(|it| it.cast_unsigned() < offset);
        for (start, offsets) in
            (first..).step_by(slice_rows).zip(offsets.values()[first..].chunks(slice_rows))
        {
            fetched.add(&schema.align(&rows.slice(start, offsets.len()))?, offsets)?;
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
        .with_error_code(refusal::code(&records))
        .with_records(Some(records.unwrap_or_default()))
}

/// A negative offset becomes one that no partition reaches.
fn sought(partition: PartitionId, asked: &FetchPartition) -> Sought {
    Sought {
        partition,
        offset: asked.fetch_offset.cast_unsigned(),
        limit_bytes: at_least_zero(asked.partition_max_bytes) as u64,
    }
}

fn is_within(offset: u64, log: Log) -> bool {
    (log.kept.offset..=log.end_offset).contains(&offset)
}

fn has_refusal(wanted: &HashMap<usize, Vec<Sought>>, located: &Located) -> bool {
    wanted.values().flatten().any(|it| !matches!(located.get(&it.partition), Some(Ok((log, _))) if is_within(it.offset, *log)))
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
