use std::time::Duration;

use runnel_proto::{
    CommitRequest, CommitResponse, HeartbeatRequest, HeartbeatResponse, JoinRequest, JoinResponse,
    LeaveRequest, LeaveResponse, Member, NackRequest, NackResponse, PollRequest, PollResponse,
    SeekRequest, SeekResponse, consumers_server::Consumers,
};
use tonic::{Request, Response};

use super::{Reply, opened, uuid};
use crate::{
    Error, Node,
    access::Caller,
    catalog::Enrolment,
    consume::{Call, Change, Joining, MemberId, Poll},
    error::{Result, error},
    resources::labels,
};

const DEFAULT_SESSION_TIMEOUT_MS: u32 = 10_000;
const DEFAULT_POLL_BYTES: u32 = 1 << 20;
const MOST_POLL_BYTES: u32 = 16 << 20;
const LONGEST_WAIT_MS: u32 = 60_000;

#[tonic::async_trait]
impl Consumers for Node {
    async fn join(&self, request: Request<JoinRequest>) -> Reply<JoinResponse> {
        let (caller, JoinRequest { member, topics, session_timeout_ms, resume, held, format }) =
            opened(request)?;
        let (member, topics) = (member_id(caller, member)?, labels(&topics).map_err(Error::from)?);
        let timeout = millis(or_default(session_timeout_ms, DEFAULT_SESSION_TIMEOUT_MS));
        let held =
            held.into_iter().map(|it| (it.receipt, Duration::from_millis(it.age_ms))).collect();
        let format =
            (!format.is_empty()).then(|| format.parse()).transpose().map_err(Error::from)?;
        let enrolment = Enrolment { instance: member.instance, topics, timeout };
        self.join(&member, Joining { enrolment, resume, held }, format).await?;
        Ok(Response::new(JoinResponse {}))
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        let (caller, HeartbeatRequest { member }) = opened(request)?;
        self.coordinate(&member_id(caller, member)?, Change::Heartbeat).await?;
        Ok(Response::new(HeartbeatResponse {}))
    }

    async fn poll(&self, request: Request<PollRequest>) -> Reply<PollResponse> {
        let (caller, PollRequest { member, wait_ms, max_bytes, number, accepts_lz4 }) =
            opened(request)?;
        let max_bytes = or_default(max_bytes, DEFAULT_POLL_BYTES).min(MOST_POLL_BYTES).into();
        let wait = millis(wait_ms.min(LONGEST_WAIT_MS));
        let poll =
            Poll { member: member_id(caller, member)?, wait, max_bytes, number, call: Call::new() };
        let answer = self.stopping.run_until_cancelled(self.poll(poll, accepts_lz4)).await;
        Ok(Response::new(answer.ok_or_else(|| error!(Unavailable, "the node is stopping"))??))
    }

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitResponse> {
        let (caller, CommitRequest { member, commits }) = opened(request)?;
        let receipts = commits.into_iter().map(|commit| (commit.receipt, commit.first_rows));
        self.coordinate(&member_id(caller, member)?, Change::Commit(receipts.collect())).await?;
        Ok(Response::new(CommitResponse {}))
    }

    async fn nack(&self, request: Request<NackRequest>) -> Reply<NackResponse> {
        let (caller, NackRequest { member, receipts }) = opened(request)?;
        self.coordinate(&member_id(caller, member)?, Change::Nack(receipts)).await?;
        Ok(Response::new(NackResponse {}))
    }

    async fn seek(&self, request: Request<SeekRequest>) -> Reply<SeekResponse> {
        let (caller, SeekRequest { member, topics, to }) = opened(request)?;
        self.seek(&member_id(caller, member)?, &labels(&topics).map_err(Error::from)?, &to).await?;
        Ok(Response::new(SeekResponse {}))
    }

    async fn leave(&self, request: Request<LeaveRequest>) -> Reply<LeaveResponse> {
        let (caller, LeaveRequest { member }) = opened(request)?;
        self.coordinate(&member_id(caller, member)?, Change::Leave).await?;
        Ok(Response::new(LeaveResponse {}))
    }
}

fn member_id(caller: Caller, member: Option<Member>) -> Result<MemberId> {
    let Member { group, consumer, instance } = member.unwrap_or_default();
    Ok(MemberId {
        group: group.parse()?,
        consumer: consumer.parse()?,
        instance: uuid("the instance", &instance)?,
        caller,
    })
}

fn or_default(value: u32, default: u32) -> u32 {
    if value == 0 { default } else { value }
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}
