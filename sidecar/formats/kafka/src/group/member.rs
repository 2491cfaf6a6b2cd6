//! One member of a consumer group.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures::channel::oneshot::Sender;
use serde::{Deserialize, Serialize};

/// What a member sends about itself in a JoinGroup request.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MemberMetadata {
    pub client: String,
    pub host: String,
    /// The `group.instance.id` of a static member, which keeps its place when it restarts.
    pub instance: Option<String>,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    /// The assignment protocols that the member supports, in order of preference. Each comes with
    /// its metadata, which for a consumer is its subscription.
    pub protocols: Vec<(String, Bytes)>,
}

impl MemberMetadata {
    pub(super) fn protocol_metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols
            .iter()
            .find(|(name, _)| name == protocol)
            .map(|(_, protocol_metadata)| protocol_metadata)
    }

    /// The approximate memory that this takes.
    pub fn bytes(&self) -> usize {
        let protocol = |(name, metadata): &(String, Bytes)| {
            size_of::<(String, Bytes)>() + name.len() + metadata.len()
        };
        self.client.len()
            + self.instance.as_ref().map_or(0, String::len)
            + self.protocol_type.len()
            + self.protocols.iter().map(protocol).sum::<usize>()
    }
}

/// The topics that a consumer subscribes to. Its metadata starts with a version and then lists
/// them. A member of any other protocol type has none.
pub fn subscribed_topics(member_metadata: &MemberMetadata) -> impl Iterator<Item = &str> {
    let protocol_metadata =
        member_metadata.protocols.first().filter(|_| member_metadata.protocol_type == "consumer");
    let mut rest = protocol_metadata
        .and_then(|(_, protocol_metadata)| protocol_metadata.get(2..))
        .unwrap_or_default();
    (0..rest.try_get_i32().unwrap_or(0)).map_while(move |_| {
        let length = rest.try_get_u16().ok()?;
        str::from_utf8(rest.split_off(..length.into())?).ok()
    })
}

/// The answer to JoinGroup, which each member gets once all have joined.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub number: i32,
    pub protocol: String,
    pub leader: String,
    /// Each member's id, instance and protocol metadata. It is empty except in the answer to the leader.
    pub members: Vec<(String, Option<String>, Bytes)>,
}

pub(super) struct Member {
    pub(super) member_metadata: MemberMetadata,
    pub(super) last_heartbeat: Instant,
    pub(super) assignment: Bytes,
    /// Answers the member's JoinGroup request, while one is pending.
    pub(super) joining: Option<Sender<Generation>>,
    /// Answers the member's SyncGroup request, while one is pending.
    pub(super) syncing: Option<Sender<Bytes>>,
}

impl Member {
    pub(super) fn bytes(&self) -> usize {
        self.member_metadata.bytes() + self.assignment.len()
    }

    /// Whether the member is waiting for the answer to a join or a sync. It cannot send heartbeats
    /// meanwhile, so its session must not expire.
    pub(super) fn is_waiting(&self) -> bool {
        self.joining.as_ref().is_some_and(|waiter| !waiter.is_canceled())
            || self.syncing.as_ref().is_some_and(|waiter| !waiter.is_canceled())
    }

    pub(super) fn is_session_expired(&self, now: Instant) -> bool {
        now >= self.last_heartbeat + self.member_metadata.session_timeout
    }

    pub(super) fn answer_join(&mut self, generation: Generation, now: Instant) {
        if self.joining.take().is_some_and(|waiter| waiter.send(generation).is_ok()) {
            self.last_heartbeat = now;
        }
    }

    pub(super) fn answer_sync(&mut self, now: Instant) {
        if self.syncing.take().is_some_and(|waiter| waiter.send(self.assignment.clone()).is_ok()) {
            self.last_heartbeat = now;
        }
    }

    pub(super) fn end_sync(&mut self, now: Instant) {
        if self.syncing.take().is_some_and(|waiter| !waiter.is_canceled()) {
            self.last_heartbeat = now;
        }
    }
}
