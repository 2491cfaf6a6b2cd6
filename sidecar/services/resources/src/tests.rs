//! Tests that declare, release and watch resources on a cluster of one node.

use std::time::Duration;

use arrow::array::record_batch;
use runnel_auth::{Authorizer, Security};
use runnel_catalog::{FeatureVersion, Member, Owner, Topology};
use runnel_cluster::Handlers;
use runnel_consume::ConsumerGroups;
use runnel_error::Result;
use runnel_model::InputSettings;
use runnel_partitions::Partitions;
use runnel_proto::{
    self as proto, GroupDeclaration, PipelineDeclaration, Reason, Reset, ResourceStatus,
    StreamDeclaration, TopicDeclaration, UserDeclaration, declare_request::Declaration,
    resource_status::Figures,
};
use runnel_status::Reporter;
use runnel_testing::TestCluster;
use tokio::time::timeout;

use crate::{service::DeclaredResources, watch::Watcher};

struct Node {
    cluster: TestCluster,
    resources: DeclaredResources,
}

impl Node {
    async fn start() -> Self {
        let mut cluster = TestCluster::open().await;
        let handles = &cluster.handles;
        let authorizer = Authorizer::new(Security::none(&handles.env), handles.catalog.clone());
        let partitions = Partitions::new(handles);
        let groups = ConsumerGroups::new(handles, partitions.clone(), authorizer.clone());
        let mut handlers = Handlers::default();
        partitions.register(&mut handlers);
        groups.register(&mut handlers);
        let health = cluster.cluster.health.clone();
        let surveyor = cluster.cluster.surveyor.clone();
        let reporter =
            Reporter::new(handles, groups.clone(), authorizer.clone(), health, surveyor.clone());
        let resources =
            DeclaredResources::new(handles, partitions, groups, reporter, authorizer, surveyor);
        cluster.start(handlers).await;
        Self { cluster, resources }
    }

    async fn declare(&self, name: &str, declaration: Declaration) -> ResourceStatus {
        self.resources.declare(&owner(name), &declaration, None).await.unwrap()
    }

    /// Declares a resource that must be ready at once, and returns its figures.
    async fn accept(&self, name: &str, declaration: Declaration) -> Option<Figures> {
        let status = self.declare(name, declaration).await;
        assert_eq!(status.problem, None);
        status.figures
    }

    async fn release(&self, name: &str, delete: bool) -> Result<()> {
        self.resources.release(&owner(name), delete).await
    }

    async fn write_row(&self) {
        self.cluster.write("db.rows", &record_batch!(("n", Int64, [1])).unwrap()).await;
    }

    fn catalog_version(&self) -> u64 {
        self.cluster.handles.catalog.local().version()
    }

    /// The input settings of `db.rows`.
    fn input(&self) -> InputSettings {
        let catalog = self.cluster.handles.catalog.local();
        catalog.stream(&"db.rows".parse().unwrap()).unwrap().input.clone()
    }
}

/// The service does not interpret an owner's kind, so the tests use one for all.
fn owner(name: &str) -> Owner {
    let [kind, namespace, name] = ["Kind", "default", name].map(|label| label.parse().unwrap());
    Owner { kind, namespace, name }
}

/// A stream in `db` with the integer column `n`, as `edit` leaves it.
fn stream(table: &str, edit: impl FnOnce(&mut StreamDeclaration)) -> Declaration {
    let n = proto::Column { name: "n".into(), r#type: "int64".into(), category: String::new() };
    let mut stream = StreamDeclaration {
        database: "db".into(),
        table: table.into(),
        partitions: 1,
        columns: vec![n],
        ..Default::default()
    };
    edit(&mut stream);
    Declaration::Stream(stream)
}

fn rows() -> Declaration {
    stream("rows", |_| {})
}

fn every_input_setting() -> proto::InputSettings {
    proto::InputSettings {
        time_column: "Date,Clock".into(),
        time_format: "%d.%m.%Y %H:%M".into(),
        time_zone: "Europe/Berlin".into(),
        null_words: vec!["-999".into(), "N/A".into()],
        decimal: ",".into(),
        records: "data.rows".into(),
        drop: vec!["RSSI".into(), "msg.raw".into()],
        bad_rows: "set-aside".into(),
        mqtt_topic: "plant/+/meter".into(),
    }
}

fn with_input(table: &str) -> Declaration {
    stream(table, |stream| stream.input = Some(every_input_setting()))
}

fn live_topic() -> Declaration {
    let parameters = [("mode".into(), "live".into())].into();
    Declaration::Topic(TopicDeclaration { name: "t".into(), parameters })
}

/// The group `g` on the topic `t`, as `edit` leaves it.
fn group(edit: impl FnOnce(&mut GroupDeclaration)) -> Declaration {
    let mut group =
        GroupDeclaration { name: "g".into(), topics: vec!["t".into()], ..Default::default() };
    edit(&mut group);
    Declaration::Group(group)
}

fn pipeline(definition: &str) -> Declaration {
    Declaration::Pipeline(PipelineDeclaration {
        database: "db".into(),
        definition: definition.into(),
        ..Default::default()
    })
}

fn user(password: Option<&str>) -> Declaration {
    let password = password.map(String::from);
    Declaration::User(UserDeclaration { name: "ada".into(), password, ..Default::default() })
}

#[track_caller]
fn assert_problem(status: &ResourceStatus, reason: Reason, message: &str) {
    let problem = status.problem.as_ref().expect("there is no problem");
    assert!(problem.reason() == reason && problem.message.contains(message), "{problem:?}");
}

#[tokio::test]
async fn declaring_again_changes_nothing_and_gives_the_same_status() {
    let node = Node::start().await;
    for (name, declaration) in [
        ("rows", rows()),
        ("topic", live_topic()),
        ("group", group(|_| {})),
        ("pipeline", pipeline("copy := rows -> (store stream)")),
        ("user", user(Some("a long enough password"))),
    ] {
        let figures = node.accept(name, declaration.clone()).await;
        let version = node.catalog_version();
        assert_eq!(node.accept(name, declaration).await, figures);
        assert_eq!(node.catalog_version(), version, "{name}");
    }
}

#[tokio::test]
async fn a_resource_says_what_it_waits_for_and_is_ready_once_that_has_come() {
    let node = Node::start().await;
    let copy = pipeline("copy := rows -> (store stream)");
    let status = node.declare("group", group(|_| {})).await;
    assert_problem(&status, Reason::WaitingForTopic, "waiting for topic t");
    let status = node.declare("pipeline", copy.clone()).await;
    assert_problem(&status, Reason::WaitingForStream, "waiting for stream db.rows");
    let status = node.declare("user", user(None)).await;
    assert_problem(&status, Reason::WaitingForSecret, "has no password yet");

    node.accept("rows", rows()).await;
    node.accept("topic", live_topic()).await;
    node.accept("user", user(Some("a long enough password"))).await;
    node.write_row().await;
    let Some(Figures::Group(group)) = node.accept("group", group(|_| {})).await else { panic!() };
    assert_eq!(group.subscriptions[0].lag_rows, 1);
    let Some(Figures::Pipeline(pipeline)) = node.accept("pipeline", copy).await else { panic!() };
    assert_eq!(pipeline.outputs[0].lag_rows, 1);
    node.accept("user", user(None)).await;
}

#[tokio::test]
async fn a_refusal_comes_in_the_status_with_the_figures_of_what_is_still_in_force() {
    let node = Node::start().await;
    node.accept("rows", rows()).await;
    node.write_row().await;
    let version = node.catalog_version();

    let status = node.declare("rows", stream("rows", |stream| stream.partitions = 0)).await;
    assert_problem(&status, Reason::Invalid, "partitions go from 1");
    assert!(matches!(status.figures, Some(Figures::Stream(stream)) if stream.rows == 1));

    let status = node.declare("rival", rows()).await;
    assert_problem(&status, Reason::NameConflict, "belongs to Kind default/rows");
    assert_eq!(status.figures, None);

    let redelivering = |text: &str| group(|group| group.redeliver_after = text.into());
    let reset = Reset { id: "1".into(), to: "sometime".into() };
    for (declaration, message) in [
        (stream("s", |stream| stream.columns[0].r#type = "word".into()), "word"),
        (stream("s", |stream| stream.watermark_idle_timeout = "0s".into()), "cannot be zero"),
        (redelivering("169h"), r#""169h" must be a duration up to 168h, like 500ms, 60s or 5m"#),
        (redelivering("0s"), "must be a duration"),
        (redelivering("-1s"), "must be a duration"),
        (group(|group| group.reset = Some(reset)), "reset.to: "),
        (user(Some("")), "password"),
    ] {
        assert_problem(&node.declare("invalid", declaration).await, Reason::Invalid, message);
    }
    assert_eq!(node.catalog_version(), version);
}

#[tokio::test]
async fn a_resource_takes_over_the_stream_of_one_that_it_replaces() {
    let node = Node::start().await;
    node.accept("old", rows()).await;
    node.write_row().await;
    let status = node.resources.declare(&owner("new"), &rows(), Some(owner("old"))).await.unwrap();
    assert_eq!(status.problem, None);

    node.release("old", true).await.unwrap();
    let figures = node.accept("new", rows()).await;
    assert!(matches!(figures, Some(Figures::Stream(stream)) if stream.rows == 1));
}

#[tokio::test]
async fn a_topic_is_not_released_while_a_group_lists_it() {
    let node = Node::start().await;
    node.accept("topic", live_topic()).await;
    node.accept("group", group(|_| {})).await;
    assert_eq!(node.release("topic", true).await.unwrap_err().reason, Reason::InUse);

    node.release("group", true).await.unwrap();
    node.release("topic", true).await.unwrap();
    node.release("topic", true).await.unwrap();
    assert_eq!(node.cluster.handles.catalog.local().topics().count(), 0);
}

#[tokio::test]
async fn a_definitions_output_takes_no_input_settings() {
    let node = Node::start().await;
    node.accept("rows", rows()).await;
    node.cluster
        .define("db.kept := db.rows -> (store stream)\ndb.events := (topic partitions = 1)")
        .await;
    for table in ["kept", "events"] {
        let status = node.declare(table, with_input(table)).await;
        assert_problem(&status, Reason::NameConflict, "is the output of a definition");
    }
}

#[tokio::test]
async fn a_retained_stream_keeps_its_input_settings_until_it_is_adopted_or_deleted() {
    let node = Node::start().await;
    node.accept("first", with_input("rows")).await;
    node.release("first", false).await.unwrap();
    assert_eq!(node.input(), every_input_setting().try_into().unwrap());
    node.accept("second", rows()).await;
    assert_eq!(node.input(), InputSettings::default());

    node.accept("second", with_input("rows")).await;
    node.release("second", true).await.unwrap();
    node.write_row().await;
    assert_eq!(node.input(), InputSettings::default());
}

#[tokio::test]
async fn new_settings_wait_until_every_member_supports_them() {
    let node = Node::start().await;
    let handles = &node.cluster.handles;
    let local = handles.router.local_node();
    let upgraded = handles.catalog.local().topology.members[&local].clone();
    let outdated = Member { supported_version: FeatureVersion(1), ..upgraded.clone() };
    let second = Member { token: handles.env.new_uuid(), ordinal: 1, ..outdated.clone() };
    // A cluster's feature version never falls, so the topology is built again from an old founder.
    let (mut topology, _) = Topology::founded_by(outdated, handles.regions.count() as u16);
    let second_id = topology.admit(second.clone());
    topology.update_member(local, upgraded);
    let replace = handles.catalog.transact(|draft| {
        draft.topology_mut().clone_from(&topology);
        Ok(())
    });
    replace.await.unwrap();

    node.accept("rows", rows()).await;
    let status = node.declare("rows", with_input("rows")).await;
    let message = "node 1 last ran a version that does not know spec.input";
    assert_problem(&status, Reason::WaitingForNodes, message);
    assert_eq!(node.input(), InputSettings::default());
    let parameters = [("filter".into(), "n > 0".into())].into();
    let filtered = Declaration::Topic(TopicDeclaration { name: "t".into(), parameters });
    assert_problem(&node.declare("topic", filtered).await, Reason::WaitingForNodes, "filter");
    let limited = group(|group| group.max_deliveries = Some(3));
    assert_problem(&node.declare("group", limited).await, Reason::WaitingForNodes, "rejecting");

    let second = Member { supported_version: FeatureVersion::SUPPORTED, ..second };
    let upgrade = handles.catalog.transact(|draft| {
        draft.topology_mut().update_member(second_id, second.clone());
        Ok(())
    });
    upgrade.await.unwrap();
    node.accept("rows", with_input("rows")).await;
    assert!(!node.input().is_empty());
}

#[tokio::test]
async fn a_watcher_first_names_every_resource_and_then_only_those_that_have_changed() {
    let node = Node::start().await;
    node.accept("rows", rows()).await;
    node.accept("quiet", stream("quiet", |_| {})).await;
    let mut watcher = Watcher::new(node.resources.clone());
    let mut next_names = async || {
        let response = timeout(Duration::from_mins(1), watcher.next()).await.unwrap().unwrap();
        assert!(response.cluster.is_some());
        Vec::from_iter(response.changed.into_iter().map(|owner| owner.name))
    };
    assert_eq!(next_names().await, ["quiet", "rows"]);

    node.write_row().await;
    assert_eq!(next_names().await, ["rows"]);
}
