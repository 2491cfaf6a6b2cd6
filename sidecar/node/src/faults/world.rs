//! Five machines, the faults that befall them, and an operator that starts and stops them.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;
use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use runnel_client::Client;
use runnel_consensus::Pace;
use runnel_proto::ClusterFigures;
use tokio::time::{sleep, timeout};

use super::{
    PACE, PATIENCE,
    machine::Machine,
    network::{FaultyNetwork, Weather},
};
use crate::{Node, Settings};

const MACHINES: usize = 5;
const REGIONS: u16 = 4;

#[derive(Debug)]
pub(super) enum Fault {
    PowerCut(Vec<usize>),
    FailedSync(usize),
    Restart(usize),
    /// Nothing gets from the first machines to the others, nor back unless it is one-way.
    Partition {
        apart: Vec<usize>,
        is_one_way: bool,
    },
    Storm {
        longest_delay: Duration,
        loss: f64,
    },
    LostVolume(usize),
    Scale {
        size: u32,
        copies: u32,
    },
    Calm,
}

impl Fault {
    pub(super) fn pick(random: &mut SmallRng) -> Self {
        // The last machines are often not in the cluster.
        let one = *[0, 0, 1, 1, 2, 2, 3, 4].choose(random).unwrap();
        let some =
            (0..MACHINES).filter(|machine| *machine == one || random.random_ratio(1, 4)).collect();
        match random.random_range(0..20) {
            0..3 => Self::PowerCut(some),
            3..5 => Self::PowerCut((0..MACHINES).collect()),
            5 => Self::FailedSync(one),
            6 => Self::Restart(one),
            7..11 => Self::Partition { apart: some, is_one_way: random.random_ratio(1, 4) },
            11..13 => Self::Storm {
                longest_delay: PACE.beats(random.random_range(1..4)),
                loss: random.random_range(0.0..0.03),
            },
            13 => Self::LostVolume(one),
            14..17 => {
                let (size, copies) =
                    *[(1, 1), (2, 2), (3, 1), (3, 3), (3, 3), (4, 3), (5, 3), (5, 3)]
                        .choose(random)
                        .unwrap();
                Self::Scale { size, copies }
            }
            _ => Self::Calm,
        }
    }
}

pub(super) struct World {
    machines: Vec<Machine>,
    /// Those that were cut off from power, and stay so until the next calm.
    dark: BTreeSet<usize>,
    /// The machines below this are kept running.
    wanted: usize,
    weather: Arc<Mutex<Weather>>,
    pace: Pace,
    random: SmallRng,
    pub(super) unsynced_bytes_lost: u64,
}

impl World {
    /// One empty machine, which is running.
    pub(super) async fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let weather = Weather {
            cuts: [].into(),
            longest_delay: Duration::ZERO,
            loss: 0.0,
            random: SmallRng::from_rng(&mut random),
        };
        let mut world = Self {
            machines: (0..MACHINES).map(|_| Machine::new()).collect(),
            dark: BTreeSet::new(),
            wanted: 1,
            weather: Arc::new(Mutex::new(weather)),
            // With no log kept, every follower that falls behind needs a snapshot.
            pace: Pace {
                log_kept: if random.random() { Duration::ZERO } else { PACE.log_kept },
                ..PACE
            },
            random,
            unsynced_bytes_lost: 0,
        };
        while Client::connect(&world.addresses(0)).await.is_err() {
            world.pass(PACE.beats(1)).await;
        }
        world
    }

    /// A client of all the machines, which tries `first` first.
    pub(super) async fn client(&self, first: usize) -> Client {
        Client::connect(&self.addresses(first)).await.unwrap().with_patience(PATIENCE)
    }

    pub(super) fn nodes(&self) -> Vec<Node> {
        self.machines
            .iter()
            .filter(|machine| machine.is_running())
            .filter_map(Machine::node)
            .collect()
    }

    pub(super) async fn suffer(&mut self, fault: &Fault) {
        match *fault {
            Fault::PowerCut(ref machines) => {
                machines.iter().for_each(|machine| self.machines[*machine].cut_power());
                // A minority may stay away while other things happen.
                self.dark = machines.iter().copied().take(self.random.random_range(0..2)).collect();
            }
            Fault::FailedSync(machine) => self.machines[machine].break_disk(),
            Fault::Restart(machine) => self.machines[machine].terminate(),
            Fault::Partition { ref apart, is_one_way } => {
                let address = |machine: usize| self.machines[machine].peer_address.clone();
                let pairs = apart
                    .iter()
                    .copied()
                    .cartesian_product((0..MACHINES).filter(|it| !apart.contains(it)));
                let pairs = pairs.flat_map(|(from, to)| {
                    [(from, to), if is_one_way { (from, to) } else { (to, from) }]
                });
                self.weather.lock().cuts =
                    pairs.map(|(from, to)| (address(from), address(to))).collect();
            }
            Fault::Storm { longest_delay, loss } => {
                let mut weather = self.weather.lock();
                (weather.longest_delay, weather.loss) = (longest_delay, loss);
            }
            // Only a group that has all of three copies can spare one.
            Fault::LostVolume(machine) => {
                if self.heal().await.replication_factor == 3 {
                    self.machines[machine].cut_power();
                    self.reap(machine);
                    self.machines[machine].folder = tempfile::tempdir().unwrap();
                }
            }
            Fault::Scale { size, copies } => {
                self.wanted = self.wanted.max(size as usize);
                self.pass(Duration::ZERO).await;
                if let Ok(client) = Client::connect(&self.addresses(0)).await {
                    // It may be refused, or meet a cluster that is down.
                    let _ = timeout(PACE.beats(10), client.scale(size, Some(copies))).await;
                }
            }
            Fault::Calm => {
                self.dark.clear();
                let mut weather = self.weather.lock();
                (weather.cuts, weather.longest_delay, weather.loss) =
                    ([].into(), Duration::ZERO, 0.0);
            }
        }
    }

    /// Ends all faults, waits until every region is in place, and stops the machines that are spare.
    pub(super) async fn heal(&mut self) -> ClusterFigures {
        Box::pin(self.suffer(&Fault::Calm)).await;
        // An idle node has nothing to sync, and so would not find out.
        self.machines.iter().filter(|it| it.has_dead_disk()).for_each(Machine::cut_power);
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.pass(PACE.beats(1)).await;
            let figures = async {
                let client = Client::connect(&self.addresses(0)).await.ok()?;
                // Makes sure that the node's catalog is current.
                client.describe("default.rows").await.ok()?;
                client.survey().await.ok()?
            };
            match timeout(PACE.beats(30), figures).await.ok().flatten() {
                Some(figures)
                    if figures.problem.is_none()
                        && !self.machines.iter().any(Machine::is_ending) =>
                {
                    self.wanted = figures.nodes_needed as usize;
                    self.machines[self.wanted..].iter().for_each(Machine::terminate);
                    return figures;
                }
                figures => {
                    assert!(Instant::now() < deadline, "the cluster did not heal: {figures:#?}")
                }
            }
        }
    }

    /// Lets time pass, while machines that have stopped are started again.
    pub(super) async fn pass(&mut self, time: Duration) {
        let end = Instant::now() + time;
        loop {
            for machine in 0..MACHINES {
                if !self.machines[machine].is_running() {
                    self.reap(machine);
                    if machine < self.wanted && !self.dark.contains(&machine) {
                        self.start(machine);
                    }
                }
            }
            if Instant::now() >= end {
                return;
            }
            sleep(PACE.beats(1) / 2).await;
        }
    }

    fn reap(&mut self, machine: usize) {
        self.unsynced_bytes_lost += self.machines[machine].reap(&mut self.random);
    }

    fn start(&mut self, machine: usize) {
        let address = self.machines[machine].peer_address.clone();
        let network = FaultyNetwork {
            address: address.clone(),
            weather: self.weather.clone(),
            wire: Arc::default(),
        };
        let mut settings = Settings {
            regions: Some(REGIONS),
            ordinal: machine as u16,
            address,
            join: self.machines[..self.wanted].iter().map(|it| it.peer_address.clone()).collect(),
            pace: self.pace,
            network: Arc::new(network),
            ..Settings::new(self.machines[machine].folder.path())
        };
        // Small enough that a short run meets flushes, and generations that close and die.
        (settings.storage.memtable_bytes, settings.storage.generation_bytes) = (1 << 20, 100 << 10);
        self.machines[machine]
            .start(settings, Duration::from_millis(self.random.random_range(0..8)));
    }

    fn addresses(&self, first: usize) -> String {
        let machines = self.machines.iter().cycle().skip(first).take(MACHINES);
        machines.map(|machine| format!("http://{}", machine.client_address)).join(",")
    }
}
