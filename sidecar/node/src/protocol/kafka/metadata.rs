//! What is served, and where.

use itertools::Itertools;
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiVersionsResponse, BrokerId, FindCoordinatorRequest, FindCoordinatorResponse,
        MetadataRequest, MetadataResponse,
        api_versions_response::ApiVersion,
        metadata_response::{
            MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
        },
    },
};
use runnel_kafka::{
    request::{Request, SERVED},
    topic_name,
};
use runnel_model::{StreamName, limits};

use super::{
    Answer, Call, Topics,
    brokers::Listed,
    refusal::{Outcome, code},
    text,
};
use crate::{
    catalog::{GroupId, KafkaTopic},
    error::Result,
    protocol::room::{Share, Use},
};

/// About what a topic or a partition takes in an answer, before and after it is encoded.
const ITEM_BYTES: usize = 200;

/// A client that asks in a newer version is told in the oldest which to use.
pub(super) fn api_versions(request: &Request) -> Result<Answer> {
    let apis = SERVED.iter().map(|api| {
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(*api.versions.start())
            .with_max_version(*api.versions.end())
    });
    let response = ApiVersionsResponse::default().with_api_keys(apis.collect());
    match SERVED.iter().any(|api| api.key == request.key && api.versions.contains(&request.version))
    {
        true => Answer::to(request, &response),
        false => Answer::new(
            request.correlation,
            0,
            &response.with_error_code(ResponseError::UnsupportedVersion.code()),
        ),
    }
}

impl Call<'_> {
    /// No topic is made by asking for it.
    pub(super) async fn metadata(
        self,
        request: MetadataRequest,
        version: i16,
        held: &Share,
    ) -> Result<(MetadataResponse, Share)> {
        let (topics, brokers) =
            tokio::join!(self.topics(), self.brokers.list(self.node, self.link));
        let topics = topics?;
        let names = match request.topics.filter(|named| version > 0 || !named.is_empty()) {
            Some(named) => {
                let names =
                    named.into_iter().filter_map(|topic| topic.name).map(|name| name.to_string());
                names
                    .unique_by(|name| name.parse::<StreamName>().map_err(|_| name.clone()))
                    .collect_vec()
            }
            None => topics
                .catalog
                .definitions
                .iter()
                .map(|it| topic_name(&it.name))
                .filter(|it| topics.find(it, None).is_ok())
                .collect(),
        };
        let leaders = (0..self.node.regions.len())
            .map(|region| brokers.serving(self.node, GroupId::Region(region)).id.into())
            .collect_vec();
        let mut partition_count = 0;
        let found = names.into_iter().map(|name| {
            let topic = topics.find(&name, None).and_then(|topic| {
                let count = partition_count + usize::from(topic.partition_count());
                if count > limits::KAFKA_ITEMS {
                    return Err(ResponseError::PolicyViolation);
                }
                partition_count = count;
                Ok(topic)
            });
            (name, topic)
        });
        let found = found.collect_vec();
        let bytes = (found.len() + partition_count) * ITEM_BYTES;
        let share = self.link.room().take(Use::Reply, bytes, held).await?;
        let describe = |(name, topic): (String, Outcome<KafkaTopic<'_>>)| {
            MetadataResponseTopic::default()
                .with_error_code(code(&topic))
                .with_partitions(
                    topic.map(|topic| partitions(&topics, &topic, &leaders)).unwrap_or_default(),
                )
                .with_name(Some(text(name).into()))
        };
        let broker = |Listed { id, host, port, .. }: &Listed| {
            MetadataResponseBroker::default()
                .with_node_id((*id).into())
                .with_host(text(host))
                .with_port(*port)
        };
        let response = MetadataResponse::default()
            .with_cluster_id(Some(text(self.node.membership.cluster.id)))
            .with_controller_id(brokers.serving(self.node, GroupId::Catalog).id.into())
            .with_brokers(brokers.0.iter().map(broker).collect())
            .with_topics(found.into_iter().map(describe).collect());
        Ok((response, share))
    }

    pub(super) async fn find_coordinator(
        self,
        request: &FindCoordinatorRequest,
    ) -> FindCoordinatorResponse {
        const OF_GROUP: i8 = 0;
        let response = FindCoordinatorResponse::default();
        if request.key_type != OF_GROUP {
            return response
                .with_error_code(ResponseError::TransactionalIdAuthorizationFailed.code())
                .with_error_message(Some(text(super::produce::NO_TRANSACTIONS)))
                .with_node_id((-1).into())
                .with_port(-1);
        }
        let brokers = self.brokers.list(self.node, self.link).await;
        let Listed { id, host, port, .. } = brokers.serving(self.node, GroupId::Catalog);
        response
            .with_error_message(None)
            .with_node_id((*id).into())
            .with_host(text(host))
            .with_port(*port)
    }
}

/// Copies are Raft's affair, so each partition names only the broker to ask.
fn partitions(
    topics: &Topics,
    topic: &KafkaTopic<'_>,
    leaders: &[BrokerId],
) -> Vec<MetadataResponsePartition> {
    let Some(stream) = topic.inlet.or(topic.outlet) else { return Vec::new() };
    let partition = |index: u16| {
        let leader = leaders[topics.catalog.region_of(stream, index)];
        MetadataResponsePartition::default()
            .with_partition_index(index.into())
            .with_leader_id(leader)
            .with_replica_nodes(vec![leader])
            .with_isr_nodes(vec![leader])
    };
    (0..topic.partition_count()).map(partition).collect()
}
