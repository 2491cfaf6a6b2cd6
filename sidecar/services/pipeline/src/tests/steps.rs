//! When a task is due, and what one step does. The tests take each step by hand.

use std::{iter, slice, sync::Mutex, time::Duration};

use futures::FutureExt;
use runnel_catalog::Task;
use runnel_cluster::RegionLeader;
use runnel_env::{Env, Instant, Platform};
use runnel_region::{Clock, Command};
use tokio::time::timeout;

use super::node::{Node, TIMEOUT, numbers, rows, source, tens};
use crate::{
    progress::Freshness,
    runner::Runner,
    step::{DueTask, DueTasks, PreparedStep, StepContext},
    upstream::Upstream,
};

const SECOND_NANOS: i64 = 1_000_000_000;

/// An idle node with `db.rows` in one partition, and these definitions.
async fn idle_node(definitions: &str) -> Node {
    let node = Node::start_idle().await;
    node.declare_stream(rows(1)).await;
    node.sql(definitions).await;
    node
}

impl Node {
    /// The tasks of a definition, with those of its first stage first.
    fn tasks(&self, table: &str) -> Vec<Task> {
        let catalog = self.cluster.handles.catalog.local();
        let definition = catalog.definitions.find(&format!("db.{table}").parse().unwrap()).unwrap();
        let stages = &definition.binding.as_ref().unwrap().outputs;
        stages.iter().flat_map(|stage| catalog.stage(*stage)).cloned().collect()
    }

    async fn leader_of(&self, task: &Task) -> RegionLeader {
        self.cluster.handles.regions.leader(task.input.region).await.unwrap()
    }

    async fn due(&self, task: &Task) -> Option<DueTask> {
        let state = self.leader_of(task).await.state();
        DueTasks::new(&state, &self.cluster.handles.catalog.local()).check(task)
    }

    /// Computes the next step, and commits nothing.
    async fn prepare(&self, task: &Task, env: Env) -> PreparedStep {
        let catalog = self.cluster.handles.catalog.local();
        let context = StepContext { env, catalog, leader: self.leader_of(task).await };
        self.due(task).await.unwrap().prepare(&context).unwrap()
    }

    async fn step(&self, task: &Task) {
        let due = self.due(task).await.unwrap();
        self.pipelines.step(&self.leader_of(task).await, due).await.unwrap();
    }

    /// Takes steps in each task in turn, until it is no longer due.
    async fn drain(&self, tasks: &[Task]) {
        for task in tasks {
            while self.due(task).await.is_some() {
                self.step(task).await;
            }
        }
    }

    async fn set_clock(&self, task: &Task, clock: Clock) {
        let command = Command::AdvanceClocks(vec![(task.output_partition(), clock)]);
        self.leader_of(task).await.commit(command).await.unwrap();
    }

    async fn position(&self, task: &Task) -> u64 {
        let tasks = slice::from_ref(task);
        self.pipelines.progress.read(tasks, Freshness::Leader).await.unwrap()[0].position
    }
}

/// A platform whose monotonic clock gains `tick` each time that it is read.
struct TickingClock {
    now: Mutex<Instant>,
    tick: Duration,
}

impl Platform for TickingClock {
    fn now(&self) -> Instant {
        let mut now = self.now.lock().unwrap();
        *now += self.tick;
        *now
    }

    fn unix_nanos(&self) -> i64 {
        0
    }

    fn fill_random(&self, _: &mut [u8]) {}

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}

fn ticking(tick: Duration) -> Env {
    Env::new(TickingClock { now: Env::system().now().into(), tick })
}

fn rows_read(prepared: &PreparedStep) -> u64 {
    let Command::Step { step, .. } = &prepared.proposal.command else { panic!("not a step") };
    step.positions.end - step.positions.start
}

#[tokio::test]
async fn a_task_is_due_only_after_its_start_marker_and_while_it_has_unread_rows() {
    let node = idle_node("t := rows -> (store stream)").await;
    node.cluster.define("db.unstarted := db.rows -> (store stream)").await;
    let task = &node.tasks("t")[0];
    assert!(node.due(task).await.is_none());

    node.write(tens(2)).await;
    assert!(node.due(&node.tasks("unstarted")[0]).await.is_none());
    node.step(task).await;
    assert_eq!(node.position(task).await, 20);
    assert!(node.due(task).await.is_none());
}

#[tokio::test]
async fn a_step_that_is_taken_twice_has_its_effect_once() {
    let node = Node::start_idle().await;
    node.declare_stream(rows(2)).await;
    node.sql("t := rows -> (aggregate count(*) as rows)").await;
    node.write(tens(2)).await;
    for task in &node.tasks("t") {
        // A new leader computes a step from the same state as the old one did.
        for due in [node.due(task).await, node.due(task).await].into_iter().flatten() {
            node.pipelines.step(&node.leader_of(task).await, due).await.unwrap();
        }
    }
    node.drain(&node.tasks("t")).await;
    assert_eq!(node.column("(scan all from t)", "rows").await, [20]);
}

#[tokio::test]
async fn a_step_reads_further_pages_until_it_has_taken_too_long_or_changed_too_many_records() {
    let node = idle_node(
        "few := rows -> (store table by device)  many := rows -> (aggregate count(*) by device, n)",
    )
    .await;
    node.write((0..4).map(|batch| numbers(batch * 5_000..batch * 5_000 + 5_000))).await;
    let few = &node.tasks("few")[0];
    assert_eq!(rows_read(&node.prepare(few, ticking(Duration::ZERO)).await), 20_000);
    // A page ends with the batch that holds its 8,192nd row.
    assert_eq!(rows_read(&node.prepare(few, ticking(Duration::from_secs(1))).await), 10_000);

    let many = node.tasks("many");
    let (last, earlier) = many.split_last().unwrap();
    node.drain(earlier).await;
    let prepared = node.prepare(last, ticking(Duration::ZERO)).await;
    assert!((4_096..20_000).contains(&rows_read(&prepared)), "{}", rows_read(&prepared));
    assert!(prepared.changed_records as u64 >= rows_read(&prepared));
}

#[tokio::test]
async fn repartitioned_rows_are_sent_again_under_the_same_sequences() {
    let node = idle_node("t := rows -> (partition by n partitions 3) -> (store stream)").await;
    let task = &node.tasks("t")[0];
    let sent = async || {
        let prepared = node.prepare(task, ticking(Duration::ZERO)).await;
        let builders = prepared.exchanged.0.into_values();
        let appends =
            builders.flat_map(|builder| builder.appends.into_iter().zip(builder.payloads));
        let sent = appends.map(|(append, payload)| {
            (append.partition, append.producer.unwrap().sequence, payload.rows)
        });
        sent.collect::<Vec<_>>()
    };
    node.write([numbers(0..3_000)]).await;
    // The first step only claims the rows.
    node.step(task).await;
    let first_attempt = sent().await;
    node.write([numbers(3_000..3_100)]).await;
    assert!(!first_attempt.is_empty() && sent().await == first_attempt);
}

#[tokio::test]
async fn an_edit_to_a_key_neither_loses_nor_doubles_the_rows_of_an_interrupted_step() {
    let keyed_by = |key| {
        format!(
            "t := rows -> (project n, {key} as k) -> (partition by k partitions 3) -> (store stream)"
        )
    };
    let node = Node::start_idle().await;
    node.declare_stream(rows(1)).await;
    node.pipeline(&keyed_by("n")).await.unwrap();
    node.write(tens(3)).await;
    let task = &node.tasks("t")[0];
    node.step(task).await;

    // The leader fails when only one of the exchange's regions has its rows.
    let mut exchanged = node.prepare(task, Env::system()).await.exchanged;
    assert!(exchanged.0.len() > 1);
    let (region, builder) = exchanged.0.pop_first().unwrap();
    let sent = builder.into_proposal(Env::system().unix_nanos());
    let _ = node.cluster.handles.regions.submit(region, sent).unwrap().await.unwrap();

    node.pipeline(&keyed_by("n + 1")).await.unwrap();
    node.write([numbers([30])]).await;
    node.drain(&node.tasks("t")).await;
    let stored = node.column("(scan all from t) -> (sort by n)", "n").await;
    assert_eq!(stored, Vec::from_iter(0..=30));
    assert_eq!(node.column("(scan all from t) -> (filter by k != n)", "n").await, [30]);
}

#[tokio::test]
async fn a_step_that_an_edit_and_a_raise_have_overtaken_sends_rows_where_their_keys_are() {
    let above =
        |floor| format!("t := rows -> (filter by n > {floor}) -> (aggregate count(*) as c by n)");
    let node = Node::start_idle().await;
    node.declare_stream(rows(2)).await;
    node.pipeline(&above(-1)).await.unwrap();
    node.write(tens(3)).await;
    for task in &node.tasks("t")[..2] {
        node.step(task).await;
    }

    node.pipeline(&above(-2)).await.unwrap();
    let before_raise = node.tasks("t");
    node.declare_stream(rows(5)).await;
    node.drain(&before_raise).await;
    assert_eq!(node.column("(scan all from t) -> (sort by n)", "n").await, Vec::from_iter(0..30));
}

#[tokio::test]
async fn a_tables_changes_are_logged_only_while_it_has_a_reader() {
    let node = idle_node("t := rows -> (store table by device)").await;
    let task = &node.tasks("t")[0];
    let logged = async || node.leader_of(task).await.state().log(task.output_partition()).end;
    node.write(tens(1)).await;
    node.step(task).await;
    assert_eq!(logged().await, 0);

    node.sql("changes := t -> (store stream)").await;
    node.write([numbers(0..3)]).await;
    node.step(task).await;
    assert_eq!(logged().await, 3);
}

#[tokio::test]
async fn a_tables_changes_wait_until_its_copy_has_been_read() {
    let node = idle_node("t := rows -> (store table by device)").await;
    node.write(tens(1)).await;
    node.drain(&node.tasks("t")).await;
    node.sql("history := t -> (backfill) -> (store stream)").await;
    node.write([numbers([100])]).await;
    node.drain(&node.tasks("t")).await;

    let (of_copy, of_changes): (Vec<_>, Vec<_>) =
        node.tasks("history").into_iter().partition(|task| task.input.partition.copy_for.is_some());
    assert!(node.due(&of_changes[0]).await.is_none());
    node.drain(&of_copy).await;
    assert!(node.due(&of_changes[0]).await.is_some());
}

#[tokio::test]
async fn a_join_with_a_table_reads_only_the_rows_that_have_been_released() {
    let node = idle_node(
        "latest := rows -> (store table by device)
        t := (join rows with table latest by device = device) -> (store stream)",
    )
    .await;
    node.write(tens(2)).await;
    let tasks = node.tasks("t");
    node.drain(&tasks).await;
    let join = tasks.iter().find(|task| task.joined.is_some()).unwrap();
    assert_eq!(node.position(join).await, 0);

    node.set_clock(join, Clock { released: 10, ..Clock::default() }).await;
    node.drain(&tasks).await;
    assert_eq!(node.position(join).await, 10);
}

#[tokio::test]
async fn a_new_horizon_makes_a_task_due_that_has_no_rows_to_read() {
    let node = idle_node("t := rows -> (aggregate count(*) as rows by device size = 10s)").await;
    node.write([numbers([0, 7])]).await;
    let tasks = node.tasks("t");
    node.drain(&tasks).await;
    assert!(node.sql("(scan all from t)").await.is_empty());

    let windows = tasks.last().unwrap();
    node.set_clock(windows, Clock { horizon: 10 * SECOND_NANOS, ..Clock::default() }).await;
    node.step(windows).await;
    assert_eq!(node.column("(scan all from t)", "rows").await, [2]);
    assert!(node.due(windows).await.is_none());
}

#[tokio::test]
async fn the_watermark_waits_for_the_rows_that_are_still_between_two_stages() {
    let node = Node::start_idle().await;
    node.declare_stream(source("src", 1)).await;
    node.sql(
        "t := src -> (partition by site partitions 2) -> (aggregate count(*) by site size = 10s)",
    )
    .await;
    node.write_source("src", "5000,a,north,1 31000,a,south,1").await;
    let tasks = node.tasks("t");
    let catalog = node.cluster.handles.catalog.local();
    let upstream = Upstream::of(&catalog, tasks.last().unwrap().output.id);
    let now_nanos = node.cluster.handles.env.unix_nanos();
    let watermark =
        |freshness| upstream.watermark(&node.pipelines.progress, freshness, now_nanos, now_nanos);
    assert_eq!(watermark(Freshness::Leader).await.unwrap(), i64::MIN);

    node.drain(&tasks[..1]).await;
    assert_eq!(watermark(Freshness::Local).await.unwrap(), 30 * SECOND_NANOS);
    let confirm = async {
        let watermark = watermark(Freshness::Leader).await.unwrap();
        (watermark, node.shown("t", "LagRows").await)
    };
    let ((confirmed, lag_rows), ()) = tokio::join!(confirm, node.drain(&tasks));
    assert_eq!(confirmed, 30 * SECOND_NANOS);
    assert_eq!(lag_rows, 0);
}

#[tokio::test]
async fn a_task_in_backoff_is_left_out_of_rounds_until_it_is_released() {
    let node = idle_node(
        "failing := rows -> (partition by n partitions 2) -> (store stream)
        healthy := rows -> (store stream)",
    )
    .await;
    node.write(tens(1)).await;
    let handles = &node.cluster.handles;
    let failing = &node.tasks("failing")[0];
    let healthy = &node.tasks("healthy")[0];
    let leader = node.leader_of(failing).await;
    let mut runner = Runner::new(&node.pipelines, &leader);
    assert_eq!(runner.backoff.release_one().await, None);

    runner.backoff.add(&handles.catalog.local(), failing);
    run_round(&mut runner).await;
    assert_eq!([node.position(failing).await, node.position(healthy).await], [0, 10]);

    assert_eq!(timeout(TIMEOUT, runner.backoff.release_one()).await.unwrap(), Some(()));
    // One step claims the rows, and the next sends them.
    for _ in 0..2 {
        run_round(&mut runner).await;
    }
    assert_eq!(node.position(failing).await, 10);
}

#[tokio::test]
async fn a_step_that_does_not_end_holds_up_no_other_task() {
    let node = idle_node("slow := rows -> (store stream) quick := rows -> (store stream)").await;
    let slow = &node.tasks("slow")[0];
    let quick = &node.tasks("quick")[0];
    let acquire = || node.pipelines.step_permits.acquire(slow.output.id).now_or_never();
    let permits_of_slow: Vec<_> = iter::from_fn(acquire).collect();
    let leader = node.leader_of(slow).await;
    let mut runner = Runner::new(&node.pipelines, &leader);
    for written in [10, 20] {
        node.write(tens(1)).await;
        runner.start_round().await.unwrap();
        timeout(TIMEOUT, runner.wait_for_fewer_steps_than(2)).await.unwrap();
        assert_eq!([node.position(slow).await, node.position(quick).await], [0, written]);
    }

    drop(permits_of_slow);
    runner.wait_for_fewer_steps_than(1).await;
    assert_eq!(node.position(slow).await, 10);
}

async fn run_round(runner: &mut Runner<'_>) {
    runner.start_round().await.unwrap();
    runner.wait_for_fewer_steps_than(1).await;
}
