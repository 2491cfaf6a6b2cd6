//! A running replica of a region. `read.rs`, `offsets.rs` and `table.rs` add the methods that read
//! it.

use std::{ops::Deref, sync::Arc};

use runnel_consensus::{Host, Member, Replica, ReplicaId};
use runnel_error::Result;
use runnel_storage::Store;
use tokio::sync::RwLock;

use crate::state::RegionState;

/// This node's replica of a region. Cheap to clone.
#[derive(Clone)]
pub struct RegionReplica {
    /// The region's number in the cluster.
    pub index: usize,
    replica: Replica<RegionState>,
    pub(crate) store: Store,
    step_lock: Arc<RwLock<()>>,
}

impl RegionReplica {
    /// Loads the replica `id` from the store, and starts it.
    pub async fn open(host: &Host, index: usize, id: ReplicaId) -> Result<Self> {
        let replica = Replica::open(host, id).await?;
        Ok(Self { index, replica, store: host.store.clone(), step_lock: Arc::default() })
    }

    /// The lock that pipelines' steps share. While it is held for writing, no step changes the
    /// region's tables.
    pub fn step_lock(&self) -> &Arc<RwLock<()>> {
        &self.step_lock
    }

    /// The part of the replica that does not depend on its state machine.
    pub fn member(&self) -> Arc<Member> {
        (*self.replica).clone()
    }
}

impl Deref for RegionReplica {
    type Target = Replica<RegionState>;

    fn deref(&self) -> &Replica<RegionState> {
        &self.replica
    }
}
