//! What a replica is given by the node that it lives on.

use std::{fmt, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use runnel_storage::{Shelf, Store};
use serde::{Deserialize, Serialize};

use crate::{Error, Message, Reply};

/// The identity of one replica of one group. None is given out twice, so a replica that has lost
/// its log can never vote as if it had not.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct SeatId(pub u32);

impl SeatId {
    pub fn shelf(self) -> Shelf {
        Shelf(self.0)
    }
}

impl fmt::Display for SeatId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Pace {
    /// The interval between heartbeats. Every timeout between nodes is a multiple of it.
    pub beat: Duration,
    /// How long entries stay in the log for a follower that is away.
    pub log_kept: Duration,
}

impl Default for Pace {
    /// Heartbeats are most of an idle node's work, so this is as slow as a failover within three
    /// seconds allows.
    fn default() -> Self {
        Self { beat: Duration::from_millis(500), log_kept: Duration::from_mins(1) }
    }
}

impl Pace {
    pub fn beats(self, count: u32) -> Duration {
        self.beat * count
    }

    /// After this long without a word, a peer counts as gone.
    pub fn silence(self) -> Duration {
        self.beats(6)
    }
}

/// What a node adds to each of its replies.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Condition {
    pub is_full: bool,
    /// It is about to stop, or has found damage, and should be handed no leadership.
    pub is_unfit: bool,
}

pub trait Transport: Send + Sync + 'static {
    /// Brings `message` to [`crate::Member::receive`]. `address` is where the seat was when it joined.
    fn send(
        &self,
        to: SeatId,
        address: &str,
        message: Message,
    ) -> BoxFuture<'static, Result<Reply, Error>>;

    /// Whether this node is about to stop.
    fn is_leaving(&self) -> bool;
}

#[derive(Clone)]
pub struct Host {
    pub store: Store,
    pub transport: Arc<dyn Transport>,
    pub pace: Pace,
}

impl Host {
    pub(crate) fn condition(&self) -> Condition {
        Condition {
            is_full: self.store.check_room().is_err(),
            is_unfit: self.transport.is_leaving() || self.store.folder().damage().is_some(),
        }
    }
}
