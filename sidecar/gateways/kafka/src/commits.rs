//! `OffsetCommit` and `OffsetFetch`: the offsets that groups commit.

use std::collections::{HashMap, HashSet};

use futures::future::join_all;
use itertools::Itertools;
use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
        offset_commit_request::OffsetCommitRequestPartition,
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
        offset_fetch_request::OffsetFetchRequestTopic,
        offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic},
    },
};
use runnel_catalog::GroupId;
use runnel_consume::{CommitOffsets, KafkaGroupRequest};
use runnel_kafka::group::Outcome;
use runnel_model::{Label, limits};

use crate::{
    call::Call,
    codes::{self, code},
    frames::text,
    groups::{Identity, group_name},
    offsets::NONE,
    topics::{TopicPartition, Topics},
};

impl Call<'_> {
    pub(crate) async fn commit_offsets(self, request: OffsetCommitRequest) -> OffsetCommitResponse {
        let committed = self.commit(&request).await;
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|requested| {
                let outcome = committed
                    .as_ref()
                    .map_err(|code| *code)
                    .and_then(|topics| committable(topics, &topic.name, requested));
                OffsetCommitResponsePartition::default()
                    .with_partition_index(requested.partition_index)
                    .with_error_code(code(&outcome))
            });
            OffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }

    /// Commits every offset that [`committable`] accepts. Returns the topics that this was judged
    /// by, so that the response reports the same errors.
    async fn commit(self, request: &OffsetCommitRequest) -> Outcome<Topics> {
        let group = group_name(&request.group_id)?;
        let generation = request.generation_id_or_member_epoch;
        let member =
            Identity { id: &request.member_id, instance: request.group_instance_id.as_deref() };
        self.coordinate(&group, member, KafkaGroupRequest::CheckCommit { generation }).await?;
        let topics = self.topics().await.map_err(codes::of_group)?;
        let mut accepted = Vec::new();
        for topic in &request.topics {
            for requested in &topic.partitions {
                let target = committable(&topics, &topic.name, requested).ok();
                accepted.extend(target.map(|target| (target, requested)));
            }
        }
        let refuse = codes::of_group_or(ResponseError::InvalidCommitOffsetSize);
        let streams = accepted.iter().map(|(target, _)| target.stream.id).collect();
        let catalog = self.subscribe(&topics, &group, streams).await.map_err(&refuse)?;

        let commits = accepted.iter().filter_map(
            |(TopicPartition { stream, partition, region }, requested)| {
                let reader = catalog.kafka_subscription(&group, stream.id)?;
                let metadata =
                    requested.committed_metadata.as_deref().unwrap_or_default().to_owned();
                Some((*region, (reader, *partition, requested.committed_offset, metadata)))
            },
        );
        let calls = commits.into_group_map().into_iter().map(|(region, commits)| {
            self.services.router.call_leader(
                GroupId::Region(region),
                CommitOffsets { region, commits, catalog_version: catalog.version() },
            )
        });
        let outcomes = join_all(calls.collect_vec()).await;
        outcomes
            .into_iter()
            .try_for_each(|outcome| outcome.map(drop))
            .map_err(refuse)
            .map(|()| topics)
    }

    pub(crate) async fn fetch_offsets(
        self,
        request: OffsetFetchRequest,
        version: i16,
    ) -> OffsetFetchResponse {
        let response = OffsetFetchResponse::default();
        let committed =
            async { self.committed(&group_name(&request.group_id)?, request.topics.clone()).await };
        match committed.await {
            Ok(topics) => response.with_topics(topics),
            Err(error) if version >= 2 => response.with_error_code(error.code()),
            // Older versions have an error code only for each partition.
            Err(error) => {
                let refuse = |index| committed_offset(index, Err(error));
                let topics = request.topics.into_iter().flatten().map(|topic| {
                    OffsetFetchResponseTopic::default()
                        .with_name(topic.name)
                        .with_partitions(topic.partition_indexes.into_iter().map(refuse).collect())
                });
                response.with_topics(topics.collect())
            }
        }
    }

    /// The group's offsets in the `named` partitions, or all its offsets if none is named.
    async fn committed(
        self,
        group: &Label,
        named: Option<Vec<OffsetFetchRequestTopic>>,
    ) -> Outcome<Vec<OffsetFetchResponseTopic>> {
        let topics = self.topics().await.map_err(codes::of_group)?;
        topics.catalog.check_group_admin(group, &topics.rights).map_err(codes::of_group)?;
        let is_named = named.is_some();
        let requested = named.unwrap_or_else(|| subscribed_partitions(&topics, group));

        let mut states = HashMap::new();
        let mut seen = HashSet::new();
        let mut responses = Vec::new();
        for topic in requested {
            let mut partitions = Vec::new();
            for index in topic.partition_indexes {
                let target = topics.partition_to_read(&topic.name, index);
                let reader = target
                    .as_ref()
                    .ok()
                    .and_then(|target| topics.catalog.kafka_subscription(group, target.stream.id));
                let (Ok(TopicPartition { partition, region, .. }), Some(reader)) =
                    (&target, reader)
                else {
                    let denied = target
                        .err()
                        .filter(|error| *error == ResponseError::TopicAuthorizationFailed);
                    partitions.extend(
                        is_named.then(|| committed_offset(index, denied.map_or(Ok(None), Err))),
                    );
                    continue;
                };
                if !states.contains_key(region) {
                    let state = self.services.regions.current_state(*region).await;
                    states.insert(*region, state.map_err(codes::of_group)?);
                }
                let progress = states[region]
                    .kafka_progress(reader, *partition)
                    .map(|progress| (progress.last.offset, &*progress.last.metadata));
                if seen.insert(*partition) && (is_named || progress.is_some()) {
                    partitions.push(committed_offset(index, Ok(progress)));
                }
            }
            responses.extend((!partitions.is_empty()).then(|| {
                OffsetFetchResponseTopic::default()
                    .with_name(topic.name)
                    .with_partitions(partitions)
            }));
        }
        Ok(responses)
    }
}

/// Every partition of every topic that the group is subscribed to.
fn subscribed_partitions(topics: &Topics, group: &Label) -> Vec<OffsetFetchRequestTopic> {
    let subscriptions = topics.catalog.kafka_subscriptions.of_group(group);
    let streams =
        subscriptions.filter_map(|subscription| topics.catalog.streams.get(subscription.stream));
    let whole_topics = streams.map(|stream| {
        let indexes = (0..stream.layout.partitioning.count.into()).collect();
        OffsetFetchRequestTopic::default()
            .with_name(text(stream.kafka_name()).into())
            .with_partition_indexes(indexes)
    });
    whole_topics.collect()
}

/// The partition that an offset is for, or why the offset cannot be committed.
fn committable(
    topics: &Topics,
    topic: &str,
    requested: &OffsetCommitRequestPartition,
) -> Outcome<TopicPartition> {
    match requested
        .committed_metadata
        .as_ref()
        .is_some_and(|metadata| metadata.len() > limits::KAFKA_COMMIT_METADATA_BYTES)
    {
        true => Err(ResponseError::OffsetMetadataTooLarge),
        false => topics.partition_to_read(topic, requested.partition_index),
    }
}

fn committed_offset(
    index: i32,
    progress: Outcome<Option<(i64, &str)>>,
) -> OffsetFetchResponsePartition {
    let (offset, metadata) = progress.ok().flatten().unwrap_or((NONE, ""));
    OffsetFetchResponsePartition::default()
        .with_partition_index(index)
        .with_error_code(code(&progress))
        .with_committed_offset(offset)
        .with_metadata(Some(text(metadata)))
}
