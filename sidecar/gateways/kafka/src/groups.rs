//! The requests of consumer groups, which are passed on to the coordinator on the catalog's leader.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use bytes::Bytes;
use itertools::Itertools;
use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
        HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse,
        LeaveGroupRequest, LeaveGroupResponse, ListGroupsResponse, SyncGroupRequest,
        SyncGroupResponse,
        delete_groups_response::DeletableGroupResult,
        describe_groups_response::{DescribedGroup, DescribedGroupMember},
        join_group_response::JoinGroupResponseMember,
        leave_group_response::MemberResponse,
        list_groups_response::ListedGroup,
    },
};
use runnel_catalog::{Catalog, Draft, GroupId};
use runnel_consume::{CoordinateKafka, KafkaGroupRequest, KafkaGroupResponse};
use runnel_error::Result;
use runnel_kafka::{
    group::{DescribedMember, Description, Generation, MemberMetadata, Outcome, subscribed_topics},
    request::Request,
};
use runnel_model::{Id, Label, Privilege};

use crate::{
    call::Call,
    codes::{self, code},
    frames::text,
    topics::Topics,
};

const SESSION_TIMEOUT_MS: RangeInclusive<i32> = 1_000..=1_800_000;
/// From this version of `JoinGroup` on, a new member is given its id first, and must join again
/// with it. If its join times out and it retries, the group is then not left with a dead member.
const MEMBER_ID_REQUIRED_VERSION: i16 = 4;

/// Who a request says that it comes from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Identity<'a> {
    pub(crate) id: &'a str,
    /// Set for a static member.
    pub(crate) instance: Option<&'a str>,
}

pub(crate) fn group_name(name: &str) -> Outcome<Label> {
    name.parse().map_err(|_| ResponseError::InvalidGroupId)
}

impl Call<'_> {
    /// Sends a member's request to the coordinator.
    pub(crate) async fn coordinate(
        self,
        group: &Label,
        member: Identity<'_>,
        step: KafkaGroupRequest,
    ) -> Outcome<KafkaGroupResponse> {
        let request = CoordinateKafka {
            caller: self.caller.clone(),
            group: group.clone(),
            member: member.id.into(),
            instance: member.instance.map(Into::into),
            step,
        };
        let response = self
            .services
            .stopping
            .run_until_cancelled(self.services.router.call_leader(GroupId::Catalog, request))
            .await;
        match response.ok_or(ResponseError::NotCoordinator)?.map_err(codes::of_group)? {
            KafkaGroupResponse::Refused(code) => {
                Err(ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError))
            }
            accepted => Ok(accepted),
        }
    }

    /// Subscribes the group to those of `streams` that are new to it, and returns a catalog that
    /// has all of these subscriptions.
    pub(crate) async fn subscribe(
        self,
        topics: &Topics,
        group: &Label,
        mut streams: Vec<Id>,
    ) -> Result<Arc<Catalog>> {
        streams.retain(|stream| topics.catalog.kafka_subscription(group, *stream).is_none());
        if streams.is_empty() {
            return topics
                .catalog
                .check_group_user(group, &topics.rights)
                .map(|()| topics.catalog.clone());
        }
        let subscribe =
            |draft: &mut Draft| draft.subscribe_kafka_group(self.caller, group, &streams);
        self.services.catalog.transact(subscribe).await.map(|()| self.services.catalog.local())
    }

    pub(crate) async fn join(
        self,
        message: JoinGroupRequest,
        request: &Request,
    ) -> JoinGroupResponse {
        let is_new = message.member_id.is_empty();
        let client: String =
            request.client.chars().filter(|character| !character.is_control()).take(48).collect();
        let member = if is_new {
            format!("{client}-{}", self.services.env.new_uuid())
        } else {
            message.member_id.to_string()
        };
        let is_static = message.group_instance_id.is_some();
        let joined = match is_new && !is_static && request.version >= MEMBER_ID_REQUIRED_VERSION {
            true => Err(ResponseError::MemberIdRequired),
            false => self.await_generation(message, client, &member).await,
        };
        let response = JoinGroupResponse::default()
            .with_error_code(code(&joined))
            .with_member_id(text(member));
        let Ok(Generation { number, protocol, leader, members }) = joined else { return response };
        let describe = |(id, instance, metadata): (_, Option<_>, _)| {
            JoinGroupResponseMember::default()
                .with_group_instance_id(instance.map(text))
                .with_member_id(text(id))
                .with_metadata(metadata)
        };
        response
            .with_generation_id(number)
            .with_protocol_name(Some(text(protocol)))
            .with_leader(text(leader))
            .with_members(members.into_iter().map(describe).collect())
    }

    /// Joins the group, and waits for the rebalance to end.
    async fn await_generation(
        self,
        message: JoinGroupRequest,
        client: String,
        member: &str,
    ) -> Outcome<Generation> {
        let group = group_name(&message.group_id)?;
        member.parse::<Label>().map_err(|_| ResponseError::UnknownMemberId)?;
        if !SESSION_TIMEOUT_MS.contains(&message.session_timeout_ms) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        let millis = |count: i32| Duration::from_millis(count as u64);
        let member_metadata = MemberMetadata {
            client,
            host: self.connection.source.to_string(),
            instance: message.group_instance_id.as_deref().map(Into::into),
            session_timeout: millis(message.session_timeout_ms),
            // Version 0 has no rebalance timeout, and uses the session timeout for it.
            rebalance_timeout: millis(
                Some(message.rebalance_timeout_ms)
                    .filter(|timeout_ms| *timeout_ms > 0)
                    .unwrap_or(message.session_timeout_ms),
            ),
            protocol_type: message.protocol_type.to_string(),
            protocols: message
                .protocols
                .iter()
                .map(|protocol| (protocol.name.to_string(), detached(&protocol.metadata)))
                .collect(),
        };
        let topics = self.topics().await.map_err(codes::of_group)?;
        let streams = subscribed_topics(&member_metadata).filter_map(|topic| {
            Some(topics.find(topic, Some(Privilege::Select)).ok()?.fetch_source?.id)
        });
        self.subscribe(&topics, &group, streams.collect())
            .await
            .map_err(codes::of_group_or(ResponseError::GroupMaxSizeReached))?;
        let instance =
            message.group_instance_id.as_deref().filter(|_| !message.member_id.is_empty());
        match self
            .coordinate(
                &group,
                Identity { id: member, instance },
                KafkaGroupRequest::Join(member_metadata),
            )
            .await?
        {
            KafkaGroupResponse::Joined(generation) => Ok(generation),
            _ => Err(ResponseError::UnknownServerError),
        }
    }

    pub(crate) async fn sync(self, request: SyncGroupRequest) -> SyncGroupResponse {
        let assignments = request
            .assignments
            .iter()
            .map(|assigned| (assigned.member_id.to_string(), detached(&assigned.assignment)))
            .collect();
        let step = KafkaGroupRequest::Sync { generation: request.generation_id, assignments };
        let member =
            Identity { id: &request.member_id, instance: request.group_instance_id.as_deref() };
        match self.coordinate_named(&request.group_id, member, step).await {
            Ok(KafkaGroupResponse::Assigned(assignment)) => {
                SyncGroupResponse::default().with_assignment(assignment)
            }
            refused => SyncGroupResponse::default().with_error_code(code(&refused)),
        }
    }

    pub(crate) async fn heartbeat(self, request: HeartbeatRequest) -> HeartbeatResponse {
        let step = KafkaGroupRequest::Heartbeat { generation: request.generation_id };
        let member =
            Identity { id: &request.member_id, instance: request.group_instance_id.as_deref() };
        HeartbeatResponse::default()
            .with_error_code(code(&self.coordinate_named(&request.group_id, member, step).await))
    }

    pub(crate) async fn leave(self, request: LeaveGroupRequest) -> LeaveGroupResponse {
        let leave = async |member| {
            code(&self.coordinate_named(&request.group_id, member, KafkaGroupRequest::Leave).await)
        };
        let mut response = LeaveGroupResponse::default();
        // Older versions name one member, and newer ones a list.
        if request.members.is_empty() {
            response.error_code = leave(Identity { id: &request.member_id, instance: None }).await;
        }
        for member in &request.members {
            let error_code = leave(Identity {
                id: &member.member_id,
                instance: member.group_instance_id.as_deref(),
            })
            .await;
            let left = MemberResponse::default()
                .with_member_id(member.member_id.clone())
                .with_group_instance_id(member.group_instance_id.clone());
            response.members.push(left.with_error_code(error_code));
        }
        response
    }

    pub(crate) async fn describe_groups(
        self,
        request: DescribeGroupsRequest,
    ) -> DescribeGroupsResponse {
        let member =
            |DescribedMember { id, instance, client, host, protocol_metadata, assignment }| {
                DescribedGroupMember::default()
                    .with_member_id(text(id))
                    .with_group_instance_id(instance.map(text))
                    .with_client_id(text(client))
                    .with_client_host(text(host))
                    .with_member_metadata(protocol_metadata)
                    .with_member_assignment(assignment)
            };
        let mut response = DescribeGroupsResponse::default();
        for name in request.groups.into_iter().unique().collect_vec() {
            let described = self.describe(&name).await;
            let group =
                DescribedGroup::default().with_error_code(code(&described)).with_group_id(name);
            let Description { state, protocol_type, protocol, members } =
                described.unwrap_or_default();
            let group = group
                .with_group_state(text(state))
                .with_protocol_type(text(protocol_type))
                .with_protocol_data(text(protocol));
            response.groups.push(group.with_members(members.into_iter().map(member).collect()));
        }
        response
    }

    /// Clients call every broker and merge the responses, so only the coordinator lists any groups.
    pub(crate) async fn list_groups(self) -> Result<ListGroupsResponse> {
        let topics = self.topics().await?;
        let is_coordinator = self.services.replicas.leadership(GroupId::Catalog).is_ok();
        let groups = topics
            .catalog
            .kafka_subscriptions
            .iter()
            .map(|subscription| &subscription.group)
            .dedup();
        let groups = groups.filter(|group| {
            is_coordinator && topics.catalog.check_group_admin(group, &topics.rights).is_ok()
        });
        let listed = groups.map(|group| {
            ListedGroup::default()
                .with_group_id(text(&**group).into())
                .with_protocol_type(text("consumer"))
        });
        Ok(ListGroupsResponse::default().with_groups(listed.collect()))
    }

    pub(crate) async fn delete_groups(self, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
        let mut response = DeleteGroupsResponse::default();
        for name in request.groups_names {
            let outcome = self.delete(&name).await;
            response.results.push(
                DeletableGroupResult::default().with_group_id(name).with_error_code(code(&outcome)),
            );
        }
        response
    }

    async fn delete(self, name: &str) -> Outcome<()> {
        if !self.describe(name).await?.members.is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        let group = group_name(name)?;
        let delete = |draft: &mut Draft| {
            draft.check_group_admin(&group, &draft.rights_of(self.caller)?)?;
            Ok(draft.drop_kafka_subscriptions(|subscription| subscription.group == group))
        };
        self.services
            .catalog
            .transact(delete)
            .await
            .map_err(codes::of_group)?
            .then_some(())
            .ok_or(ResponseError::GroupIdNotFound)
    }

    async fn describe(self, group: &str) -> Outcome<Description> {
        match self.coordinate_named(group, Identity::default(), KafkaGroupRequest::Describe).await?
        {
            KafkaGroupResponse::Described(description) => Ok(description),
            _ => Err(ResponseError::UnknownServerError),
        }
    }

    /// Like [`Self::coordinate`], for a group whose name has not been checked yet.
    async fn coordinate_named(
        self,
        group: &str,
        member: Identity<'_>,
        step: KafkaGroupRequest,
    ) -> Outcome<KafkaGroupResponse> {
        self.coordinate(&group_name(group)?, member, step).await
    }
}

/// Copies bytes that will be kept. A slice of the request would keep all of it in memory.
fn detached(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}
