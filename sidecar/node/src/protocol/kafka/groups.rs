//! Consumer groups, whose requests are passed to the coordinator.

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
        list_groups_response::ListedGroup,
    },
};
use runnel_kafka::{
    group::{Applicant, DescribedMember, Description, Generation, subscribed_topics},
    request::Request,
};
use runnel_model::{Id, Label, Privilege};
use uuid::Uuid;

use super::{
    Call, Outcome, Topics,
    refusal::{self, code},
    text,
};
use crate::{
    catalog::{Catalog, Draft, GroupId},
    consume::{CoordinateKafka, Move, Moved},
    error::Result,
};

const SESSION_TIMEOUT_MS: RangeInclusive<i32> = 1_000..=1_800_000;
/// From this version on, a newcomer is given its id first. If it then dies while it waits, and comes
/// again, it leaves no ghost.
const ASKS_FOR_ID: i16 = 4;

pub(super) fn group_name(name: &str) -> Outcome<Label> {
    name.parse().map_err(|_| ResponseError::InvalidGroupId)
}

impl Call<'_> {
    pub(super) async fn coordinate(
        self,
        group: &Label,
        member: &str,
        step: Move,
    ) -> Outcome<Moved> {
        let ask = CoordinateKafka {
            caller: self.caller.clone(),
            group: group.clone(),
            member: member.into(),
            step,
        };
        let answer = self
            .node
            .stopping
            .run_until_cancelled(self.node.ask_leader(GroupId::Catalog, ask))
            .await;
        match answer.ok_or(ResponseError::NotCoordinator)?.map_err(refusal::of_group)? {
            Moved::Refused(code) => {
                Err(ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError))
            }
            moved => Ok(moved),
        }
    }

    /// A catalog in which the group has its subscriptions to these streams.
    pub(super) async fn subscribe(
        self,
        topics: &Topics,
        group: &Label,
        mut streams: Vec<Id>,
    ) -> Result<Arc<Catalog>> {
        streams.retain(|stream| topics.catalog.kafka_subscription(group, *stream).is_none());
        if streams.is_empty() {
            return topics
                .catalog
                .check_tenant(group, &topics.rights)
                .map(|()| topics.catalog.clone());
        }
        let subscribe =
            |draft: &mut Draft| draft.subscribe_kafka_group(self.caller, group, &streams);
        self.node.transact(subscribe).await.map(|()| self.node.catalog.state())
    }

    pub(super) async fn join(
        self,
        message: JoinGroupRequest,
        request: &Request,
    ) -> JoinGroupResponse {
        let is_new = message.member_id.is_empty();
        let client: String =
            request.client.chars().filter(|it| !it.is_control()).take(48).collect();
        let member = if is_new {
            format!("{client}-{}", Uuid::new_v4())
        } else {
            message.member_id.to_string()
        };
        let joined = match is_new && request.version >= ASKS_FOR_ID {
            true => Err(ResponseError::MemberIdRequired),
            false => self.await_generation(message, client, &member).await,
        };
        let response = JoinGroupResponse::default()
            .with_error_code(code(&joined))
            .with_member_id(text(member));
        let Ok(Generation { number, protocol, leader, members }) = joined else { return response };
        let describe = |(id, wants)| {
            JoinGroupResponseMember::default().with_member_id(text(id)).with_metadata(wants)
        };
        response
            .with_generation_id(number)
            .with_protocol_name(Some(text(protocol)))
            .with_leader(text(leader))
            .with_members(members.into_iter().map(describe).collect())
    }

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
        let applicant = Applicant {
            client,
            host: self.link.source.to_string(),
            session_timeout: millis(message.session_timeout_ms),
            // The first version has only the one timeout.
            rebalance_timeout: millis(
                Some(message.rebalance_timeout_ms)
                    .filter(|it| *it > 0)
                    .unwrap_or(message.session_timeout_ms),
            ),
            protocol_type: message.protocol_type.to_string(),
            protocols: message
                .protocols
                .iter()
                .map(|it| (it.name.to_string(), kept(&it.metadata)))
                .collect(),
        };
        let topics = self.topics().await.map_err(refusal::of_group)?;
        let streams = subscribed_topics(&applicant)
            .filter_map(|topic| Some(topics.find(topic, Some(Privilege::Select)).ok()?.outlet?.id));
        self.subscribe(&topics, &group, streams.collect())
            .await
            .map_err(refusal::of_group_or(ResponseError::GroupMaxSizeReached))?;
        match self.coordinate(&group, member, Move::Join(applicant)).await? {
            Moved::Joined(generation) => Ok(generation),
            _ => Err(ResponseError::UnknownServerError),
        }
    }

    pub(super) async fn sync(self, request: SyncGroupRequest) -> SyncGroupResponse {
        let assignments = request
            .assignments
            .iter()
            .map(|it| (it.member_id.to_string(), kept(&it.assignment)))
            .collect();
        match self
            .step(
                &request.group_id,
                &request.member_id,
                Move::Sync { generation: request.generation_id, assignments },
            )
            .await
        {
            Ok(Moved::Assigned(assignment)) => {
                SyncGroupResponse::default().with_assignment(assignment)
            }
            refused => SyncGroupResponse::default().with_error_code(code(&refused)),
        }
    }

    pub(super) async fn heartbeat(self, request: HeartbeatRequest) -> HeartbeatResponse {
        let step = Move::Heartbeat { generation: request.generation_id };
        HeartbeatResponse::default()
            .with_error_code(code(&self.step(&request.group_id, &request.member_id, step).await))
    }

    pub(super) async fn leave(self, request: LeaveGroupRequest) -> LeaveGroupResponse {
        LeaveGroupResponse::default().with_error_code(code(
            &self.step(&request.group_id, &request.member_id, Move::Leave).await,
        ))
    }

    pub(super) async fn describe_groups(
        self,
        request: DescribeGroupsRequest,
    ) -> DescribeGroupsResponse {
        let member = |DescribedMember { id, client, host, wants, assignment }| {
            DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_client_id(text(client))
                .with_client_host(text(host))
                .with_member_metadata(wants)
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

    /// Clients ask every broker and join the answers, so only the coordinator names any.
    pub(super) async fn list_groups(self) -> Result<ListGroupsResponse> {
        let topics = self.topics().await?;
        let is_coordinator = self.node.leadership(GroupId::Catalog).is_ok();
        let groups = topics.catalog.kafka_subscriptions.iter().map(|it| &it.group).dedup();
        let groups = groups.filter(|group| {
            is_coordinator && topics.catalog.check_overseer(group, &topics.rights).is_ok()
        });
        let listed = groups.map(|group| {
            ListedGroup::default()
                .with_group_id(text(&**group).into())
                .with_protocol_type(text("consumer"))
        });
        Ok(ListGroupsResponse::default().with_groups(listed.collect()))
    }

    pub(super) async fn delete_groups(self, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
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
            draft.check_overseer(&group, &draft.rights_of(self.caller)?)?;
            Ok(draft.drop_kafka_subscriptions(|it| it.group == group))
        };
        self.node
            .transact(delete)
            .await
            .map_err(refusal::of_group)?
            .then_some(())
            .ok_or(ResponseError::GroupIdNotFound)
    }

    async fn describe(self, group: &str) -> Outcome<Description> {
        match self.step(group, "", Move::Describe).await? {
            Moved::Described(description) => Ok(description),
            _ => Err(ResponseError::UnknownServerError),
        }
    }

    async fn step(self, group: &str, member: &str, step: Move) -> Outcome<Moved> {
        self.coordinate(&group_name(group)?, member, step).await
    }
}

/// A copy, since the original would keep its whole request in memory.
fn kept(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}
