//! Sends an RPC to a node, or to the leader of a group, and retries while there is no leader.

use std::{
    collections::HashMap,
    future,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use itertools::Itertools;
use parking_lot::Mutex;
use runnel_catalog::{GroupId, NodeId, PlacedReplica};
use runnel_consensus::Timing;
use runnel_env::Env;
use runnel_error::{Error, Result, error};
use runnel_proto::Reason;
use tokio::time::{sleep, timeout};

use crate::{
    peers::Peers,
    replicas::Replicas,
    rpc::{Handlers, Rpc},
};

/// How long a call waits for a leader. It outlasts two elections. After it the client gets an
/// error, and tries another node.
const RETRY_HEARTBEATS: u32 = 10;

/// Finds the node that must serve an RPC, and calls it. Cheap to clone.
#[derive(Clone)]
pub struct Router(Arc<Routes>);

struct Routes {
    env: Env,
    timing: Timing,
    local: NodeId,
    replicas: Replicas,
    peers: Arc<Peers>,
    /// Weak, because the handlers hold services, and those hold this router.
    handlers: OnceLock<Weak<Handlers>>,
    /// The node that last answered for each group. It stands in where no local replica knows the leader.
    leader_hints: Mutex<HashMap<GroupId, NodeId>>,
}

impl Router {
    pub(crate) fn new(
        env: Env,
        timing: Timing,
        local: NodeId,
        replicas: Replicas,
        peers: Arc<Peers>,
    ) -> Self {
        Self(Arc::new(Routes {
            env,
            timing,
            local,
            replicas,
            peers,
            handlers: OnceLock::new(),
            leader_hints: Mutex::default(),
        }))
    }

    pub(crate) fn serve_locally(&self, handlers: &Arc<Handlers>) {
        self.0.handlers.get_or_init(|| Arc::downgrade(handlers));
    }

    pub fn local_node(&self) -> NodeId {
        self.0.local
    }

    pub(crate) fn retry_timeout(&self) -> Duration {
        self.0.timing.heartbeats(RETRY_HEARTBEATS)
    }

    /// The node that leads the group, as far as this node knows without asking.
    pub fn likely_leader(&self, group: GroupId) -> Option<NodeId> {
        let leader = self.0.replicas.member(group).and_then(|member| member.leader());
        let known = self.replicas_of(group).into_iter().find(|replica| Some(replica.id) == leader);
        known.map(|replica| replica.node).or_else(|| self.hint(group))
    }

    /// Calls one node, once. A call to this node itself skips the encoding and the network.
    pub fn call_node<R: Rpc>(
        &self,
        node: NodeId,
        request: R,
    ) -> BoxFuture<'static, Result<R::Response>> {
        let response = if node == self.0.local {
            let handlers = self.0.handlers.get().and_then(Weak::upgrade);
            let handlers = handlers.ok_or_else(|| error!(Unavailable, "the node is stopping"));
            handlers.and_then(|handlers| handlers.call(request))
        } else {
            match self.0.replicas.catalog().state().topology.members.get(&node) {
                Some(member) => Ok(self.0.peers.call_node(Some(node), &member.address, &request)),
                None => Err(error!(Unavailable, "the node has left the cluster")),
            }
        };
        response.unwrap_or_else(|error| future::ready(Err(error)).boxed())
    }

    /// Calls the group's leader, and retries for a few seconds while the group is unavailable.
    ///
    /// A node that is cut off fails at once, so that its clients move to the others.
    pub async fn call_leader<R: Rpc>(&self, group: GroupId, request: R) -> Result<R::Response> {
        self.call_leader_with(group, || request.clone()).await
    }

    /// Like [`Self::call_leader`], but makes a new request for each attempt.
    pub async fn call_leader_with<R: Rpc>(
        &self,
        group: GroupId,
        mut request: impl FnMut() -> R,
    ) -> Result<R::Response> {
        let Routes { env, timing, replicas, .. } = &*self.0;
        let mut failing_since = None;
        loop {
            let request = request();
            let outcome = tokio::select! {
                biased;
                () = replicas.catalog().cut_off() => return Err(cut_off()),
                outcome = self.call_leader_once(group, &request) => outcome,
            };
            let error = match outcome {
                Err(error) if error.reason == Reason::Unavailable => error,
                outcome => return outcome,
            };
            let failing_for = env.elapsed(*failing_since.get_or_insert_with(|| env.now()));
            if failing_for >= self.retry_timeout() {
                return Err(error);
            }
            sleep((failing_for / 8).clamp(timing.heartbeat / 50, timing.heartbeat / 5)).await;
        }
    }

    /// One attempt with a timeout, for a caller that would rather do without a region than wait for it.
    pub async fn call_region_within<R: Rpc>(
        &self,
        heartbeats: u32,
        region: usize,
        request: &R,
    ) -> Result<R::Response> {
        let group = GroupId::Region(region);
        let call = self.call_leader_once(group, request);
        let silent = |_| error!(Unavailable, "{group} is unavailable: its leader does not answer");
        timeout(self.0.timing.heartbeats(heartbeats), call).await.map_err(silent)?
    }

    /// Tries each of the group's replicas once, the likeliest leader first, until one can answer.
    pub async fn call_leader_once<R: Rpc>(
        &self,
        group: GroupId,
        request: &R,
    ) -> Result<R::Response> {
        let member = self.0.replicas.member(group);
        let leader = member.as_ref().and_then(|member| member.leader());
        let hint = self.hint(group);
        let by_likelihood =
            |replica: &PlacedReplica| (Some(replica.id) != leader, Some(replica.node) != hint);

        let mut failures = Vec::new();
        for PlacedReplica { id, node } in
            self.replicas_of(group).into_iter().sorted_by_key(by_likelihood)
        {
            // A leader that is cut off never answers, but the local replica hears of its successor.
            let is_successor = |now: Option<_>| now.is_some_and(|now| now != id) && now != leader;
            let leader_changed = async {
                match &member {
                    Some(member) => member.wait_leader(is_successor).await,
                    None => future::pending().await,
                }
            };
            let outcome = tokio::select! {
                biased;
                outcome = self.call_node(node, request.clone()) => outcome,
                () = leader_changed => return Err(error!(Unavailable, "{group} has changed its leader")),
            };
            match outcome {
                Err(error) if matches!(error.reason, Reason::Unavailable | Reason::Damaged) => {
                    failures.push(error)
                }
                outcome => {
                    self.0.leader_hints.lock().insert(group, node);
                    return outcome;
                }
            }
        }
        Err(unavailable(group, &failures))
    }

    fn replicas_of(&self, group: GroupId) -> Vec<PlacedReplica> {
        self.0.replicas.catalog().state().topology.replicas(group)
    }

    fn hint(&self, group: GroupId) -> Option<NodeId> {
        self.0.leader_hints.lock().get(&group).copied()
    }
}

/// Sums up why no replica answered. Damage is final only if every replica reports it.
fn unavailable(group: GroupId, failures: &[Error]) -> Error {
    match failures.first() {
        Some(first) if failures.iter().all(|failure| failure.reason == Reason::Damaged) => {
            first.clone()
        }
        Some(first) => error!(Unavailable, "{group} is unavailable: {first}"),
        None => error!(Unavailable, "{group} is unavailable: no replica of it is known"),
    }
}

fn cut_off() -> Error {
    error!(
        Unavailable,
        "the catalog is unavailable: this node cannot reach a majority of the cluster"
    )
}
