use std::{ops::Deref, sync::Arc};

use tokio::sync::watch;

use crate::{
    erased::Publisher, error::Result, failover, host::Host, member::Member, replica_id::ReplicaId,
    state_machine::StateMachine, ticker,
};

/// This node's replica of a Raft group whose state machine is `M`. Cheap to clone.
///
/// It dereferences to a [`Member`], which has every operation that does not depend on `M`.
#[derive(Clone)]
pub struct Replica<M> {
    member: Arc<Member>,
    /// Keeps the channel open after the replica has stopped. A closed one ends every wait at once,
    /// so loops that wait for a change would spin.
    state: watch::Sender<Arc<M>>,
}

impl<M: StateMachine> Replica<M> {
    /// Loads a replica from the store and starts it. If the store has nothing under `id`, the
    /// replica starts empty, and waits for a leader to add it to the group.
    pub async fn open(host: &Host, id: ReplicaId) -> Result<Self> {
        let state = watch::Sender::default();
        let member = Member::open(host.clone(), id, Publisher::shared(state.clone())).await?;
        ticker::spawn(&member);
        failover::spawn(&member);
        Ok(Self { member, state })
    }

    /// The state after the last command that this replica applied. The group may be further ahead.
    pub fn state(&self) -> Arc<M> {
        self.state.borrow().clone()
    }

    /// A receiver that is woken by each state after the current one.
    pub fn watch(&self) -> watch::Receiver<Arc<M>> {
        self.state.subscribe()
    }
}

impl<M> Deref for Replica<M> {
    type Target = Arc<Member>;

    fn deref(&self) -> &Arc<Member> {
        &self.member
    }
}
