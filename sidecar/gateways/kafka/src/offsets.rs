//! `ListOffsets`: a partition's first or last offset, or the offset at a time.

use futures::{StreamExt, stream};

use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse,
    list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
};
use runnel_catalog::GroupId;
use runnel_error::{Reason, Result, blocking};
use runnel_kafka::NANOS_PER_MILLI;
use runnel_partitions::{LocateTime, ReadLogs};

use crate::{
    call::Call,
    codes::{self, code},
    topics::TopicPartition,
};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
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

    /// The offset and the time of the first row whose time is at or after `millis`.
    async fn offset_at(
        self,
        TopicPartition { partition, region, .. }: TopicPartition,
        millis: i64,
    ) -> Result<(i64, i64)> {
        let services = self.services;
        let group = GroupId::Region(region);
        let logs = services
            .router
            .call_leader(group, ReadLogs { region, partitions: vec![partition] })
            .await?;
        let log = logs.first().map(|(_, log)| *log).unwrap_or_default();
        let nanos = millis.saturating_mul(NANOS_PER_MILLI);
        match millis {
            LATEST => return Ok((log.end_offset.cast_signed(), NONE)),
            EARLIEST => return Ok((log.kept.offset.cast_signed(), NONE)),
            _ => {}
        }
        let mut position = log.first_readable();
        loop {
            let locate = LocateTime { region, partition, position, nanos };
            let Some(batch) = services.router.call_leader(group, locate).await? else {
                return Ok((NONE, NONE));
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
                return Ok(found);
            }
        }
    }
}
