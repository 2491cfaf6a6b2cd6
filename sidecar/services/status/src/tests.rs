//! Tests of figures and metrics. Each builds the state that it needs with commands to the regions.

use std::{ops::Range, sync::Arc};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use runnel_auth::{Authorizer, Security};
use runnel_catalog::{Caller, Owner, PasswordHash, Subscription};
use runnel_cluster::{Handlers, RegionLeader};
use runnel_consume::ConsumerGroups;
use runnel_language::SkippedRows;
use runnel_model::{Label, Parameters, PartitionId};
use runnel_partitions::Partitions;
use runnel_proto::SubscriptionFigures;
use runnel_region::{Clock, Command, Commit, CommittedOffset, Step};
use runnel_testing::TestCluster;

use crate::{service::Reporter, view::View};

/// A node with the stream `db.rows`, which has one partition, and 10 rows in two equal batches.
struct Node {
    cluster: TestCluster,
    partitions: Partitions,
    reporter: Reporter,
    partition: PartitionId,
    /// The leader of that partition's region.
    leader: RegionLeader,
}

impl Node {
    async fn start() -> Self {
        let mut cluster = TestCluster::open().await;
        let handles = cluster.handles.clone();
        let authorizer = Authorizer::new(Security::none(&handles.env), handles.catalog.clone());
        let partitions = Partitions::new(&handles);
        let groups = ConsumerGroups::new(&handles, partitions.clone(), authorizer.clone());
        let mut handlers = Handlers::default();
        partitions.register(&mut handlers);
        groups.register(&mut handlers);
        let health = cluster.cluster.health.clone();
        let surveyor = cluster.cluster.surveyor.clone();
        let reporter = Reporter::new(&handles, groups, authorizer, health, surveyor);
        cluster.start(handlers).await;

        let n: ArrayRef = Arc::new(Int64Array::from_iter_values(0..5));
        let batch = RecordBatch::try_from_iter([("n", n)]).unwrap();
        cluster.write("db.rows", &batch).await;
        cluster.write("db.rows", &batch).await;
        let catalog = handles.catalog.local();
        let stream = catalog.stream(&"db.rows".parse().unwrap()).unwrap();
        let leader = handles.regions.leader(catalog.region_of(stream, 0)).await.unwrap();
        Self { cluster, partitions, reporter, partition: PartitionId::new(stream.id, 0), leader }
    }

    async fn view(&self) -> View {
        self.reporter.current_view().await.unwrap()
    }

    /// Subscribes the group `t` to a new topic `t` on `db.rows`. It has no start marker yet.
    async fn subscribe(&self, mode: &str) -> Subscription {
        let parameters =
            Parameters::from([("mode".into(), mode.into()), ("table".into(), "rows".into())]);
        let subscribe = self.cluster.handles.catalog.transact(|draft| {
            draft.create_topic(&label("t"), parameters.clone(), false)?;
            draft.subscribe(&label("t"), &label("t"))
        });
        subscribe.await.unwrap()
    }

    async fn start_subscription(&self) {
        self.partitions.start_subscriptions(&label("t")).await.unwrap();
    }

    async fn figures(&self) -> SubscriptionFigures {
        let view = self.view().await;
        view.topic_figures(view.catalog.topic(&label("t")).unwrap()).subscriptions.remove(0)
    }

    async fn commit(&self, subscription: &Subscription, positions: Range<u64>) {
        let nothing = Commit::empty(subscription.id, self.partition, None);
        let commits = vec![Commit { delivered: vec![positions], ..nothing }];
        self.leader.commit(Command::Commit { now_nanos: 42, commits }).await.unwrap();
    }

    /// Expires and removes the first five rows, whether or not they have been read.
    async fn remove_first_batch(&self) {
        let partition = self.partition;
        let boundary = self.leader.batch_at(partition, 5).unwrap().boundary();
        self.leader.commit(Command::Expire(vec![(partition, boundary)])).await.unwrap();
        self.leader.commit(Command::Trim { partition, ends: vec![5] }).await.unwrap();
    }

    /// Defines `db.out`, and starts it. Nothing takes its steps.
    async fn define(&self, operators: &str) {
        let before = self.cluster.handles.catalog.local();
        self.cluster.define(&format!("db.out := db.rows -> (backfill) -> {operators}")).await;
        self.partitions.start_definitions(&before, |_| true).await.unwrap();
    }

    async fn scrape(&self, caller: &Caller) -> String {
        self.reporter.metrics(caller).await.unwrap().render().unwrap()
    }
}

fn label(text: &str) -> Label {
    text.parse().unwrap()
}

fn value(page: &str, series: &str) -> Option<f64> {
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[tokio::test]
async fn a_stream_counts_only_the_rows_that_have_not_expired() {
    let node = Node::start().await;
    let stream_id = node.partition.stream;
    let figures = |view: View| view.stream_figures(view.catalog.streams.get(stream_id).unwrap());
    let before = figures(node.view().await);
    node.remove_first_batch().await;
    let after = figures(node.view().await);
    assert_eq!([before.rows, after.rows], [10, 5]);
    assert_eq!(before.bytes, 2 * after.bytes);
}

#[tokio::test]
async fn each_row_of_a_subscription_is_committed_lost_or_lag() {
    let node = Node::start().await;
    let subscription = node.subscribe("live").await;
    node.start_subscription().await;
    node.commit(&subscription, 0..2).await;
    node.commit(&subscription, 9..10).await;
    node.remove_first_batch().await;

    let figures = node.figures().await;
    assert_eq!([figures.committed_rows, figures.lost_rows, figures.lag_rows], [3, 3, 4]);
    assert_eq!(figures.last_commit_nanos, Some(42));
    node.commit(&subscription, 5..9).await;
    assert_eq!(node.figures().await.state, "Idle", "a live topic is never completed");
}

#[tokio::test]
async fn a_snapshot_is_completed_only_once_it_has_started_and_all_its_rows_are_committed() {
    let node = Node::start().await;
    let subscription = node.subscribe("snapshot").await;
    let state_and_lag = async || {
        let figures = node.figures().await;
        format!("{} {}", figures.state, figures.lag_rows)
    };
    assert_eq!(state_and_lag().await, "Idle 0");
    node.start_subscription().await;
    assert_eq!(state_and_lag().await, "Idle 10");
    node.commit(&subscription, 0..10).await;
    assert_eq!(state_and_lag().await, "Completed 0");

    // The regions of a node that has never heard from them are empty.
    let view = node.view().await;
    let view = View { regions: vec![Arc::default(); view.regions.len()], ..view };
    let topic = view.catalog.topic(&label("t")).unwrap();
    assert_eq!(view.subscription_figures(&subscription, topic).state, "Idle");
}

#[tokio::test]
async fn a_kafka_group_lags_from_its_committed_offset_and_loses_what_expires_after_it() {
    let node = Node::start().await;
    let subscribe = node.cluster.handles.catalog.transact(|draft| {
        draft.subscribe_kafka_group(&Caller::trusted(), &label("g"), &[node.partition.stream])
    });
    subscribe.await.unwrap();
    let subscription = node.view().await.catalog.kafka_subscriptions.iter().next().unwrap().clone();
    let counts = async || {
        let figures = node.view().await.kafka_figures(&subscription).unwrap();
        [figures.committed_rows, figures.lost_rows, figures.lag_rows]
    };
    assert_eq!(counts().await, [0, 0, 10]);

    let offset = CommittedOffset { offset: 2, metadata: String::new(), position: 2, nanos: 42 };
    let commit = Command::CommitOffsets(vec![(subscription.id, node.partition, offset)]);
    node.leader.commit(commit).await.unwrap();
    assert_eq!(counts().await, [2, 0, 8]);
    node.remove_first_batch().await;
    assert_eq!(counts().await, [2, 3, 5]);
}

#[tokio::test]
async fn rows_between_a_definitions_stages_count_neither_as_in_nor_as_out() {
    let node = Node::start().await;
    node.define("(partition by n partitions 2) -> (aggregate count(*) by n size = 10s)").await;
    let catalog = node.cluster.handles.catalog.local();
    let definition = catalog.definitions.iter().next().unwrap();
    let stages = &definition.binding.as_ref().unwrap().outputs;
    let step = Step {
        rejected: None,
        reader: stages[0],
        input: node.partition,
        number: 1,
        positions: 0..6,
        greatest_time: None,
        effects: None,
        rows_out: 5,
        skipped: SkippedRows {
            failed_rows: 1,
            late_rows: 2,
            corrected_rows: 4,
            stale_rows: 5,
            last_error: Some("bad".into()),
        },
    };
    node.leader.commit(Command::Step { now_nanos: 0, step: Box::new(step) }).await.unwrap();

    let figures = node.view().await.output_figures(definition).unwrap();
    assert_eq!([figures.rows_in, figures.rows_out, figures.lag_rows], [6, 0, 4]);
    assert_eq!((figures.failed_rows, figures.last_error), (1, Some("bad".into())));
    let page = node.scrape(&Caller::trusted()).await;
    for (kind, rows) in [("late", 2.0), ("dropped", 3.0), ("corrected", 4.0), ("stale", 5.0)] {
        let series = format!(r#"runnel_pipeline_{kind}_rows_total{{output="db.out"}}"#);
        assert_eq!(value(&page, &series), Some(rows), "{kind}");
    }

    // Windows count as closed only as far as the slowest partition has come.
    let windows = catalog.stage(*stages.last().unwrap());
    for (task, closed, expected) in [(&windows[0], 30, None), (&windows[1], 20, Some(20))] {
        let clocks = vec![(task.output_partition(), Clock { closed, ..Clock::default() })];
        let leader = node.cluster.handles.regions.leader(task.input.region).await.unwrap();
        leader.commit(Command::AdvanceClocks(clocks)).await.unwrap();
        assert_eq!(node.view().await.closed_before(definition), expected);
    }
}

#[tokio::test]
async fn metrics_show_the_lag_and_name_nothing_to_a_user_without_grants() {
    let node = Node::start().await;
    let subscription = node.subscribe("live").await;
    node.start_subscription().await;
    node.define("(store stream)").await;
    let lag_rows = r#"runnel_subscription_lag_rows{topic="t",group="t"}"#;
    let lag_seconds = r#"runnel_subscription_lag_seconds{topic="t",group="t"}"#;

    let page = node.scrape(&Caller::trusted()).await;
    assert_eq!(value(&page, lag_rows), Some(10.0), "{page}");
    assert!(value(&page, lag_seconds).unwrap() > 0.0);
    assert_eq!(value(&page, r#"runnel_pipeline_lag_rows{output="db.out"}"#), Some(10.0));
    node.commit(&subscription, 0..10).await;
    assert_eq!(value(&node.scrape(&Caller::trusted()).await, lag_seconds), Some(0.0));

    let owner = Owner { kind: label("User"), namespace: label("default"), name: label("ada") };
    let password = PasswordHash::from_phc("never checked".into());
    let declare = node.cluster.handles.catalog.transact(|draft| {
        draft.declare_user(&owner, &owner.name, Some(password.clone()), (false, false), Vec::new())
    });
    declare.await.unwrap();
    let page = node.scrape(&Caller::new(owner.name, &password)).await;
    assert_eq!(value(&page, r#"runnel_raft_leader{region="catalog"}"#), Some(1.0));
    assert!(!page.contains("db.") && !page.contains("topic="), "{page}");
}
