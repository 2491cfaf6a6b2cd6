//! The coordinator's part in Kafka's group protocol. Membership is not stored: after a failover, the
//! members join the new coordinator.

use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot::Receiver;
use kafka_protocol::ResponseError;
use runnel_catalog::Caller;
use runnel_cluster::{Handler, Rpc};
use runnel_error::Result;
use runnel_kafka::group::{Description, Generation, MemberMetadata, Outcome};
use runnel_kafka_groups::GroupKey;
use runnel_model::Label;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::{coordinator::Coordinator, service::ConsumerGroups};

/// How often a request that waits for a rebalance applies its group's timeouts.
const TICK_INTERVAL: Duration = Duration::from_millis(100);

/// A request of Kafka's group protocol.
#[derive(Clone, Serialize, Deserialize)]
pub enum KafkaGroupRequest {
    Join(MemberMetadata),
    Sync {
        generation: i32,
        assignments: Vec<(String, Bytes)>,
    },
    Heartbeat {
        generation: i32,
    },
    /// Asks whether the member may commit offsets in this generation.
    CheckCommit {
        generation: i32,
    },
    Leave,
    Describe,
}

/// The response to a [`KafkaGroupRequest`].
#[derive(Serialize, Deserialize)]
pub enum KafkaGroupResponse {
    Done,
    Joined(Generation),
    Assigned(Bytes),
    Described(Description),
    /// The request failed with this Kafka error code.
    Refused(i16),
}

/// Carries a [`KafkaGroupRequest`] to the coordinator.
#[derive(Clone, Serialize, Deserialize)]
pub struct CoordinateKafka {
    pub caller: Caller,
    pub group: Label,
    pub member: String,
    /// The instance that a static member says it is. `None` in the first join of a process.
    pub instance: Option<String>,
    pub step: KafkaGroupRequest,
}

impl Rpc for CoordinateKafka {
    const NAME: &str = "CoordinateKafka";
    type Response = KafkaGroupResponse;
}

impl Handler<CoordinateKafka> for ConsumerGroups {
    #[tracing::instrument(level = "debug", skip_all, fields(group = %request.group))]
    async fn handle(&self, request: CoordinateKafka) -> Result<KafkaGroupResponse> {
        let CoordinateKafka { caller, group, mut member, instance, step: request } = request;
        let coordinator = self.coordinator().await?;
        let catalog = self.catalog.local();
        let rights = catalog.rights_of(&caller)?;
        match request {
            KafkaGroupRequest::Describe => catalog.check_group_admin(&group, &rights)?,
            _ => catalog.check_group_user(&group, &rights)?,
        }
        let key = GroupKey::resolve(&catalog, &group, &caller.user);
        if instance.is_some() {
            let mut groups = coordinator.state.kafka_groups.lock();
            let group = groups.group(&key);
            // An admin removes a static member by its instance alone.
            if member.is_empty() && matches!(request, KafkaGroupRequest::Leave) {
                match group.member_of(instance.as_deref()) {
                    Some(id) => member.clone_from(id),
                    None => {
                        return Ok(KafkaGroupResponse::Refused(
                            ResponseError::UnknownMemberId.code(),
                        ));
                    }
                }
            }
            if let Err(fenced) = group.check_instance(&member, instance.as_deref()) {
                return Ok(KafkaGroupResponse::Refused(fenced.code()));
            }
        }
        let handled = coordinator.handle_kafka(&key, &member, request);
        let outcome = coordinator.leadership.unless_ended(handled).await?;
        Ok(outcome.unwrap_or_else(|error| KafkaGroupResponse::Refused(error.code())))
    }
}

impl Coordinator {
    async fn handle_kafka(
        &self,
        key: &GroupKey,
        member: &str,
        request: KafkaGroupRequest,
    ) -> Outcome<KafkaGroupResponse> {
        let groups = &self.state.kafka_groups;
        let now = self.now();
        Ok(match request {
            KafkaGroupRequest::Join(metadata) => {
                let generation = groups.lock().join(key, member, metadata, now)?;
                KafkaGroupResponse::Joined(self.tick_until(key, generation).await?)
            }
            KafkaGroupRequest::Sync { generation, assignments } => {
                let assignment = groups.lock().sync(key, member, generation, assignments, now)?;
                KafkaGroupResponse::Assigned(self.tick_until(key, assignment).await?)
            }
            KafkaGroupRequest::Heartbeat { generation } => {
                groups.lock().group(key).heartbeat(member, generation, now.into_std())?;
                KafkaGroupResponse::Done
            }
            KafkaGroupRequest::CheckCommit { generation } => {
                groups.lock().group(key).check_commit(member, generation, now.into_std())?;
                KafkaGroupResponse::Done
            }
            KafkaGroupRequest::Leave => {
                groups.lock().group(key).leave(member, now.into_std());
                KafkaGroupResponse::Done
            }
            KafkaGroupRequest::Describe => {
                KafkaGroupResponse::Described(groups.lock().describe(key))
            }
        })
    }

    /// Applies the group's timeouts until the group responds. If a new rebalance begins, the group
    /// drops the sender, and this returns `RebalanceInProgress`.
    async fn tick_until<T>(&self, key: &GroupKey, mut response: Receiver<T>) -> Outcome<T> {
        loop {
            match timeout(TICK_INTERVAL, &mut response).await {
                Ok(response) => return response.map_err(|_| ResponseError::RebalanceInProgress),
                Err(_) => self.state.kafka_groups.lock().group(key).tick(self.now().into_std()),
            }
        }
    }
}
