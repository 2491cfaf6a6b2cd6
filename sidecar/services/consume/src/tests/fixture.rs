//! The service on a one-node cluster with a manual clock, and a consumer that calls it directly.

use std::{sync::Arc, time::Duration};

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::Int64Type,
};
use futures::FutureExt;
use itertools::Itertools;
use runnel_auth::{Authorizer, Security};
use runnel_catalog::{Caller, Delivery, Registration, Subscription};
use runnel_cluster::{Handlers, LeaderWork};
use runnel_error::Result;
use runnel_model::{Parameters, Retention, ipc};
use runnel_partitions::Partitions;
use runnel_pipeline::Pipelines;
use runnel_proto::{Message, PollResponse, message::Body};
use runnel_region::count_rows;
use runnel_testing::{ManualClock, TestCluster, tens};

use super::values::{label, new_poll};
use crate::{
    member_requests::{JoinGroup, MemberRequest},
    request::{MemberId, Poll},
    service::ConsumerGroups,
};

/// Far longer than anything should take. It only keeps a broken test from hanging.
pub(super) const TEST_TIMEOUT: Duration = Duration::from_mins(1);
pub(super) const LIVE: (&str, &str) = ("mode", "live");

pub(super) struct Fixture {
    pub(super) cluster: TestCluster,
    pub(super) clock: ManualClock,
    pub(super) service: ConsumerGroups,
}

/// The counts of rows that a subscription's status is made from.
#[derive(Debug, Default)]
pub(super) struct RowCounts {
    pub(super) lag: u64,
    pub(super) in_flight: u64,
    pub(super) committed: u64,
    pub(super) redelivered: u64,
    pub(super) lost: u64,
}

impl Fixture {
    pub(super) async fn start() -> Self {
        let mut cluster = TestCluster::open().await;
        let pipelines = Pipelines::new(&cluster.handles);
        let clock = ManualClock::stopped();
        cluster.handles.env = clock.env();
        let handles = &cluster.handles;
        let partitions = Partitions::new(handles);
        let authorizer = Authorizer::new(Security::none(&handles.env), handles.catalog.clone());
        let service = ConsumerGroups::new(handles, partitions.clone(), authorizer);

        let mut handlers = Handlers::default();
        partitions.register(&mut handlers);
        pipelines.register(&mut handlers);
        service.register(&mut handlers);
        let work: LeaderWork = Arc::new(move |leader| {
            let pipelines = pipelines.clone();
            async move { pipelines.lead(&leader).await }.boxed()
        });
        cluster.start_with(handlers, work).await;
        Self { cluster, clock, service }
    }

    /// With an empty stream `rows`.
    pub(super) async fn with_stream(partitions: u32) -> Self {
        let fixture = Self::start().await;
        fixture.cluster.declare_rows(partitions, Retention::UNLIMITED).await;
        fixture
    }

    /// With the given number of batches of ten numbers in one partition, under the live topic `t`.
    pub(super) async fn with_batches(count: i64) -> Self {
        let fixture = Self::with_stream(1).await;
        fixture.create_topic("t", &[LIVE]).await;
        fixture.write(tens(count)).await;
        fixture
    }

    pub(super) async fn write(&self, batches: impl IntoIterator<Item = RecordBatch>) {
        for batch in batches {
            self.cluster.write("rows", &batch).await;
        }
    }

    pub(super) async fn create_topic(&self, name: &str, settings: &[(&str, &str)]) {
        let name = label(name);
        let catalog = &self.service.catalog;
        let created =
            catalog.transact(|draft| draft.create_topic(&name, parameters(settings), false));
        created.await.unwrap();
    }

    pub(super) async fn alter_topic(&self, name: &str, settings: &[(&str, &str)]) {
        let name = label(name);
        let catalog = &self.service.catalog;
        catalog.transact(|draft| draft.alter_topic(&name, &parameters(settings))).await.unwrap();
        self.service.partitions.start_subscriptions(&name).await.unwrap();
    }

    /// Declares the group `g` on the topic `t`.
    pub(super) async fn declare_group(&self, delivery: Delivery) {
        let owner = TestCluster::owner("ConsumerGroup", "g");
        let declared = self.service.catalog.transact(|draft| {
            draft.declare_group(&owner, &label("g"), &[label("t")], delivery, None, None)
        });
        declared.await.unwrap();
    }

    pub(super) async fn start_pipeline(&self, source: &str) {
        let before = self.service.catalog.local();
        self.cluster.define(source).await;
        self.service.partitions.start_definitions(&before, |_| true).await.unwrap();
    }

    pub(super) async fn wait_for_pipelines(&self) {
        let caught_up = async {
            for task in self.service.catalog.local().tasks().iter() {
                let leader = self.service.regions.leader(task.input.region).await.unwrap();
                let mut states = leader.watch();
                states.wait_for(|state| state.pending(&task.input).is_empty()).await.unwrap();
            }
        };
        tokio::time::timeout(TEST_TIMEOUT, caught_up).await.unwrap();
    }

    /// Expires and trims every region once.
    pub(super) async fn apply_retention(&self) {
        let ConsumerGroups { catalog, regions, partitions, .. } = &self.service;
        for region in 0..regions.count() {
            let leader = regions.leader(region).await.unwrap();
            let ids = leader.state().logs().map(|(partition, _)| partition).collect_vec();
            partitions.expire(&leader, &ids).await.unwrap();
            let catalog = catalog.local();

            partitions.trim_all(&leader, &leader.state(), &catalog).await.unwrap();
        }
    }

    /// Makes the coordinator forget all that it has in memory, as a change of leader does.
    pub(super) fn fail_over(&self) {
        *self.service.latest_state.lock() = Arc::default();
    }

    pub(super) async fn consumer(&self, group: &str, topic: &str) -> Consumer {
        self.consumer_with(group, topic, |_| {}).await
    }

    pub(super) async fn consumer_with(
        &self,
        group: &str,
        topic: &str,
        adjust: impl FnOnce(&mut Consumer),
    ) -> Consumer {
        let instance = self.service.env.new_uuid();
        let mut consumer = Consumer {
            service: self.service.clone(),
            member: MemberId {
                group: label(group),
                consumer: label(&format!("c{}", instance.simple())),
                instance,
                caller: Caller::trusted(),
            },
            registration: Registration {
                instance,
                topics: vec![label(topic)],
                timeout: Duration::from_hours(24),
                is_connector: false,
            },
            max_bytes: 1 << 20,
            poll_number: 0,
        };
        adjust(&mut consumer);
        consumer.join(false, &[]).await.unwrap();
        consumer
    }

    /// The subscription of a group that has only one.
    pub(super) fn subscription(&self, group: &str) -> Arc<Subscription> {
        let catalog = self.service.catalog.local();
        let mut subscriptions = catalog.subscriptions.iter();
        subscriptions.find(|subscription| subscription.group == label(group)).unwrap().clone()
    }

    pub(super) async fn row_counts(&self, group: &str) -> RowCounts {
        let ConsumerGroups { catalog, regions, .. } = &self.service;
        let subscription = self.subscription(group);
        let activity = self.service.activities(None).await.unwrap().of(subscription.id);
        let mut counts = RowCounts {
            in_flight: activity.in_flight_rows(),
            redelivered: activity.redelivered_rows,
            ..RowCounts::default()
        };
        for region in 0..regions.count() {
            let state = regions.current_state(region).await.unwrap();
            for progress in state.all_progress_of(subscription.id) {
                counts.committed += progress.rows_read;
                counts.lost += progress.settled_lost_rows;
            }
        }
        for assignment in catalog.local().assignments(&subscription) {
            let state = regions.current_state(assignment.region).await.unwrap();
            let progress = state.progress(&assignment).unwrap();
            let log = state.log(assignment.partition);
            counts.lag += progress.lag_rows(log);
            counts.lost += count_rows(&progress.gaps(log));
        }
        counts
    }

    /// Whether the consumer's snapshot has ended, and all of it is committed.
    pub(super) async fn is_completed(&self, consumer: &mut Consumer) -> bool {
        let group = consumer.member.group.to_string();
        consumer.poll_now().await.ended && self.row_counts(&group).await.lag == 0
    }
}

fn parameters(settings: &[(&str, &str)]) -> Parameters {
    settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// A consumer that sends no heartbeats of its own.
pub(super) struct Consumer {
    service: ConsumerGroups,
    pub(super) member: MemberId,
    pub(super) registration: Registration,
    pub(super) max_bytes: u64,
    pub(super) poll_number: u64,
}

/// Makes each poll take one message.
pub(super) fn one_message(consumer: &mut Consumer) {
    consumer.max_bytes = 1;
}

impl Consumer {
    /// Joins with messages that it holds, each with how long it has held them.
    pub(super) async fn join(&self, resume: bool, held: &[(&Message, Duration)]) -> Result<()> {
        let held = held.iter().map(|(message, age)| (message.receipt.clone(), *age)).collect();
        let join =
            JoinGroup { registration: self.registration.clone(), resume, held, poll_sequence: 0 };
        self.service.join(&self.member, join, None).await
    }

    pub(super) async fn try_poll(&mut self, wait: Duration) -> Result<PollResponse> {
        self.poll_number += 1;
        let poll = new_poll(&self.member, self.poll_number);
        self.service
            .poll(Poll { wait, max_bytes: self.max_bytes, ..poll }, false)
            .await
            .map(|(response, _)| response)
    }

    pub(super) async fn poll_now(&mut self) -> PollResponse {
        self.try_poll(Duration::ZERO).await.unwrap()
    }

    /// The next messages, of which there must be some.
    pub(super) async fn poll(&mut self) -> Vec<Message> {
        let messages = self.poll_now().await.messages;
        assert!(!messages.is_empty(), "no message came");
        messages
    }

    pub(super) async fn finds_nothing(&mut self) -> bool {
        self.poll_now().await == PollResponse::default()
    }

    /// Commits all that can be delivered now, and returns it.
    pub(super) async fn drain(&mut self) -> Vec<Message> {
        let mut all = Vec::new();
        while let messages = self.poll_now().await.messages
            && !messages.is_empty()
        {
            self.commit(&messages).await.unwrap();
            all.extend(messages);
        }
        all
    }

    pub(super) async fn request(&self, request: MemberRequest) -> Result<()> {
        self.service.coordinate(&self.member, request).await
    }

    pub(super) async fn commit(&self, messages: &[Message]) -> Result<()> {
        let receipts = messages.iter().map(|message| (message.receipt.clone(), None));
        self.request(MemberRequest::Commit(receipts.collect())).await
    }

    pub(super) async fn commit_first(&self, message: &Message, rows: u32) -> Result<()> {
        self.request(MemberRequest::Commit(vec![(message.receipt.clone(), Some(rows))])).await
    }

    pub(super) async fn nack(&self, messages: &[Message]) {
        let receipts = messages.iter().map(|message| message.receipt.clone());
        self.request(MemberRequest::Nack(receipts.collect())).await.unwrap();
    }

    pub(super) async fn seek(&self, to: &str) {
        self.service.seek(&self.member, &self.registration.topics, to).await.unwrap();
    }

    pub(super) async fn leave(self) {
        self.request(MemberRequest::Leave).await.unwrap();
    }
}

pub(super) fn rows_of(message: &Message) -> RecordBatch {
    let Some(Body::Rows(rows)) = &message.body else { panic!("the message has no plain rows") };
    ipc::decode(rows.clone()).unwrap()
}

/// The values of the column `n`.
pub(super) fn numbers_in(messages: &[Message]) -> Vec<i64> {
    let numbers = |message| rows_of(message)["n"].as_primitive::<Int64Type>().values().to_vec();
    messages.iter().flat_map(numbers).collect()
}

pub(super) fn offsets_of(message: &Message) -> Vec<u64> {
    if message.offsets.is_empty() {
        (message.first_offset..).take(message.row_count as usize).collect()
    } else {
        message.offsets.clone()
    }
}
