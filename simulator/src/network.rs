//! The network between hosts, which loses, delays and repeats messages.
//!
//! A call is a task on the host that is called. Its caller gets an error as it would over HTTP/2: at
//! once if the other process has ended, and otherwise once the link has been silent for a while.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use runnel_error::{Error, Result, error};
use runnel_forwarder::Forwarder;
use runnel_node::Node;
use tokio::{runtime::Handle, sync::oneshot, time::sleep};

/// The hosts are numbered: first the nodes, and then these.
pub(crate) const NODES: usize = 5;
pub(crate) const FORWARDER: usize = NODES;
/// Runs all the applications.
pub(crate) const CLIENTS: usize = NODES + 1;
/// The node into which a backup is restored.
pub(crate) const RESTORED: usize = NODES + 2;

const PING_INTERVAL: Duration = Duration::from_millis(500);
/// A connection breaks once this many pings in a row get no answer.
const MISSED_PINGS: u32 = 5;

/// What a host serves.
#[derive(Clone)]
pub(crate) enum Server {
    Node(Node),
    Forwarder(Forwarder),
}

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Network(Arc<Mutex<Links>>);

pub(crate) struct Links {
    pub(crate) faults: LinkFaults,
    pub(crate) paused: BTreeSet<usize>,
    servers: BTreeMap<usize, (Handle, Server)>,
    pub(crate) random: SmallRng,
}

#[derive(Default)]
pub(crate) struct LinkFaults {
    /// The pairs of hosts where nothing gets from the first to the second.
    pub(crate) blocked: BTreeSet<(usize, usize)>,
    /// The chances that a message is lost, and that one between nodes arrives a second time.
    pub(crate) loss: f64,
    pub(crate) repeats: f64,
    pub(crate) longest_delay: Duration,
    /// Two nodes whose names each resolve to the other.
    pub(crate) swapped: Option<[usize; 2]>,
}

impl Links {
    fn is_open(&self, from: usize, to: usize) -> bool {
        let blocked = &self.faults.blocked;
        !blocked.contains(&(from, to))
            && !blocked.contains(&(to, from))
            && !self.paused.contains(&to)
    }

    /// How long a message takes. `None` if it is lost.
    fn transit(&mut self, from: usize, to: usize) -> Option<Duration> {
        let LinkFaults { blocked, loss, longest_delay, .. } = &self.faults;
        let is_lost = blocked.contains(&(from, to)) || self.random.random_bool(*loss);
        (!is_lost).then(|| longest_delay.mul_f64(self.random.random::<f64>().powi(6)))
    }
}

impl Network {
    pub(crate) fn new(seed: u64) -> Self {
        let random = SmallRng::seed_from_u64(seed);
        Self(Arc::new(Mutex::new(Links {
            faults: LinkFaults::default(),
            paused: BTreeSet::new(),
            servers: BTreeMap::new(),
            random,
        })))
    }

    pub(crate) fn links(&self) -> MutexGuard<'_, Links> {
        self.0.lock()
    }

    /// Makes the calling process reachable.
    pub(crate) fn listen(&self, host: usize, server: Server) {
        self.links().servers.insert(host, (Handle::current(), server));
    }

    /// Returns what the host served, which must be dropped within its runtime.
    pub(crate) fn unplug(&self, host: usize) -> Option<Server> {
        self.links().servers.remove(&host).map(|(_, server)| server)
    }

    /// Runs `work` on the host `to`. It may run even if this fails, or is dropped.
    pub(crate) async fn call<T, F>(
        &self,
        from: usize,
        to: usize,
        work: impl FnOnce(Server) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send,
    {
        let answered = async {
            let cause = match self.send(from, to, work).await {
                Ok(Some(answer)) => return Ok(answer),
                Err(_) if self.links().is_open(from, to) => {
                    return Err(unreachable(to, "its process is not running"));
                }
                Ok(None) | Err(_) => "the connection broke",
            };
            let patience = (PING_INTERVAL * MISSED_PINGS).mul_f64(self.links().random.random());
            sleep(patience).await;
            Err(unreachable(to, cause))
        };
        tokio::select! {
            biased;
            answer = answered => answer,
            () = self.until_silent(from, to) => Err(unreachable(to, "it is silent")),
        }
    }

    /// The result is `None` if the request or its answer is lost.
    pub(crate) fn send<T, F>(
        &self,
        from: usize,
        to: usize,
        work: impl FnOnce(Server) -> F + Send + 'static,
    ) -> oneshot::Receiver<Option<T>>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send,
    {
        let (mut reply, answer) = oneshot::channel();
        let mut links = self.links();
        let Some(delay) = links.transit(from, to) else {
            let _ = reply.send(None);
            return answer;
        };
        let Some((runtime, server)) = links.servers.get(&to).cloned() else { return answer };
        // A caller that has gone resets its call, but the reset may be lost.
        let is_reset_heard = links.random.random_ratio(3, 4);
        drop(links);
        let network = self.clone();
        runtime.spawn(async move {
            pause(delay).await;
            let outcome = tokio::select! {
                biased;
                outcome = work(server) => outcome,
                () = reply.closed(), if is_reset_heard => return,
            };
            let delay = network.links().transit(to, from);
            pause(delay.unwrap_or_default()).await;
            let _ = reply.send(delay.map(|_| outcome));
        });
        answer
    }

    async fn until_silent(&self, from: usize, to: usize) {
        let mut missed = 0;
        while missed < MISSED_PINGS {
            sleep(PING_INTERVAL).await;
            missed = if self.links().is_open(from, to) { 0 } else { missed + 1 };
        }
    }
}

async fn pause(delay: Duration) {
    if delay >= Duration::from_millis(1) {
        sleep(delay).await;
    }
}

fn unreachable(host: usize, cause: &str) -> Error {
    error!(Unavailable, "cannot reach host {host}: {cause}")
}
