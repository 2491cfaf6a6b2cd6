//! The service on a one-node cluster with a manual clock, and a stream `rows`.

use std::ops::Range;

use itertools::Itertools;
use runnel_catalog::Assignment;
use runnel_cluster::{Handlers, RegionLeader};
use runnel_model::{Label, Parameters, PartitionId, Retention};
use runnel_region::Log;
use runnel_testing::{ManualClock, TestCluster, numbers};

use crate::service::Partitions;

pub(super) struct Fixture {
    pub(super) cluster: TestCluster,
    pub(super) clock: ManualClock,
    pub(super) service: Partitions,
}

impl Fixture {
    pub(super) async fn with_stream(partitions: u32) -> Self {
        let mut cluster = TestCluster::open().await;
        let clock = ManualClock::stopped();
        cluster.handles.env = clock.env();
        let service = Partitions::new(&cluster.handles);
        let mut handlers = Handlers::default();
        service.register(&mut handlers);
        cluster.start(handlers).await;
        cluster.declare_rows(partitions, Retention::UNLIMITED).await;
        Self { cluster, clock, service }
    }

    /// Writes batches of ten rows and equal size, all for one device.
    pub(super) async fn write(&self, device: i64, batches: usize) {
        for _ in 0..batches {
            self.cluster.write("rows", &numbers([device; 10])).await;
        }
    }

    /// A partition of `rows`, and the leader of its region.
    pub(super) async fn partition(&self, index: u16) -> (PartitionId, RegionLeader) {
        let catalog = self.service.catalog.local();
        let stream = catalog.stream(&"rows".parse().unwrap()).unwrap();
        let leader = self.service.regions.leader(catalog.region_of(stream, index)).await.unwrap();
        (PartitionId::new(stream.id, index), leader)
    }

    pub(super) async fn log(&self, index: u16) -> Log {
        let (partition, leader) = self.partition(index).await;
        leader.state().log(partition)
    }

    /// Creates a topic and a group of this name, and starts the group.
    pub(super) async fn subscribe(&self, name: &str, settings: &[(&str, &str)]) {
        let name: Label = name.parse().unwrap();
        let parameters: Parameters =
            settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let subscribed = self.service.catalog.transact(|draft| {
            draft.create_topic(&name, parameters.clone(), false)?;
            draft.subscribe(&name, &name)
        });
        subscribed.await.unwrap();
        self.service.start_subscriptions(&name).await.unwrap();
    }

    /// The group's assignment to the first partition.
    pub(super) fn assignment(&self, name: &str) -> Assignment {
        let name = name.parse().unwrap();
        let catalog = self.service.catalog.local();
        catalog.assignments(catalog.subscription(&name, &name).unwrap().1).next().unwrap()
    }

    /// The positions that the group has yet to read in the first partition, which must be one run.
    pub(super) async fn pending(&self, name: &str) -> Option<Range<u64>> {
        let (_, leader) = self.partition(0).await;
        leader.state().pending(&self.assignment(name)).into_iter().at_most_one().unwrap()
    }

    /// Expires and trims every region once.
    pub(super) async fn apply_retention(&self) {
        for region in 0..self.service.regions.count() {
            let leader = self.service.regions.leader(region).await.unwrap();
            let partitions = leader.state().logs().map(|(partition, _)| partition).collect_vec();
            self.service.expire(&leader, &partitions).await.unwrap();
            let catalog = self.service.catalog.local();

            self.service.trim_all(&leader, &leader.state(), &catalog).await.unwrap();
        }
    }
}
