//! `runnel.v1.Consumers`: the calls of a consumer group's members.

use std::time::Duration;

use runnel_catalog::{Caller, Registration};
use runnel_consume::{JoinGroup, MemberId, MemberRequest, Poll, PollCall, Rejection};
use runnel_error::{Error, Result, error};
use runnel_proto::{
    CommitRequest, CommitResponse, HeartbeatRequest, HeartbeatResponse, JoinRequest, JoinResponse,
    LeaveRequest, LeaveResponse, Member, NackRequest, NackResponse, PollRequest, PollResponse,
    RejectRequest, RejectResponse, SeekRequest, SeekResponse, consumers_server::Consumers,
};
use runnel_resources::labels;
use tonic::{Request, Response};

use crate::{
    call::{CallResult, into_caller_and_message, response_in, uuid},
    services::Services,
};

const DEFAULT_SESSION_TIMEOUT_MS: u32 = 10_000;
const DEFAULT_POLL_BYTES: u32 = 1 << 20;
const MAX_POLL_BYTES: u32 = 16 << 20;
const MAX_WAIT_MS: u32 = 60_000;

#[tonic::async_trait]
impl Consumers for Services {
    async fn join(&self, request: Request<JoinRequest>) -> CallResult<JoinResponse> {
        let (caller, request) = into_caller_and_message(request)?;
        let JoinRequest {
            member,
            topics,
            session_timeout_ms,
            resume,
            held,
            format,
            is_connector,
            poll_sequence,
        } = request;
        let member = member_id(caller, member)?;
        let topics = labels(&topics).map_err(Error::from)?;
        let timeout = millis(or_default(session_timeout_ms, DEFAULT_SESSION_TIMEOUT_MS));
        let held = held
            .into_iter()
            .map(|lease| (lease.receipt, Duration::from_millis(lease.age_ms)))
            .collect();
        let format =
            (!format.is_empty()).then(|| format.parse()).transpose().map_err(Error::from)?;
        let registration =
            Registration { instance: member.instance, topics, timeout, is_connector };
        self.consumer_groups
            .join(&member, JoinGroup { registration, resume, held, poll_sequence }, format)
            .await?;
        Ok(Response::new(JoinResponse {}))
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> CallResult<HeartbeatResponse> {
        let (caller, HeartbeatRequest { member }) = into_caller_and_message(request)?;
        self.consumer_groups
            .coordinate(&member_id(caller, member)?, MemberRequest::Heartbeat)
            .await?;
        Ok(Response::new(HeartbeatResponse {}))
    }

    async fn poll(&self, request: Request<PollRequest>) -> CallResult<PollResponse> {
        let (caller, PollRequest { member, wait_ms, max_bytes, number, accepts_lz4, sequence }) =
            into_caller_and_message(request)?;
        let max_bytes = or_default(max_bytes, DEFAULT_POLL_BYTES).min(MAX_POLL_BYTES).into();
        let wait = millis(wait_ms.min(MAX_WAIT_MS));
        let poll = Poll {
            member: member_id(caller, member)?,
            wait,
            max_bytes,
            number,
            sequence,
            call: PollCall::new(&self.env),
        };
        let response =
            self.stopping.run_until_cancelled(self.consumer_groups.poll(poll, accepts_lz4)).await;
        let (response, memory) =
            response.ok_or_else(|| error!(Unavailable, "the node is stopping"))??;
        Ok(response_in(memory, response))
    }

    async fn commit(&self, request: Request<CommitRequest>) -> CallResult<CommitResponse> {
        let (caller, CommitRequest { member, commits }) = into_caller_and_message(request)?;
        let receipts = commits.into_iter().map(|commit| (commit.receipt, commit.first_rows));
        self.consumer_groups
            .coordinate(&member_id(caller, member)?, MemberRequest::Commit(receipts.collect()))
            .await?;
        Ok(Response::new(CommitResponse {}))
    }

    async fn nack(&self, request: Request<NackRequest>) -> CallResult<NackResponse> {
        let (caller, NackRequest { member, receipts, unprocessed }) =
            into_caller_and_message(request)?;
        let request = if unprocessed { MemberRequest::Release } else { MemberRequest::Nack };
        self.consumer_groups.coordinate(&member_id(caller, member)?, request(receipts)).await?;
        Ok(Response::new(NackResponse {}))
    }

    async fn reject(&self, request: Request<RejectRequest>) -> CallResult<RejectResponse> {
        let (caller, RejectRequest { member, rejections }) = into_caller_and_message(request)?;
        let rejections = rejections
            .into_iter()
            .map(|given| Rejection::new(given.receipt, given.rows, given.error));
        self.consumer_groups
            .coordinate(&member_id(caller, member)?, MemberRequest::Reject(rejections.collect()))
            .await?;
        Ok(Response::new(RejectResponse {}))
    }

    async fn seek(&self, request: Request<SeekRequest>) -> CallResult<SeekResponse> {
        let (caller, SeekRequest { member, topics, to }) = into_caller_and_message(request)?;
        self.consumer_groups
            .seek(&member_id(caller, member)?, &labels(&topics).map_err(Error::from)?, &to)
            .await?;
        Ok(Response::new(SeekResponse {}))
    }

    async fn leave(&self, request: Request<LeaveRequest>) -> CallResult<LeaveResponse> {
        let (caller, LeaveRequest { member }) = into_caller_and_message(request)?;
        self.consumer_groups.coordinate(&member_id(caller, member)?, MemberRequest::Leave).await?;
        Ok(Response::new(LeaveResponse {}))
    }
}

pub(crate) fn member_id(caller: Caller, member: Option<Member>) -> Result<MemberId> {
    let Member { group, consumer, instance } = member.unwrap_or_default();
    Ok(MemberId {
        group: group.parse()?,
        consumer: consumer.parse()?,
        instance: uuid("the instance", &instance)?,
        caller,
    })
}

/// Protobuf sends 0 for a field that is not set.
fn or_default(value: u32, default: u32) -> u32 {
    if value == 0 { default } else { value }
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}
