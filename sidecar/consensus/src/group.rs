use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use openraft::{
    BasicNode, Config, Raft, SnapshotPolicy, async_runtime::WatchReceiver, impls::ProgressResponder,
};
use runnel_storage::{GroupId, Records, Space, Store, codec};
use tokio::sync::watch;

use crate::{
    Machine, Proposal, Types, Verdict,
    log_store::LogStore,
    network::NoPeers,
    proposal::Encoded,
    state_machine::{Driver, Published, StateMachine},
};

const FOUNDER: u64 = 1;
const ENTRIES_PER_CHECKPOINT: u64 = 4_096;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] runnel_storage::Error),
    /// A proposal that fails like this may or may not have been committed.
    #[error("the Raft group is unavailable: {0}")]
    Unavailable(String),
}

fn unavailable(cause: impl Display) -> Error {
    Error::Unavailable(cause.to_string())
}

/// This node's member of a Raft group whose state is an `M`.
pub struct Group<M> {
    member: Member,
    state: watch::Receiver<Arc<M>>,
    records: Records,
}

impl<M: Machine> Group<M> {
    /// Founds the group if the store has no trace of it, and returns once its whole log is applied.
    pub async fn open(store: &Store, id: GroupId) -> Result<Self, Error> {
        let records = store.records(id, Space::State);
        let machine = M::load(&records)?;
        let (readers, state) = watch::channel(Arc::new(machine.clone()));
        let member =
            Member::open(store.clone(), id, Box::new(Published { machine, readers })).await?;
        Ok(Self { member, state, records })
    }

    /// The state after the last command that was applied.
    pub fn state(&self) -> Arc<M> {
        self.state.borrow().clone()
    }

    /// Tells of each state after the present one.
    pub fn watch(&self) -> watch::Receiver<Arc<M>> {
        let mut states = self.state.clone();
        states.mark_unchanged();
        states
    }

    /// The machine's records. They may be ahead of [`Self::state`], never behind it.
    pub fn records(&self) -> &Records {
        &self.records
    }

    /// Puts a command in the log behind all that were submitted before. The future that it returns
    /// ends once the command is synced and applied; dropping that does not withdraw the command.
    pub async fn submit(
        &self,
        Proposal { command, payloads }: Proposal<M::Command>,
    ) -> Result<BoxFuture<'static, Result<Verdict, Error>>, Error> {
        self.member.submit(Proposal { command: codec::encode(&command)?, payloads }).await
    }

    pub async fn propose(
        &self,
        proposal: impl Into<Proposal<M::Command>>,
    ) -> Result<Verdict, Error> {
        self.submit(proposal.into()).await?.await
    }

    /// The index of the first entry that the log still holds, and whose payloads it needs.
    pub fn first_entry(&self) -> Result<u64, Error> {
        Ok(self.member.log.purged()?.map_or(0, |purged| purged.index + 1))
    }

    /// Starts to purge what has been applied, which a quiet group would not do by itself.
    pub async fn purge_log(&self) -> Result<(), Error> {
        self.member.purge_log().await
    }

    /// Ends when the group stops, as it does if the disk fails, with the reason.
    pub async fn stopped(&self) -> Error {
        self.member.stopped().await
    }

    pub async fn shut_down(&self) -> Result<(), Error> {
        self.member.shut_down().await
    }
}

/// The part of a [`Group`] that does not depend on its machine. Its futures are boxed so that
/// openraft's generic code is compiled in this crate, and not in each caller.
struct Member {
    raft: Raft<Types, StateMachine>,
    log: LogStore,
}

impl Member {
    fn open(
        store: Store,
        id: GroupId,
        driver: Box<dyn Driver>,
    ) -> BoxFuture<'static, Result<Self, Error>> {
        let config = Config {
            cluster_name: format!("group-{}", id.0),
            heartbeat_interval: 250,
            election_timeout_min: 1_000,
            election_timeout_max: 1_500,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_CHECKPOINT),
            max_in_snapshot_log_to_keep: 0,
            // openraft allocates these up front, for every group.
            api_channel_size: Some(1_024),
            notification_channel_size: Some(1_024),
            ..Config::default()
        };
        async move {
            let tail = Arc::default();
            let log = LogStore::new(store.clone(), id, Arc::clone(&tail));
            let machine = StateMachine::open(store, id, tail, driver)?;
            let config = Arc::new(config.validate().map_err(unavailable)?);
            let raft = Raft::new(FOUNDER, config, NoPeers, log.clone(), machine).await;
            let raft = raft.map_err(unavailable)?;
            if !raft.is_initialized().await.map_err(unavailable)? {
                let members = BTreeMap::from([(FOUNDER, BasicNode::default())]);
                raft.initialize(members).await.map_err(unavailable)?;
            }
            raft.wait(None).current_leader(FOUNDER, "leadership").await.map_err(unavailable)?;
            raft.write_blank().await.map_err(unavailable)?;
            Ok(Self { raft, log })
        }
        .boxed()
    }

    fn submit(
        &self,
        proposal: Encoded,
    ) -> BoxFuture<'_, Result<BoxFuture<'static, Result<Verdict, Error>>, Error>> {
        async move {
            let (responder, answer) = ProgressResponder::complete_only();
            self.raft.client_write_ff(proposal, Some(responder)).await.map_err(unavailable)?;
            let applied = answer.map(|answer| match answer {
                Ok(written) => written.map(|written| written.data).map_err(unavailable),
                Err(_) => Err(unavailable("it stopped before the command was applied")),
            });
            Ok(applied.boxed())
        }
        .boxed()
    }

    fn purge_log(&self) -> BoxFuture<'_, Result<(), Error>> {
        async move { self.raft.trigger().snapshot().await.map_err(unavailable) }.boxed()
    }

    fn stopped(&self) -> BoxFuture<'_, Error> {
        async move {
            let mut metrics = self.raft.server_metrics();
            while metrics.changed().await.is_ok() {}
            let state = self.raft.metrics().borrow_watched().running_state.clone();
            state.map_or_else(unavailable, |()| unavailable("it has stopped"))
        }
        .boxed()
    }

    fn shut_down(&self) -> BoxFuture<'_, Result<(), Error>> {
        async move { self.raft.shutdown().await.map_err(unavailable) }.boxed()
    }
}
