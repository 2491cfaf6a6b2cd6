//! Five machines, their faults, and a stand-in for the operator that starts and stops them.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;
use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use runnel_client::Client;
use runnel_cluster::Replicas;
use runnel_consensus::Timing;
use runnel_node::{Env, Security, Settings};
use runnel_proto::ClusterFigures;
use tokio::time::{sleep, timeout};

use crate::{
    machine::Machine,
    network::{FaultyNetwork, NetworkFaults},
    timing::{TIMEOUT, TIMING},
};

const MACHINES: usize = 5;
const REGIONS: u16 = 4;

#[derive(Debug)]
pub(crate) enum Fault {
    PowerCut(Vec<usize>),
    FailedSync(usize),
    Restart(usize),
    /// No message gets from the `isolated` machines to the others, nor back unless it is one-way.
    Partition {
        isolated: Vec<usize>,
        is_one_way: bool,
    },
    LossyNetwork {
        longest_delay: Duration,
        loss: f64,
    },
    LostVolume(usize),
    Scale {
        size: u32,
        replication_factor: u32,
    },
    /// Ends the network's faults, and gives every machine its power back.
    Recovery,
}

impl Fault {
    pub(crate) fn pick(random: &mut SmallRng) -> Self {
        // The first machines are picked more often, since the last are often not in the cluster.
        let one = *[0, 0, 1, 1, 2, 2, 3, 4].choose(random).unwrap();
        let some =
            (0..MACHINES).filter(|machine| *machine == one || random.random_ratio(1, 4)).collect();
        match random.random_range(0..20) {
            0..3 => Self::PowerCut(some),
            3..5 => Self::PowerCut((0..MACHINES).collect()),
            5 => Self::FailedSync(one),
            6 => Self::Restart(one),
            7..11 => Self::Partition { isolated: some, is_one_way: random.random_ratio(1, 4) },
            11..13 => Self::LossyNetwork {
                longest_delay: TIMING.heartbeats(random.random_range(1..4)),
                loss: random.random_range(0.0..0.03),
            },
            13 => Self::LostVolume(one),
            14..17 => {
                let (size, replication_factor) =
                    *[(1, 1), (2, 2), (3, 1), (3, 3), (3, 3), (4, 3), (5, 3), (5, 3)]
                        .choose(random)
                        .unwrap();
                Self::Scale { size, replication_factor }
            }
            _ => Self::Recovery,
        }
    }
}

pub(crate) struct World {
    machines: Vec<Machine>,
    /// The machines that stay without power until the next [`Fault::Recovery`].
    powered_off: BTreeSet<usize>,
    /// The machines with an index below this are kept running.
    running_count: usize,
    network_faults: Arc<Mutex<NetworkFaults>>,
    timing: Timing,
    random: SmallRng,
    pub(crate) unsynced_bytes_lost: u64,
}

impl World {
    /// Starts one machine, with an empty folder.
    pub(crate) async fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let network_faults = NetworkFaults {
            blocked_links: [].into(),
            longest_delay: Duration::ZERO,
            loss: 0.0,
            random: SmallRng::from_rng(&mut random),
        };
        let mut world = Self {
            machines: (0..MACHINES).map(|_| Machine::new()).collect(),
            powered_off: BTreeSet::new(),
            running_count: 1,
            network_faults: Arc::new(Mutex::new(network_faults)),
            // With no log kept, every follower that falls behind needs a snapshot.
            timing: Timing {
                log_retention: if random.random() { Duration::ZERO } else { TIMING.log_retention },
                ..TIMING
            },
            random,
            unsynced_bytes_lost: 0,
        };
        while Client::connect(&world.addresses(0)).await.is_err() {
            world.run_for(TIMING.heartbeats(1)).await;
        }
        world
    }

    /// A client of all the machines, which tries `first` first.
    pub(crate) async fn client(&self, first: usize) -> Client {
        Client::connect(&self.addresses(first)).await.unwrap().with_retry_timeout(TIMEOUT)
    }

    pub(crate) fn replicas(&self) -> Vec<Replicas> {
        self.machines
            .iter()
            .filter(|machine| machine.is_running())
            .filter_map(Machine::replicas)
            .collect()
    }

    pub(crate) async fn inject(&mut self, fault: &Fault) {
        match *fault {
            Fault::PowerCut(ref machines) => {
                machines.iter().for_each(|machine| self.machines[*machine].cut_power());
                // A minority may stay away while other things happen.
                self.powered_off =
                    machines.iter().copied().take(self.random.random_range(0..2)).collect();
            }
            Fault::FailedSync(machine) => self.machines[machine].break_disk(),
            Fault::Restart(machine) => self.machines[machine].terminate(),
            Fault::Partition { ref isolated, is_one_way } => {
                let address = |machine: usize| self.machines[machine].peer_address.clone();
                let pairs = isolated
                    .iter()
                    .copied()
                    .cartesian_product((0..MACHINES).filter(|other| !isolated.contains(other)));
                let pairs = pairs.flat_map(|(from, to)| {
                    [(from, to), if is_one_way { (from, to) } else { (to, from) }]
                });
                self.network_faults.lock().blocked_links =
                    pairs.map(|(from, to)| (address(from), address(to))).collect();
            }
            Fault::LossyNetwork { longest_delay, loss } => {
                let mut network_faults = self.network_faults.lock();
                network_faults.longest_delay = longest_delay;
                network_faults.loss = loss;
            }
            // A group can lose a replica for good only if it has all three.
            Fault::LostVolume(machine) => {
                if self.heal().await.replication_factor == 3 {
                    self.machines[machine].cut_power();
                    self.reap(machine);
                    self.machines[machine].folder = tempfile::tempdir().unwrap();
                }
            }
            Fault::Scale { size, replication_factor } => {
                self.running_count = self.running_count.max(size as usize);
                self.run_for(Duration::ZERO).await;
                if let Ok(client) = Client::connect(&self.addresses(0)).await {
                    // It may be refused, or meet a cluster that is down.
                    let _ = timeout(
                        TIMING.heartbeats(10),
                        client.scale(size, Some(replication_factor)),
                    )
                    .await;
                }
            }
            Fault::Recovery => {
                self.powered_off.clear();
                let mut network_faults = self.network_faults.lock();
                network_faults.blocked_links.clear();
                network_faults.longest_delay = Duration::ZERO;
                network_faults.loss = 0.0;
            }
        }
    }

    /// Ends all faults, waits until every region is in place, and stops the machines that are
    /// spare.
    pub(crate) async fn heal(&mut self) -> ClusterFigures {
        Box::pin(self.inject(&Fault::Recovery)).await;
        // An idle node has nothing to sync, and so would never notice that its disk is dead.
        self.machines.iter().filter(|machine| machine.has_dead_disk()).for_each(Machine::cut_power);
        let deadline = Instant::now() + TIMEOUT;
        loop {
            self.run_for(TIMING.heartbeats(1)).await;
            let figures = async {
                let client = Client::connect(&self.addresses(0)).await.ok()?;
                // Makes sure that the node's catalog is current.
                client.describe("default.rows").await.ok()?;
                client.survey().await.ok()?
            };
            match timeout(TIMING.heartbeats(30), figures).await.ok().flatten() {
                Some(figures)
                    if figures.problem.is_none()
                        && !self.machines.iter().any(Machine::is_ending) =>
                {
                    self.running_count = figures.nodes_needed as usize;
                    self.machines[self.running_count..].iter().for_each(Machine::terminate);
                    return figures;
                }
                figures => {
                    assert!(Instant::now() < deadline, "the cluster did not heal: {figures:#?}")
                }
            }
        }
    }

    /// Lets time pass, while machines that have stopped are started again.
    pub(crate) async fn run_for(&mut self, time: Duration) {
        let end = Instant::now() + time;
        loop {
            for machine in 0..MACHINES {
                if !self.machines[machine].is_running() {
                    self.reap(machine);
                    if machine < self.running_count && !self.powered_off.contains(&machine) {
                        self.start(machine);
                    }
                }
            }
            if Instant::now() >= end {
                return;
            }
            sleep(TIMING.heartbeats(1) / 2).await;
        }
    }

    fn reap(&mut self, machine: usize) {
        self.unsynced_bytes_lost += self.machines[machine].reap(&mut self.random);
    }

    fn start(&mut self, machine: usize) {
        let address = self.machines[machine].peer_address.clone();
        let network = FaultyNetwork {
            address: address.clone(),
            network_faults: self.network_faults.clone(),
            inner: Arc::default(),
        };
        let env = Env::system();
        let mut settings =
            Settings::new(env.clone(), self.machines[machine].folder.path(), Security::none(&env));
        let cluster = &mut settings.cluster;
        cluster.fixed.regions = Some(REGIONS);
        cluster.ordinal = machine as u16;
        cluster.address = address;
        cluster.seeds = self.machines[..self.running_count]
            .iter()
            .map(|seed| seed.peer_address.clone())
            .collect();
        cluster.timing = self.timing;
        cluster.network = Arc::new(network);
        // These are small enough that a short run has flushes, and segments that are closed and
        // freed.
        cluster.storage.memtable_bytes = 1 << 20;
        cluster.storage.segment_bytes = 100 << 10;
        self.machines[machine]
            .start(settings, Duration::from_millis(self.random.random_range(0..8)));
    }

    fn addresses(&self, first: usize) -> String {
        let machines = self.machines.iter().cycle().skip(first).take(MACHINES);
        machines.map(|machine| format!("http://{}", machine.client_address)).join(",")
    }
}
