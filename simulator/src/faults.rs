//! The faults, and the mix of them that a seed draws.

use std::{collections::BTreeMap, time::Duration};

use itertools::Itertools;
use rand::{
    Rng,
    rngs::SmallRng,
    seq::{IndexedRandom, IteratorRandom},
};
use runnel_error::error;
use runnel_forwarder::Acknowledge;
use runnel_gateway_grpc::Services;
use runnel_node::Node;
use runnel_proto::ClusterFigures;

use crate::{
    clock,
    disk::VolumeCopy,
    host::Host,
    network::{CLIENTS, FORWARDER, LinkFaults, NODES},
    workload::client::Client,
    world::World,
};

/// How long a cluster may take to be whole again, once the faults have stopped.
const HEALING_LIMIT: Duration = Duration::from_secs(90);
/// How long rows that nobody needs may keep their space. It allows for a backup that was abandoned,
/// whose snapshots are kept for five minutes.
pub(crate) const SPACE_LIMIT: Duration = Duration::from_mins(6);
/// A copy of a volume must be this old before it is put back, so that the peers have seen more.
const MIN_COPY_AGE: Duration = Duration::from_secs(6);

#[derive(Debug, Clone, Copy)]
enum Fault {
    /// Some processes end at once, and lose what they had not synced.
    Kill,
    KillAll,
    Restart,
    Pause,
    FailedSync,
    Partition,
    OneWayPartition,
    /// Messages are lost, late or repeated.
    BadLinks,
    SwappedAddresses,
    ClockJump,
    ClockDrift,
    FullDisk,
    DamagedBatches,
    LostVolume,
    RolledBackVolume,
    Scale,
}

impl Fault {
    const ALL: [Self; 16] = [
        Self::Kill,
        Self::KillAll,
        Self::Restart,
        Self::Pause,
        Self::FailedSync,
        Self::Partition,
        Self::OneWayPartition,
        Self::BadLinks,
        Self::SwappedAddresses,
        Self::ClockJump,
        Self::ClockDrift,
        Self::FullDisk,
        Self::DamagedBatches,
        Self::LostVolume,
        Self::RolledBackVolume,
        Self::Scale,
    ];
}

/// Brings the faults about, and ends them.
pub(crate) struct Faults {
    /// Each kind with its weight. Many are left out, so that the others can go deep.
    mix: Vec<(Fault, u32)>,
    client: Client,
    /// A copy of each of the first nodes' volumes, with the time at which it was taken.
    copies: BTreeMap<usize, (Duration, VolumeCopy)>,
}

impl Faults {
    pub(crate) fn new(random: &mut SmallRng, client: Client) -> Self {
        let count = random.random_range(2..=Fault::ALL.len());
        let kinds = Fault::ALL.into_iter().choose_multiple(random, count);
        let mix = kinds.into_iter().map(|kind| (kind, random.random_range(1..8))).collect();
        Self { mix, client, copies: BTreeMap::new() }
    }

    /// Adds one fault to those that are in force, or now and then ends those.
    pub(crate) fn strike(&mut self, world: &mut World) {
        if world.random.random_ratio(1, 4) {
            return end_all(world);
        }
        let fault = self.mix.choose_weighted(&mut world.random, |(_, weight)| *weight).unwrap().0;
        let one = *world.wanted.iter().choose(&mut world.random).unwrap();
        let node = *world.wanted.range(..NODES).choose(&mut world.random).unwrap();
        let hosts = world.wanted.iter().copied().chain([CLIENTS]);
        let some =
            hosts.filter(|host| *host == one || world.random.random_ratio(1, 5)).collect_vec();
        tracing::info!(?fault, one, node, ?some, "STRIKE");
        match fault {
            Fault::Kill => {
                some.iter().filter(|host| **host != CLIENTS).for_each(|host| world.kill(*host));
                world.powered_off =
                    world.random.random_bool(0.5).then_some(one).into_iter().collect();
            }
            Fault::KillAll => (0..=FORWARDER).for_each(|host| world.kill(host)),
            Fault::Restart => world.hosts[one].terminate(),
            Fault::Pause => world.set_paused(one, true),
            Fault::FailedSync => world.hosts[one].volume.break_syncs(),
            Fault::Partition | Fault::OneWayPartition => {
                // The applications often still reach both sides, and so meet a leader that is deposed.
                let last = if world.random.random() { CLIENTS } else { NODES - 1 };
                let cut = some
                    .iter()
                    .copied()
                    .cartesian_product((0..=last).filter(|other| !some.contains(other)));
                let is_one_way = matches!(fault, Fault::OneWayPartition);
                let cut = cut.flat_map(|(from, to)| {
                    [(from, to), if is_one_way { (from, to) } else { (to, from) }]
                });
                world.network.links().faults.blocked = cut.collect();
            }
            Fault::BadLinks => {
                let faults = &mut world.network.links().faults;
                faults.loss = world.random.random_range(0.0..0.03);
                faults.repeats = world.random.random_range(0.0..0.2);
                faults.longest_delay = Duration::from_millis(world.random.random_range(0..3_000));
            }
            Fault::SwappedAddresses => {
                let swapped = [node, (node + 1) % NODES];
                swapped.into_iter().for_each(|host| world.kill(host));
                world.network.links().faults.swapped = Some(swapped);
            }
            Fault::ClockJump => {
                let millis = if world.random.random() { -3_600_000..0 } else { -10_000..10_000 };
                world.hosts[one].wall_clock.set_error_millis(world.random.random_range(millis));
            }
            Fault::ClockDrift => world.hosts[one].drift_millis = world.random.random_range(-2..=2),
            Fault::FullDisk => {
                let free_megabytes = *[20, 140, 200].choose(&mut world.random).unwrap();
                world.hosts[one].volume.set_free_bytes(Some(free_megabytes << 20));
            }
            Fault::LostVolume if one == FORWARDER && world.acknowledge == Acknowledge::Cluster => {
                world.kill(FORWARDER);
                world.hosts[FORWARDER].volume.restore(VolumeCopy::default());
            }
            Fault::DamagedBatches | Fault::LostVolume | Fault::RolledBackVolume => {
                self.harm_volume(world, fault, node)
            }
            Fault::Scale => {
                let shapes =
                    [(1, 1), (2, 2), (3, 1), (3, 3), (3, 3), (4, 3), (5, 3), (5, 3), (5, 5)];
                let (size, copies) = *shapes.choose(&mut world.random).unwrap();
                self.scale(world, size, copies);
            }
        }
    }

    /// It may be refused, or meet a cluster that is down.
    pub(crate) fn scale(&mut self, world: &mut World, size: u32, copies: u32) {
        // The copies that are given up could be the only sound ones.
        if !world.tampered.is_empty() {
            self.heal(world);
        }
        world.wanted.extend(0..size as usize);
        let replace_after = Duration::from_secs(world.random.random_range(4..40));
        tracing::info!(size, copies, ?replace_after, "scaling");
        let scale = move |services: Services| async move {
            services.scaler.scale(size, Some(copies), Some(replace_after)).await
        };
        let client = self.client.clone();
        let scaled = world.spawn(async move {
            tokio::time::timeout(Duration::from_secs(3), client.call(scale)).await
        });
        let _ = world.finish("ask for a new size", HEALING_LIMIT, scaled);
    }

    /// A cluster promises to survive this only while it has two other sound copies of everything.
    fn harm_volume(&mut self, world: &mut World, fault: Fault, node: usize) {
        let figures = self.heal(world);
        if figures.replication_factor < 3 || node >= figures.nodes_needed as usize {
            return;
        }
        let copy = match fault {
            Fault::LostVolume => Some(VolumeCopy::default()),
            Fault::RolledBackVolume => {
                // Only a peer that has talked with the node can know that it has gone back.
                let talks_with_all = figures.nodes_needed == 3 && figures.nodes[node].leaders > 0;
                let older = self
                    .copies
                    .remove(&node)
                    .filter(|(taken, _)| clock::elapsed() - *taken >= MIN_COPY_AGE);
                let Some((_, copy)) = older.filter(|_| talks_with_all) else {
                    return self.copy_volumes(world);
                };
                world.run_for(Duration::from_secs(3));
                Some(copy)
            }
            _ => None,
        };
        tracing::info!(?fault, node, "harming a volume");
        match copy {
            Some(copy) => {
                world.kill(node);
                world.hosts[node].volume.restore(copy);
            }
            None => world.hosts[node].volume.rot(),
        }
        world.tampered.insert(node);
    }

    pub(crate) fn copy_volumes(&mut self, world: &World) {
        for node in 0..3 {
            self.copies
                .entry(node)
                .or_insert_with(|| (clock::elapsed(), world.hosts[node].volume.copy()));
        }
    }

    /// Ends the faults, waits until the cluster is whole, and stops the nodes that are spare.
    pub(crate) fn heal(&mut self, world: &mut World) -> ClusterFigures {
        end_all(world);
        // An idle process has nothing to sync, and so would never notice that its disk is broken.
        for host in 0..=FORWARDER {
            if world.hosts[host].volume.is_broken() && world.hosts[host].is_running() {
                world.kill(host);
            }
        }
        let started = clock::elapsed();
        let mut last_whole = started;
        loop {
            let survey = world.spawn(survey(self.client.clone()));
            let figures = world.finish("have a catalog again", HEALING_LIMIT, survey);
            let needed = figures.nodes_needed as usize;
            // A request to scale may have arrived long after it was given up.
            world.wanted.extend(0..needed);
            let is_whole =
                figures.problem.is_none() && !world.hosts[..needed].iter().any(Host::is_stopping);
            if is_whole && !world.hosts[..needed].iter().any(|host| host.volume.is_rotten()) {
                for spare in needed..NODES {
                    world.wanted.remove(&spare);
                    world.hosts[spare].terminate();
                }
                world.tampered.clear();
                return figures;
            }
            let now = clock::elapsed();
            last_whole = if is_whole { now } else { last_whole };
            assert!(
                now - last_whole < HEALING_LIMIT,
                "the cluster does not heal: {:?}",
                figures.problem
            );
            // A damaged batch that nobody needs is not mended, and each scrub reports it for a moment.
            assert!(now - started < SPACE_LIMIT, "a batch stays damaged");
            world.run_for(Duration::from_millis(500));
        }
    }
}

/// The figures of a node whose catalog is current.
async fn survey(client: Client) -> ClusterFigures {
    let survey = async |node: Node| {
        let cluster =
            node.cluster().ok_or_else(|| error!(Unavailable, "a node is in no cluster"))?;
        cluster.handles.catalog.current().await?;
        Ok(cluster.surveyor.cluster_figures().await)
    };
    loop {
        match client.call_node(0, survey).await {
            Ok(figures) => return figures,
            Err(_) => client.idle(Duration::from_millis(200)).await,
        }
    }
}

fn end_all(world: &mut World) {
    tracing::info!("the faults END");
    world.powered_off.clear();
    world.network.links().faults = LinkFaults::default();
    for host in 0..=FORWARDER {
        world.set_paused(host, false);
        let host = &mut world.hosts[host];
        host.wall_clock.set_error_millis(0);
        host.drift_millis = 0;
        host.volume.set_free_bytes(None);
    }
}
