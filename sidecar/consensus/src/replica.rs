use std::{ops::Deref, sync::Arc};

use tokio::sync::watch;

use crate::{Host, Machine, Member, SeatId, error::Result, machine::Published};

/// This node's copy of a Raft group whose state is an `M`. Cheap to clone.
#[derive(Clone)]
pub struct Replica<M> {
    member: Arc<Member>,
    state: watch::Receiver<Arc<M>>,
}

impl<M: Machine> Replica<M> {
    /// A seat of which the store has no trace waits for a leader to bring it in.
    pub async fn open(host: &Host, seat: SeatId) -> Result<Self> {
        let (driver, state) = Published::<M>::new();
        Ok(Self { member: Member::open(host.clone(), seat, Box::new(driver)).await?, state })
    }

    /// The state after the last command that was applied here, which the group may have left behind.
    pub fn state(&self) -> Arc<M> {
        self.state.borrow().clone()
    }

    /// Tells of each state after the present one.
    pub fn watch(&self) -> watch::Receiver<Arc<M>> {
        let mut states = self.state.clone();
        states.mark_unchanged();
        states
    }
}

impl<M> Deref for Replica<M> {
    type Target = Arc<Member>;

    fn deref(&self) -> &Arc<Member> {
        &self.member
    }
}
