//! `ApiVersions`, `Metadata` and `FindCoordinator`: what is served, and by which broker.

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
use runnel_catalog::{GroupId, KafkaTopic};
use runnel_error::Result;
use runnel_kafka::{
    group::Outcome,
    request::{Request, SERVED},
};
use runnel_listener::{Purpose, Reservation};
use runnel_model::{StreamName, limits};

use crate::{
    brokers::BrokerAddress,
    call::Call,
    codes::code,
    frames::{Response, text},
    produce::NO_TRANSACTIONS,
    topics::Topics,
};

/// About how much memory a topic or a partition takes in a response, before and after encoding
/// together.
const ITEM_BYTES: usize = 200;

/// If the request's own version is too new, the response is in version 0, which every client can
/// read.
pub(crate) fn api_versions(request: &Request) -> Result<Response> {
    let apis = SERVED.iter().map(|api| {
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(*api.versions.start())
            .with_max_version(*api.versions.end())
    });
    let response = ApiVersionsResponse::default().with_api_keys(apis.collect());
    match SERVED.iter().any(|api| api.key == request.key && api.versions.contains(&request.version))
    {
        true => Response::to(request, &response),
        false => Response::new(
            request.correlation,
            0,
            &response.with_error_code(ResponseError::UnsupportedVersion.code()),
        ),
    }
}

impl Call<'_> {
    /// Describes the brokers and the topics. Naming a topic never creates it.
    pub(crate) async fn metadata(
        self,
        request: MetadataRequest,
        version: i16,
        held: &Reservation,
    ) -> Result<(MetadataResponse, Reservation)> {
        let (topics, brokers) =
            tokio::join!(self.topics(), self.services.brokers.list(self.connection));
        let topics = topics?;
        let names = match request.topics.filter(|named| version > 0 || !named.is_empty()) {
            Some(named) => {
                let names =
                    named.into_iter().filter_map(|topic| topic.name).map(|name| name.to_string());
                names
                    .unique_by(|name| name.parse::<StreamName>().map_err(|_| name.clone()))
                    .collect_vec()
            }
            None => topics.listed().collect(),
        };
        let leaders = (0..self.services.regions.count())
            .map(|region| brokers.serving(&self.services.router, GroupId::Region(region)).id.into())
            .collect_vec();
        let mut partition_count = 0;
        let found = names.into_iter().map(|name| {
            let topic = topics.find(&name, None).inspect_err(|code| {
                // This response has no room for the reason.
                if let reason = topics.explain(&name, *code) && !reason.is_empty() {
                    tracing::warn!(client = %self.connection.source, reason, "refused a Kafka topic");
                }
            });
            let topic = topic.and_then(|topic| {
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
        let reservation = self.connection.memory().reserve(Purpose::Reply, bytes, held).await?;
        let describe = |(name, topic): (String, Outcome<KafkaTopic<'_>>)| {
            MetadataResponseTopic::default()
                .with_error_code(code(&topic))
                .with_partitions(
                    topic.map(|topic| partitions(&topics, &topic, &leaders)).unwrap_or_default(),
                )
                .with_name(Some(text(name).into()))
        };
        let broker = |BrokerAddress { id, host, port, .. }: &BrokerAddress| {
            MetadataResponseBroker::default()
                .with_node_id((*id).into())
                .with_host(text(host))
                .with_port(*port)
        };
        let response = MetadataResponse::default()
            .with_cluster_id(Some(text(topics.catalog.cluster().id)))
            .with_controller_id(brokers.serving(&self.services.router, GroupId::Catalog).id.into())
            .with_brokers(brokers.0.iter().map(broker).collect())
            .with_topics(found.into_iter().map(describe).collect());
        Ok((response, reservation))
    }

    pub(crate) async fn find_coordinator(
        self,
        request: &FindCoordinatorRequest,
    ) -> FindCoordinatorResponse {
        const GROUP_KEY_TYPE: i8 = 0;
        let response = FindCoordinatorResponse::default();
        if request.key_type != GROUP_KEY_TYPE {
            return response
                .with_error_code(ResponseError::TransactionalIdAuthorizationFailed.code())
                .with_error_message(Some(text(NO_TRANSACTIONS)))
                .with_node_id((-1).into())
                .with_port(-1);
        }
        let brokers = self.services.brokers.list(self.connection).await;
        let BrokerAddress { id, host, port, .. } =
            brokers.serving(&self.services.router, GroupId::Catalog);
        response
            .with_error_message(None)
            .with_node_id((*id).into())
            .with_host(text(host))
            .with_port(*port)
    }
}

/// Describes a topic's partitions. Raft does the replication, so each lists only the broker to
/// call.
fn partitions(
    topics: &Topics,
    topic: &KafkaTopic<'_>,
    leaders: &[BrokerId],
) -> Vec<MetadataResponsePartition> {
    let Some(stream) = topic.write_target.or(topic.fetch_source) else { return Vec::new() };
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
