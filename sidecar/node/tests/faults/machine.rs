//! One node, on a runtime of its own so that it can be ended at any instant.

use std::{
    net::TcpListener,
    process,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use rand::Rng;
use runnel_cluster::Replicas;
use runnel_error::Result;
use runnel_node::{Listeners, Node, Settings, serve};
use runnel_proto::Reason;
use tempfile::TempDir;
use tokio::runtime;
use tokio_util::sync::CancellationToken;

use crate::disk::FaultyDisk;

pub(crate) struct Machine {
    pub(crate) client_address: String,
    pub(crate) peer_address: String,
    pub(crate) folder: TempDir,
    process: Option<Process>,
}

struct Process {
    thread: JoinHandle<Result<()>>,
    node: Arc<Mutex<Option<Node>>>,
    disk: Arc<FaultyDisk>,
    terminate: CancellationToken,
    kill: CancellationToken,
}

impl Machine {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { client_address: free_address(), peer_address: free_address(), folder, process: None }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|process| !process.thread.is_finished())
    }

    /// Whether the process is about to exit because of a fault.
    pub(crate) fn is_ending(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.terminate.is_cancelled())
            || self.has_dead_disk()
    }

    pub(crate) fn has_dead_disk(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.disk.is_dead())
    }

    pub(crate) fn replicas(&self) -> Option<Replicas> {
        Some(self.process.as_ref()?.node.lock().as_ref()?.cluster()?.handles.replicas.clone())
    }

    pub(crate) fn start(&mut self, mut settings: Settings, sync_latency: Duration) {
        let disk = Arc::new(FaultyDisk::new(self.folder.path(), sync_latency));
        settings.cluster.storage.disk = Some(disk.clone());
        let node = Arc::<Mutex<_>>::default();
        let terminate = CancellationToken::new();
        let kill = CancellationToken::new();
        let addresses =
            [self.client_address.clone(), "127.0.0.1:0".into(), self.peer_address.clone()];
        let opened = node.clone();
        let stop = terminate.clone();
        let run = async move {
            let bind = async |address| tokio::net::TcpListener::bind(address).await.unwrap();
            let node = Node::open(settings).await?;
            let [grpc, http, peers] = addresses;
            let listeners = Listeners {
                grpc: bind(grpc).await,
                http: bind(http).await,
                kafka: None,
                peers: Some(bind(peers).await),
            };
            *opened.lock() = Some(node.clone());
            serve(node, listeners, stop.cancelled()).await
        };
        let run = kill.clone().run_until_cancelled_owned(run);
        let thread = thread::spawn(move || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(run).unwrap_or(Ok(()))
        });
        self.process = Some(Process { thread, node, disk, terminate, kill });
    }

    /// Stops the node gracefully, as SIGTERM does.
    pub(crate) fn terminate(&self) {
        self.process.iter().for_each(|process| process.terminate.cancel());
    }

    pub(crate) fn break_disk(&self) {
        self.process.iter().for_each(|process| process.disk.die());
    }

    pub(crate) fn cut_power(&self) {
        self.break_disk();
        self.process.iter().for_each(|process| process.kill.cancel());
    }

    /// Waits for the process to exit, and checks that it had a reason to. Returns the number of
    /// unsynced bytes that it lost.
    pub(crate) fn reap(&mut self, random: &mut impl Rng) -> u64 {
        let Some(Process { thread, node, disk, .. }) = self.process.take() else { return 0 };
        let outcome = thread.join().unwrap();
        drop(node);
        if disk.is_dead() {
            return disk.lose_unsynced(random);
        }
        if let Err(error) = outcome {
            assert_eq!(error.reason, Reason::Stale, "a node failed: {error}");
        }
        0
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.cut_power();
        self.process.take().map(|process| process.thread.join());
    }
}

/// An unused address. Its port is below the ephemeral range, so that no outgoing connection can
/// take it while its node is down.
fn free_address() -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let port =
        || 10_000 + (process::id() % 200 * 100 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000;
    let mut addresses = std::iter::repeat_with(|| format!("127.0.0.1:{}", port()));
    addresses.find(|address| TcpListener::bind(address).is_ok()).unwrap()
}
