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
use runnel_proto::Reason;
use tempfile::TempDir;
use tokio::runtime;
use tokio_util::sync::CancellationToken;

use super::disk::FaultyDisk;
use crate::{Gate, Listeners, Node, Settings, error::Result, serve};

pub(super) struct Machine {
    pub(super) client_address: String,
    pub(super) peer_address: String,
    pub(super) folder: TempDir,
    process: Option<Process>,
}

struct Process {
    thread: JoinHandle<Result<()>>,
    gate: Arc<Mutex<Option<Gate>>>,
    disk: Arc<FaultyDisk>,
    terminate: CancellationToken,
    kill: CancellationToken,
}

impl Machine {
    pub(super) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { client_address: free_address(), peer_address: free_address(), folder, process: None }
    }

    pub(super) fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|process| !process.thread.is_finished())
    }

    /// Whether a fault has struck that the process has yet to die of.
    pub(super) fn is_ending(&self) -> bool {
        self.process.as_ref().is_some_and(|it| it.terminate.is_cancelled()) || self.has_dead_disk()
    }

    pub(super) fn has_dead_disk(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.disk.is_dead())
    }

    pub(super) fn node(&self) -> Option<Node> {
        self.process.as_ref()?.gate.lock().as_ref()?.node().cloned()
    }

    pub(super) fn start(&mut self, mut settings: Settings, sync_latency: Duration) {
        let disk = Arc::new(FaultyDisk::new(self.folder.path(), sync_latency));
        settings.storage.disk = Some(disk.clone());
        let (gate, terminate, kill) =
            (Arc::<Mutex<_>>::default(), CancellationToken::new(), CancellationToken::new());
        let addresses =
            [self.client_address.clone(), "127.0.0.1:0".into(), self.peer_address.clone()];
        let (opened, stop) = (gate.clone(), terminate.clone());
        let run = async move {
            let bind = async |address| tokio::net::TcpListener::bind(address).await.unwrap();
            let gate = Gate::open(settings).await?;
            let [grpc, http, peers] = addresses;
            let listeners = Listeners {
                grpc: bind(grpc).await,
                http: bind(http).await,
                kafka: None,
                peers: Some(bind(peers).await),
            };
            *opened.lock() = Some(gate.clone());
            serve(gate, listeners, stop.cancelled()).await
        };
        let run = kill.clone().run_until_cancelled_owned(run);
        let thread = thread::spawn(move || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(run).unwrap_or(Ok(()))
        });
        self.process = Some(Process { thread, gate, disk, terminate, kill });
    }

    /// As SIGTERM does.
    pub(super) fn terminate(&self) {
        self.process.iter().for_each(|process| process.terminate.cancel());
    }

    pub(super) fn break_disk(&self) {
        self.process.iter().for_each(|process| process.disk.die());
    }

    pub(super) fn cut_power(&self) {
        self.break_disk();
        self.process.iter().for_each(|process| process.kill.cancel());
    }

    /// Waits for the end of the process, which must have had a reason. Gives the bytes that it lost.
    pub(super) fn reap(&mut self, random: &mut impl Rng) -> u64 {
        let Some(Process { thread, gate, disk, .. }) = self.process.take() else { return 0 };
        let outcome = thread.join().unwrap();
        drop(gate);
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

/// Below the ephemeral range, so that no connection can take the port while its node is down.
fn free_address() -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let port =
        || 10_000 + (process::id() % 200 * 100 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000;
    let mut addresses = std::iter::repeat_with(|| format!("127.0.0.1:{}", port()));
    addresses.find(|address| TcpListener::bind(address).is_ok()).unwrap()
}
