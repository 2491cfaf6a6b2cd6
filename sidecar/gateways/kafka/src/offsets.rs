//! `ListOffsets`: a partition's first or last offset, or the offset at a time.

use futures::{StreamExt, stream};

use kafka_protocol::{
    ResponseError,
    messages::{
        ListOffsetsRequest, ListOffsetsResponse,
        list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
    },
};
use runnel_catalog::GroupId;
use runnel_cluster::Router;
use runnel_error::{Reason, Result, blocking};
use runnel_kafka::NANOS_PER_MILLI;
use runnel_model::PartitionId;
use runnel_partitions::{LocateTime, ReadLogs};
use runnel_region::Log;

use crate::{
    call::Call,
    codes::{self, code},
    topics::TopicPartition,
};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const GREATEST_TIME: i64 = -3;
/// The earliest that is not in tiered storage, which Runnel has none of.
const EARLIEST_LOCAL: i64 = -4;
/// Kafka's value for no offset, or no time.
pub(crate) const NONE: i64 = -1;
const LOOKUPS_AT_ONCE: usize = 8;

impl Call<'_> {
    pub(crate) async fn list_offsets(
        self,
        request: ListOffsetsRequest,
    ) -> Result<ListOffsetsResponse> {
        let topics = self.topics().await?;
        let mut response = ListOffsetsResponse::default();
        for topic in request.topics {
            let look_up = async |index, millis| {
                let found = async {
                    if millis < EARLIEST_LOCAL {
                        return Err(ResponseError::UnsupportedVersion);
                    }
                    self.offset_at(topics.partition_to_read(&topic.name, index)?, millis)
                        .await
                        .map_err(codes::of_partition)
                }
                .await;
                let (offset, millis) = found.unwrap_or((NONE, NONE));
                ListOffsetsPartitionResponse::default()
                    .with_partition_index(index)
                    .with_error_code(code(&found))
                    .with_offset(offset)
                    .with_timestamp(millis)
            };
            let lookups = topic
                .partitions
                .into_iter()
                .map(|requested| look_up(requested.partition_index, requested.timestamp));
            let partitions = stream::iter(lookups).buffered(LOOKUPS_AT_ONCE).collect().await;
            response.topics.push(
                ListOffsetsTopicResponse::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions),
            );
        }
        Ok(response)
    }

    /// The offset and the time that `millis` asks for.
    async fn offset_at(self, source: TopicPartition, millis: i64) -> Result<(i64, i64)> {
        let log = read_log(&self.services.router, source.region, source.partition).await?;
        let found = match millis {
            LATEST => Some((log.end_offset.cast_signed(), NONE)),
            EARLIEST | EARLIEST_LOCAL => Some((log.kept.offset.cast_signed(), NONE)),
            GREATEST_TIME => self.latest_in_time(&source, log).await?,
            _ => self.first_reaching(&source, log, millis).await?,
        };
        Ok(found.unwrap_or((NONE, NONE)))
    }

    /// The row with the greatest time that was ever written may have expired. Then this bisects.
    async fn latest_in_time(self, source: &TopicPartition, log: Log) -> Result<Option<(i64, i64)>> {
        let Some(mut greatest) = log.greatest_time.map(|nanos| nanos.div_euclid(NANOS_PER_MILLI))
        else {
            return Ok(None);
        };
        let mut least = i64::MIN / NANOS_PER_MILLI - 1;
        let mut latest = None;
        let mut millis = greatest;
        while least <= greatest {
            match self.first_reaching(source, log, millis).await? {
                Some(found) => least = latest.insert(found).1 + 1,
                None => greatest = millis - 1,
            }
            millis = least + (greatest - least) / 2;
        }
        Ok(latest)
    }

    /// The offset and the time of the first row whose time is at or after `millis`.
    async fn first_reaching(
        self,
        source: &TopicPartition,
        log: Log,
        millis: i64,
    ) -> Result<Option<(i64, i64)>> {
        let TopicPartition { partition, region, .. } = *source;
        let services = self.services;
        let group = GroupId::Region(region);
        let nanos = millis.saturating_mul(NANOS_PER_MILLI);
        let mut position = log.first_readable();
        loop {
            let locate = LocateTime { region, partition, position, nanos };
            let Some(batch) = services.router.call_leader(group, locate).await? else {
                return Ok(None);
            };
            let payload =
                match services.regions.payloads(region, vec![batch.payload_key(partition)]).await {
                    // It has been removed or repacked since it was located.
                    Err(error) if error.reason == Reason::NotFound => continue,
                    payloads => payloads?.pop().unwrap_or_default(),
                };
            // A block may begin with rows that have expired, and they may be its only late ones.
            let expired_rows = position.saturating_sub(batch.start) as usize;
            position = batch.positions().end;
            let find = move || {
                let rows = batch.decode(&payload)?;
                let offsets = batch.offsets();
                let mut kept =
                    offsets.values().iter().copied().zip(rows.times()).skip(expired_rows);
                let found = kept.find(|(_, time)| **time >= nanos);
                Ok(found.map(|(offset, time)| (offset, time.div_euclid(NANOS_PER_MILLI))))
            };
            if let Some(found) = blocking(&services.env, find).await? {
                return Ok(Some(found));
            }
        }
    }
}

pub(crate) async fn read_log(
    router: &Router,
    region: usize,
    partition: PartitionId,
) -> Result<Log> {
    let request = ReadLogs { region, partitions: vec![partition] };
    let logs = router.call_leader(GroupId::Region(region), request).await?;
    Ok(logs.first().map(|(_, log)| *log).unwrap_or_default())
}
