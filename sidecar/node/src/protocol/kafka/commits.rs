//! The offsets that groups commit.

use std::collections::{HashMap, HashSet};

use futures::future::try_join_all;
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
use runnel_kafka::topic_name;
use runnel_model::{Label, limits};

use super::{
    Call, Outcome, Place, Topics,
    groups::group_name,
    offsets::NONE,
    refusal::{self, code},
    text,
};
use crate::{catalog::GroupId, consume::Move, region::PutBookmarks};

impl Call<'_> {
    pub(super) async fn commit_offsets(self, request: OffsetCommitRequest) -> OffsetCommitResponse {
        let committed = self.commit(&request).await;
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                let outcome = committed
                    .as_ref()
                    .map_err(|code| *code)
                    .and_then(|topics| committable(topics, &topic.name, asked));
                OffsetCommitResponsePartition::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(code(&outcome))
            });
            OffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }

    /// Commits all that is committable by the topics that it returns.
    async fn commit(self, request: &OffsetCommitRequest) -> Outcome<Topics> {
        let (group, generation) =
            (group_name(&request.group_id)?, request.generation_id_or_member_epoch);
        self.coordinate(&group, &request.member_id, Move::CheckCommit { generation }).await?;
        let topics = self.topics().await.map_err(refusal::of_group)?;
        let asked = request
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |it| (&topic.name, it)));
        let asked = asked
            .filter_map(|(topic, it)| Some((committable(&topics, topic, it).ok()?, it)))
            .collect_vec();
        let refuse = refusal::of_group_or(ResponseError::InvalidCommitOffsetSize);
        let streams = asked.iter().map(|(place, _)| place.stream.id).collect();
        let catalog = self.subscribe(&topics, &group, streams).await.map_err(&refuse)?;

        let commits = asked.iter().filter_map(|(Place { stream, partition, region }, it)| {
            let note = it.committed_metadata.as_deref().unwrap_or_default().to_owned();
            Some((
                *region,
                (
                    catalog.kafka_subscription(&group, stream.id)?,
                    *partition,
                    it.committed_offset,
                    note,
                ),
            ))
        });
        let asks = commits.into_group_map().into_iter().map(|(region, commits)| {
            self.node.ask_leader(
                GroupId::Region(region),
                PutBookmarks { region, commits, catalog_version: catalog.version() },
            )
        });
        try_join_all(asks.collect_vec()).await.map_err(refuse).map(|_| topics)
    }

    pub(super) async fn fetch_offsets(
        self,
        request: OffsetFetchRequest,
        version: i16,
    ) -> OffsetFetchResponse {
        let response = OffsetFetchResponse::default();
        match async {
            self.committed(&group_name(&request.group_id)?, request.topics.clone()).await
        }
        .await
        {
            Ok(topics) => response.with_topics(topics),
            Err(refusal) if version >= 2 => response.with_error_code(refusal.code()),
            Err(refusal) => {
                let refuse = |index| committed_offset(index, Err(refusal));
                let topics = request.topics.into_iter().flatten().map(|topic| {
                    OffsetFetchResponseTopic::default()
                        .with_name(topic.name)
                        .with_partitions(topic.partition_indexes.into_iter().map(refuse).collect())
                });
                response.with_topics(topics.collect())
            }
        }
    }

    /// With no topics named, all that the group has committed.
    async fn committed(
        self,
        group: &Label,
        named: Option<Vec<OffsetFetchRequestTopic>>,
    ) -> Outcome<Vec<OffsetFetchResponseTopic>> {
        let topics = self.topics().await.map_err(refusal::of_group)?;
        topics.catalog.check_overseer(group, &topics.rights).map_err(refusal::of_group)?;
        let is_named = named.is_some();
        let asked = named.unwrap_or_else(|| {
            let streams = topics
                .catalog
                .kafka_subscriptions
                .of_group(group)
                .filter_map(|it| topics.catalog.streams.get(it.stream));
            let whole = streams.map(|stream| {
                let indexes = (0..stream.layout.partitioning.count.into()).collect();
                OffsetFetchRequestTopic::default()
                    .with_name(text(topic_name(&stream.name)).into())
                    .with_partition_indexes(indexes)
            });
            whole.collect()
        });

        let (mut states, mut seen, mut answers) = (HashMap::new(), HashSet::new(), Vec::new());
        for topic in asked {
            let mut partitions = Vec::new();
            for index in topic.partition_indexes {
                let place = topics.place(&topic.name, index);
                let reader = place
                    .as_ref()
                    .ok()
                    .and_then(|it| topics.catalog.kafka_subscription(group, it.stream.id));
                let (Ok(Place { partition, region, .. }), Some(reader)) = (&place, reader) else {
                    let refusal =
                        place.err().filter(|it| *it == ResponseError::TopicAuthorizationFailed);
                    partitions.extend(
                        is_named.then(|| committed_offset(index, refusal.map_or(Ok(None), Err))),
                    );
                    continue;
                };
                if !states.contains_key(region) {
                    states.insert(
                        *region,
                        self.node.current_state(*region).await.map_err(refusal::of_group)?,
                    );
                }
                let bookmark = states[region]
                    .bookmark(reader, *partition)
                    .map(|it| (it.last.offset, &*it.last.note));
                if seen.insert(*partition) && (is_named || bookmark.is_some()) {
                    partitions.push(committed_offset(index, Ok(bookmark)));
                }
            }
            answers.extend((!partitions.is_empty()).then(|| {
                OffsetFetchResponseTopic::default()
                    .with_name(topic.name)
                    .with_partitions(partitions)
            }));
        }
        Ok(answers)
    }
}

fn committable(
    topics: &Topics,
    topic: &str,
    asked: &OffsetCommitRequestPartition,
) -> Outcome<Place> {
    match asked
        .committed_metadata
        .as_ref()
        .is_some_and(|note| note.len() > limits::KAFKA_NOTE_BYTES)
    {
        true => Err(ResponseError::OffsetMetadataTooLarge),
        false => topics.place(topic, asked.partition_index),
    }
}

fn committed_offset(
    index: i32,
    bookmark: Outcome<Option<(i64, &str)>>,
) -> OffsetFetchResponsePartition {
    let (offset, note) = bookmark.ok().flatten().unwrap_or((NONE, ""));
    OffsetFetchResponsePartition::default()
        .with_partition_index(index)
        .with_error_code(code(&bookmark))
        .with_committed_offset(offset)
        .with_metadata(Some(text(note)))
}
