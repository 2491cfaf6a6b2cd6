//! A region: the unit of order and replication. It holds partitions, and all that refers to their
//! rows, so that a row, a commit or a pipeline's step is one command to one group.
//!
//! A *position* counts a partition's rows from 0 without gaps. It is also the row's offset, unless
//! the row inherited one from a parent stream.

mod apply;
mod batch;
mod bookmark;
mod clock;
mod command;
mod keys;
mod lane;
mod log;
mod offsets;
mod outgoing;
mod page;
mod producer;
mod progress;
mod read;
mod remote;
mod replica;
mod span;
mod state;
mod table;
mod trail;
mod upkeep;

use std::sync::Arc;

pub(crate) use batch::Batch;
pub(crate) use bookmark::{Bookmark, Bookmarked, PutBookmarks};
pub(crate) use clock::Clock;
pub(crate) use command::*;
pub(crate) use log::{Boundary, Log};
pub(crate) use offsets::{AwaitGrowth, Locate, LocateTime, Sought};
pub(crate) use outgoing::{Outgoing, Routed};
pub(crate) use page::{PAGE_CELLS, Piece, Shape, pieces};
use parking_lot::{Mutex, RwLock};
pub(crate) use producer::Turn;
pub(crate) use progress::{Progress, Sampling, count_rows};
pub(crate) use remote::{
    ReadArrivals, ReadBatches, ReadEnd, ReadLogs, ReadPayloads, ReadState, ReadTable,
};
pub(crate) use replica::{RegionLeader, RegionReplica};
pub(crate) use state::State;
pub(crate) use table::{PageLimits, TablePage};
use tokio::sync::mpsc;

/// This node's way to a region, whether or not it has a replica.
pub(crate) struct Region {
    replica: RwLock<Option<RegionReplica>>,
    /// Unbounded here because every caller bounds the bytes that it has under way.
    lane: mpsc::UnboundedSender<lane::Queued>,
    /// The last state that a leader sent, with the number of entries that it holds.
    fetched: Mutex<(u64, Arc<State>)>,
}

impl Region {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<lane::Queued>) {
        let (lane, queue) = mpsc::unbounded_channel();
        (Self { replica: RwLock::default(), lane, fetched: Mutex::default() }, queue)
    }

    pub(crate) fn replica(&self) -> Option<RegionReplica> {
        self.replica.read().clone()
    }

    /// The replica, if it keeps up with a leader.
    pub(crate) fn following_replica(&self) -> Option<RegionReplica> {
        self.replica().filter(|replica| replica.is_voter() && replica.is_in_touch())
    }

    pub(crate) fn set_replica(&self, replica: Option<RegionReplica>) -> Option<RegionReplica> {
        std::mem::replace(&mut self.replica.write(), replica)
    }
}
