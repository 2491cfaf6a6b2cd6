//! The hosts and the network. It lets time pass, and restarts processes as Kubernetes would.

use std::{collections::BTreeSet, future, path::Path, time::Duration};

use futures::FutureExt;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use runnel_consensus::Timing;
use runnel_error::{Reason, Result};
use runnel_forwarder::Acknowledge;
use runnel_node::{RepackPolicy, Settings};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    clock,
    disk::Volume,
    host::Host,
    network::{CLIENTS, FORWARDER, NODES, Network, RESTORED},
    programs::{forwarder, node},
};

/// The chance in each tick that a process which has ended is started again.
const RESTART_CHANCE: f64 = 0.02;

pub(crate) struct World {
    pub(crate) hosts: Vec<Host>,
    pub(crate) network: Network,
    pub(crate) random: SmallRng,
    /// The hosts on which a process is kept running.
    pub(crate) wanted: BTreeSet<usize>,
    /// Those of them that have no power for now.
    pub(crate) powered_off: BTreeSet<usize>,
    /// The hosts whose data has been tampered with since the cluster was last whole. They may give it up.
    pub(crate) tampered: BTreeSet<usize>,
    pub(crate) acknowledge: Acknowledge,
    timing: Timing,
    repacking: RepackPolicy,
}

impl World {
    pub(crate) fn new(seed: u64, folder: &Path) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let host = |index: usize| {
            Host::new(index, Volume::new(folder.join(index.to_string()), random.random()))
        };
        let mut hosts: Vec<_> = (0..=RESTORED).map(host).collect();
        hosts[CLIENTS].start(CancellationToken::new(), future::pending());
        // With no log kept, every follower that falls behind needs a snapshot.
        let log_retention = Duration::from_secs(if random.random() { 0 } else { 6 });
        let settle_time = Duration::from_millis(random.random_range(100..4_000));
        Self {
            hosts,
            network: Network::new(random.random()),
            wanted: BTreeSet::new(),
            powered_off: BTreeSet::new(),
            tampered: BTreeSet::new(),
            acknowledge: if random.random() { Acknowledge::Local } else { Acknowledge::Cluster },
            timing: Timing { log_retention, ..Timing::default() },
            repacking: RepackPolicy { settle_time, min_bytes: random.random_range(1..4_000) },
            random,
        }
    }

    /// Starts a task among the applications.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.hosts[CLIENTS].runtime().spawn(task)
    }

    /// Lets time pass until `task` has ended, which it must within `limit`.
    #[track_caller]
    pub(crate) fn finish<T>(&mut self, what: &str, limit: Duration, task: JoinHandle<T>) -> T {
        let deadline = clock::elapsed() + limit;
        while !task.is_finished() {
            assert!(clock::elapsed() < deadline, "it takes over {limit:?} to {what}");
            self.tick();
        }
        task.now_or_never().expect("it has ended").expect("a panic ends the simulation")
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        let end = clock::elapsed() + time;
        while clock::elapsed() < end {
            self.tick();
        }
    }

    /// Ends a host's process at once.
    pub(crate) fn kill(&mut self, host: usize) {
        self.end(host, false);
    }

    pub(crate) fn set_paused(&mut self, host: usize, is_paused: bool) {
        self.hosts[host].is_paused = is_paused && self.hosts[host].is_running();
        let paused = self.hosts.iter().enumerate().filter(|(_, host)| host.is_paused);
        self.network.links().paused = paused.map(|(index, _)| index).collect();
    }

    fn tick(&mut self) {
        for host in 0..self.hosts.len() {
            if let Some(outcome) = self.hosts[host].tick() {
                self.on_exit(host, outcome);
            }
            let is_due = self.wanted.contains(&host) && !self.powered_off.contains(&host);
            if is_due && !self.hosts[host].is_running() && self.random.random_bool(RESTART_CHANCE) {
                self.start(host);
            }
        }
        clock::advance();
    }

    /// A process may exit only if it was asked to, or has a reason in its disk or its membership.
    fn on_exit(&mut self, host: usize, outcome: Result<()>) {
        tracing::info!(host, ?outcome, "a process has exited");
        if let Err(error) = &outcome {
            let has_reason = self.hosts[host].volume.is_broken()
                || error.reason == Reason::Stale && error.message.contains("it will join anew")
                || self.tampered.contains(&host)
                || host == FORWARDER && self.hosts[host].is_stopping();
            assert!(has_reason, "the process on host {host} has failed: {error}");
        }
        self.end(host, outcome.is_ok());
    }

    fn end(&mut self, host: usize, is_clean: bool) {
        if !self.hosts[host].is_running() {
            return;
        }
        let server = self.network.unplug(host);
        // The runtime's tasks are dropped with it.
        drop(self.hosts[host].runtime().spawn(async move {
            let _server = server;
            future::pending::<()>().await
        }));
        self.hosts[host].end(is_clean);
        self.set_paused(host, false);
    }

    fn start(&mut self, index: usize) {
        tracing::info!(host = index, "starting a process");
        let host = &mut self.hosts[index];
        let env = host.wall_clock.env(self.random.random());
        let network = self.network.clone();
        let stop = CancellationToken::new();
        if index == FORWARDER {
            let run = forwarder::run(env, &host.volume, network, self.acknowledge, stop.clone());
            return host.start(stop, run);
        }
        let peers = if index == RESTORED {
            RESTORED..RESTORED + 1
        } else {
            0..self.wanted.range(..NODES).count()
        };
        let settings = node::settings(index, peers, env, &host.volume, &network, self.timing);
        let settings = Settings { repacking: self.repacking, ..settings };

        host.start(stop.clone(), node::run(index, settings, network, stop));
    }
}
