//! The requests of admin clients: creating, deleting, describing and configuring topics.

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterConfigsRequest, AlterConfigsResponse, CreateTopicsRequest, CreateTopicsResponse,
        DeleteTopicsRequest, DeleteTopicsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
        IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
        create_topics_request::CreatableTopic,
        create_topics_response::CreatableTopicResult,
        delete_topics_response::DeletableTopicResult,
        describe_configs_request::DescribeConfigsResource,
        describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult},
        incremental_alter_configs_response,
    },
    protocol::StrBytes,
};
use runnel_catalog::{Draft, TopicConfig};
use runnel_error::{Error, Reason, Result, error};
use runnel_model::{Invalid, Privilege, StreamName, limits};

use crate::{
    call::Call,
    configs::{self, Entry},
    frames::text,
    topics::Topics,
};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;
/// The source of a config that belongs to its topic.
const TOPIC_CONFIG: i8 = 1;
const DEFAULT_CONFIG: i8 = 5;

struct Refusal(ResponseError, String);

impl Refusal {
    /// `conflict` is the code for a name that is taken, or that a resource owns.
    fn of(conflict: ResponseError) -> impl Fn(Error) -> Self {
        move |Error { reason, message }| {
            let code = match reason {
                Reason::NameConflict => conflict,
                Reason::NotFound => ResponseError::UnknownTopicOrPartition,
                Reason::PermissionDenied | Reason::Unauthenticated => {
                    ResponseError::TopicAuthorizationFailed
                }
                Reason::Unavailable => ResponseError::RequestTimedOut,
                _ => ResponseError::PolicyViolation,
            };
            Self(code, message)
        }
    }

    fn with_code(code: ResponseError) -> impl Fn(Invalid) -> Self {
        move |Invalid(message)| Self(code, message)
    }
}

fn code_and_message<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome
        .as_ref()
        .err()
        .map_or((0, None), |Refusal(code, message)| (code.code(), Some(text(message))))
}

fn stream_name(topic: &str) -> Result<StreamName, Refusal> {
    topic.parse().map_err(Refusal::with_code(ResponseError::InvalidTopicException))
}

impl Call<'_> {
    pub(crate) async fn create_topics(self, request: CreateTopicsRequest) -> CreateTopicsResponse {
        let mut response = CreateTopicsResponse::default();
        for topic in request.topics {
            let (code, message) =
                code_and_message(&self.create_topic(&topic, request.validate_only).await);
            response.topics.push(
                CreatableTopicResult::default()
                    .with_name(topic.name)
                    .with_error_code(code)
                    .with_error_message(message),
            );
        }
        response
    }

    /// It needs only INSERT, with which a write would create a stream too.
    async fn create_topic(self, topic: &CreatableTopic, is_trial: bool) -> Result<(), Refusal> {
        let name = stream_name(&topic.name)?;
        if !topic.assignments.is_empty() {
            return Err(Refusal(
                ResponseError::InvalidReplicaAssignment,
                "Runnel places the replicas itself".into(),
            ));
        }
        let partitions =
            u16::try_from(if topic.num_partitions == -1 { 1 } else { topic.num_partitions });
        let Some(partitions) =
            partitions.ok().filter(|count| (1..=limits::PARTITIONS).contains(count))
        else {
            return Err(Refusal(
                ResponseError::InvalidPartitions,
                format!("partitions go from 1 to {}", limits::PARTITIONS),
            ));
        };
        let given = topic.configs.iter().map(|config| (&*config.name, config.value.as_deref()));
        let config = configs::change(TopicConfig::default(), partitions, given)
            .map_err(Refusal::with_code(ResponseError::InvalidConfig))?;
        let before = self.services.catalog.local();
        let create = |draft: &mut Draft| {
            draft.rights_of(self.caller)?.require(Privilege::Insert, &name)?;
            draft.create_kafka_topic(&topic.name, partitions, config)
        };
        let created = async {
            self.transact(is_trial, create).await?;
            // A Pipeline may have been waiting for the topic.
            self.services.partitions.start_definitions(&before, |_| !is_trial).await
        };
        created.await.map_err(Refusal::of(ResponseError::TopicAlreadyExists))
    }

    pub(crate) async fn delete_topics(self, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
        let mut response = DeleteTopicsResponse::default();
        for topic in request.topic_names {
            let outcome = self.delete_topic(&topic).await;
            // These versions of the response have no room for the reason.
            if let Err(Refusal(ResponseError::PolicyViolation, reason)) = &outcome {
                tracing::warn!(client = %self.connection.source, reason, "refused to delete a Kafka topic");
            }
            response.responses.push(
                DeletableTopicResult::default()
                    .with_name(Some(topic))
                    .with_error_code(code_and_message(&outcome).0),
            );
        }
        response
    }

    async fn delete_topic(self, topic: &str) -> Result<(), Refusal> {
        let name = stream_name(topic)?;
        let delete = |draft: &mut Draft| {
            draft.rights_of(self.caller)?.require_system()?;
            match draft.streams.find(&name) {
                Some(stream) if stream.is_table() => {
                    Err(error!(Invalid, "{name} is a table, and no Kafka topic"))
                }
                _ => draft.delete(&name),
            }
        };
        self.transact(false, delete).await.map_err(Refusal::of(ResponseError::PolicyViolation))
    }

    pub(crate) async fn describe_configs(
        self,
        request: DescribeConfigsRequest,
    ) -> Result<DescribeConfigsResponse> {
        let topics = self.topics().await?;
        let describe = |resource: DescribeConfigsResource| {
            let entries = entries(&topics, &resource);
            let (code, message) = code_and_message(&entries);
            let is_asked = |entry: &Entry| {
                resource.configuration_keys.as_ref().is_none_or(|keys| {
                    keys.is_empty() || keys.iter().any(|key| **key == *entry.name)
                })
            };
            let config = |Entry { name, value, is_fixed }| {
                DescribeConfigsResourceResult::default()
                    .with_name(text(name))
                    .with_value(Some(text(value)))
                    .with_read_only(is_fixed)
                    .with_config_source(if is_fixed { DEFAULT_CONFIG } else { TOPIC_CONFIG })
            };
            DescribeConfigsResult::default()
                .with_configs(entries.into_iter().flatten().filter(is_asked).map(config).collect())
                .with_error_code(code)
                .with_error_message(message)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
        };
        Ok(DescribeConfigsResponse::default()
            .with_results(request.resources.into_iter().map(describe).collect()))
    }

    /// Replaces all of each topic's configs.
    pub(crate) async fn alter_configs(self, request: AlterConfigsRequest) -> AlterConfigsResponse {
        let mut response = AlterConfigsResponse::default();
        for resource in request.resources {
            let changes =
                resource.configs.iter().map(|config| (&*config.name, config.value.as_deref()));
            let change = |_, partitions| {
                configs::change(TopicConfig::default(), partitions, changes.clone())
            };
            let (code, message) = code_and_message(
                &self
                    .configure(
                        resource.resource_type,
                        &resource.resource_name,
                        request.validate_only,
                        change,
                    )
                    .await,
            );
            let result = alter_configs_response::AlterConfigsResourceResponse::default()
                .with_error_code(code)
                .with_error_message(message);
            response.responses.push(
                result
                    .with_resource_type(resource.resource_type)
                    .with_resource_name(resource.resource_name),
            );
        }
        response
    }

    pub(crate) async fn alter_some_configs(
        self,
        request: IncrementalAlterConfigsRequest,
    ) -> IncrementalAlterConfigsResponse {
        let mut response = IncrementalAlterConfigsResponse::default();
        for resource in request.resources {
            let changes = resource.configs.iter().map(|config| {
                (&*config.name, config.value.as_deref().filter(|_| config.config_operation == SET))
            });
            let change = |config, partitions| match resource
                .configs
                .iter()
                .all(|config| [SET, DELETE].contains(&config.config_operation))
            {
                true => configs::change(config, partitions, changes.clone()),
                false => Err(Invalid("a config can only be set or deleted".into())),
            };
            let (code, message) = code_and_message(
                &self
                    .configure(
                        resource.resource_type,
                        &resource.resource_name,
                        request.validate_only,
                        change,
                    )
                    .await,
            );
            let result =
                incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                    .with_error_code(code)
                    .with_error_message(message);
            response.responses.push(
                result
                    .with_resource_type(resource.resource_type)
                    .with_resource_name(resource.resource_name),
            );
        }
        response
    }

    /// `change` is given the topic's config, and its number of partitions.
    async fn configure(
        self,
        resource_type: i8,
        topic: &str,
        is_trial: bool,
        change: impl Fn(TopicConfig, u16) -> Result<TopicConfig, Invalid> + Sync,
    ) -> Result<(), Refusal> {
        if resource_type != TOPIC_RESOURCE {
            return Err(only_topics());
        }
        let name = stream_name(topic)?;
        let configure = |draft: &mut Draft| {
            draft.rights_of(self.caller)?.require_system()?;
            let stream = draft.stream(&name)?;
            let config = change(stream.topic_config(), stream.layout.partitioning.count)?;
            draft.configure_kafka_topic(&name, config)
        };
        self.transact(is_trial, configure).await.map_err(|cause| match cause.reason {
            Reason::Invalid => Refusal(ResponseError::InvalidConfig, cause.message),
            _ => Refusal::of(ResponseError::PolicyViolation)(cause),
        })
    }

    /// A trial commits nothing.
    async fn transact(
        self,
        is_trial: bool,
        change: impl Fn(&mut Draft) -> Result<()> + Sync,
    ) -> Result<()> {
        let catalog = &self.services.catalog;
        match is_trial {
            true => {
                change(&mut Draft::new(&*catalog.current().await?, self.services.env.unix_nanos()))
            }
            false => catalog.transact(&change).await,
        }
    }
}

fn entries(topics: &Topics, resource: &DescribeConfigsResource) -> Result<Vec<Entry>, Refusal> {
    let name = &*resource.resource_name;
    match resource.resource_type {
        TOPIC_RESOURCE => {
            let topic = topics
                .find(name, None)
                .map_err(|code| Refusal(code, topics.explain(name, code)))?;
            let streams = topic.fetch_source.or(topic.write_target).into_iter();
            Ok(streams
                .flat_map(|stream| {
                    configs::describe(stream.topic_config(), stream.layout.partitioning.count)
                })
                .collect())
        }
        // Debezium and Kafka Streams ask, and do without.
        BROKER_RESOURCE => Ok(Vec::new()),
        _ => Err(only_topics()),
    }
}

fn only_topics() -> Refusal {
    Refusal(ResponseError::InvalidRequest, "only topics have configs".into())
}
