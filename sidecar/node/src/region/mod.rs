//! A region: the unit of order and replication. It holds partitions, and all that refers to their
//! rows, so that a row, a commit or a pipeline's step is one command to one group.
//!
//! A *position* counts a partition's rows from 0 without gaps. It is also the row's offset, unless
//! the row inherited one from a parent stream.

mod batch;
mod command;
mod keys;
mod progress;
mod read;
mod state;

use std::ops::Deref;

pub(crate) use batch::{Batch, Outgoing};
pub(crate) use command::*;
pub(crate) use progress::Progress;
pub(crate) use read::{PAGE_CELLS, Piece, Shape};
use runnel_consensus::{Group, Proposal};
use runnel_storage::{GroupId, Store};
pub(crate) use state::{Log, State};
use tokio::sync::Mutex;

use crate::error::Result;

pub(crate) struct Region {
    pub(crate) id: GroupId,
    group: Group<State>,
    store: Store,
    /// Held by pipelines while they step, and by whoever needs the tables to stand still.
    pub(crate) steps: Mutex<()>,
}

impl Region {
    pub(crate) async fn open(store: &Store, id: GroupId) -> Result<Self> {
        Ok(Self {
            id,
            group: Group::open(store, id).await?,
            store: store.clone(),
            steps: Mutex::default(),
        })
    }

    /// Proposes a command whose proposer has nothing more to do if it turns out stale.
    pub(crate) async fn run(&self, proposal: impl Into<Proposal<Command>>) -> Result<()> {
        Ok(self.propose(proposal).await.map(drop)?)
    }
}

impl Deref for Region {
    type Target = Group<State>;

    fn deref(&self) -> &Group<State> {
        &self.group
    }
}
