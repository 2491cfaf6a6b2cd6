use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures::channel::oneshot::Sender;
use serde::{Deserialize, Serialize};

use super::Generation;

/// What a member says of itself when it joins.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Applicant {
    pub client: String,
    pub host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    /// The ways of assigning that it knows, the best first, each with what it wants assigned.
    pub protocols: Vec<(String, Bytes)>,
}

impl Applicant {
    pub(super) fn wants(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, wants)| wants)
    }

    pub fn bytes(&self) -> usize {
        let protocol = |it: &(String, Bytes)| size_of_val(it) + it.0.len() + it.1.len();
        self.client.len()
            + self.protocol_type.len()
            + self.protocols.iter().map(protocol).sum::<usize>()
    }
}

/// A consumer wants a version and then a list of topics. Groups of other types name none.
pub fn subscribed_topics(applicant: &Applicant) -> impl Iterator<Item = &str> {
    let wants = applicant.protocols.first().filter(|_| applicant.protocol_type == "consumer");
    let mut rest = wants.and_then(|(_, wants)| wants.get(2..)).unwrap_or_default();
    (0..rest.try_get_i32().unwrap_or(0)).map_while(move |_| {
        let length = rest.try_get_u16().ok()?;
        str::from_utf8(rest.split_off(..length.into())?).ok()
    })
}

pub(super) struct Member {
    pub(super) applicant: Applicant,
    pub(super) heard: Instant,
    pub(super) assignment: Bytes,
    pub(super) joining: Option<Sender<Generation>>,
    pub(super) syncing: Option<Sender<Bytes>>,
}

impl Member {
    pub(super) fn bytes(&self) -> usize {
        self.applicant.bytes() + self.assignment.len()
    }

    /// It cannot send heartbeats meanwhile.
    pub(super) fn is_waiting(&self) -> bool {
        self.joining.as_ref().is_some_and(|it| !it.is_canceled())
            || self.syncing.as_ref().is_some_and(|it| !it.is_canceled())
    }

    pub(super) fn is_silent(&self, now: Instant) -> bool {
        now >= self.heard + self.applicant.session_timeout
    }

    pub(super) fn answer_join(&mut self, generation: Generation, now: Instant) {
        if self.joining.take().is_some_and(|waiter| waiter.send(generation).is_ok()) {
            self.heard = now;
        }
    }

    pub(super) fn answer_sync(&mut self, now: Instant) {
        if self.syncing.take().is_some_and(|waiter| waiter.send(self.assignment.clone()).is_ok()) {
            self.heard = now;
        }
    }

    pub(super) fn end_sync(&mut self, now: Instant) {
        if self.syncing.take().is_some_and(|waiter| !waiter.is_canceled()) {
            self.heard = now;
        }
    }
}
