//! Three consumers take random steps, and a model says what each step may give. `RUNNEL_SEED` picks
//! other steps, and `RUNNEL_STEPS` more of them.

use std::{collections::BTreeSet, env, mem, slice};

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use runnel_client::{Client, Consumer, ConsumerOptions, Message, Position, Reason};
use runnel_model::time;

use crate::{
    cluster::{await_health, three_nodes},
    support::*,
};

#[derive(Debug, Clone, Copy)]
enum Step {
    Write,
    Poll,
    Commit,
    CommitFirstRows,
    CommitStale,
    Nack,
    Close,
    Seek,
    Restart,
}

const WEIGHTS: [(Step, u32); 9] = [
    (Step::Write, 10),
    (Step::Poll, 36),
    (Step::Commit, 16),
    (Step::CommitFirstRows, 6),
    (Step::CommitStale, 5),
    (Step::Nack, 10),
    (Step::Close, 5),
    (Step::Seek, 3),
    (Step::Restart, 2),
];

struct Member {
    consumer: Consumer,
    held: Vec<Message>,
    stale: Vec<Message>,
}

struct World {
    nodes: Vec<TestNode>,
    client: Client,
    members: Vec<Member>,
    is_ordered: bool,
    random: SmallRng,
    /// The time just before each write. The write at index `i` has the ten numbers from `10 * i`.
    writes: Vec<i64>,
    uncommitted: BTreeSet<i64>,
    committed_rows: usize,
}

impl World {
    async fn new(nodes: Vec<TestNode>, is_ordered: bool, seed: u64) -> Self {
        nodes[0].declare_rows("partitions: 3");
        nodes[0].sql("CREATE TOPIC t WITH ('mode' = 'live')");
        nodes[0]
            .apply(
                "ConsumerGroup",
                "g",
                &format!("topics: [t], redeliverAfter: 1h, ordered: {is_ordered}"),
            )
            .rows();
        let client = Client::connect(&itertools::join(nodes.iter().map(|node| &node.address), ","))
            .await
            .unwrap();
        let mut world = Self {
            nodes,
            client,
            members: Vec::new(),
            is_ordered,
            random: SmallRng::seed_from_u64(seed),
            writes: Vec::new(),
            uncommitted: BTreeSet::new(),
            committed_rows: 0,
        };
        for _ in 0..3 {
            world.add_member().await;
        }
        world
    }

    async fn add_member(&mut self) {
        let mut options = ConsumerOptions::new("g", ["t"]);
        options.session_timeout = WAIT_LIMIT;
        options.max_poll_bytes = self.random.random_range(1..3_000);
        let consumer = self.client.consumer(options).await.unwrap();
        self.members.push(Member { consumer, held: Vec::new(), stale: Vec::new() });
    }

    async fn take(&mut self, step: Step) {
        let who = self.random.random_range(0..self.members.len());
        let Member { consumer, held, stale } = &mut self.members[who];
        let mut any_of = |messages: &mut Vec<Message>| {
            (!messages.is_empty())
                .then(|| [messages.swap_remove(self.random.random_range(0..messages.len()))])
        };
        match step {
            Step::Write => self.write().await,
            Step::Poll => self.poll(who).await,
            Step::Commit => {
                let Some(message) = any_of(held) else { return };
                consumer.commit(&message).await.unwrap();
                self.record_committed(&numbers_in(&message));
            }
            Step::CommitFirstRows => {
                let Some(message) = any_of(held) else { return };
                let rows = self.random.random_range(0..=message[0].row_count());
                consumer.commit_first(&message[0], rows as u32).await.unwrap();
                self.record_committed(&numbers_in(&message)[..rows]);
            }
            Step::CommitStale => {
                let Some(message) = any_of(stale) else { return };
                assert_eq!(consumer.commit(&message).await.unwrap_err().reason(), Reason::Stale);
            }
            Step::Nack => {
                let Some(message) = any_of(held) else { return };
                consumer.nack(&message).await.unwrap();
            }
            Step::Close => {
                self.members.swap_remove(who).consumer.close().await.unwrap();
                self.add_member().await;
            }
            Step::Seek => self.seek(who).await,
            Step::Restart => self.restart(),
        }
    }

    async fn write(&mut self) {
        let first = self.writes.len() as i64 * 10;
        let mut writer = self.client.writer();
        self.writes.push(time::now());
        writer.send("db.rows", &numbers(first..first + 10)).await.unwrap();
        writer.flush().await.unwrap();
        self.uncommitted.extend(first..first + 10);
    }

    async fn poll(&mut self, who: usize) {
        let polled = poll_now(&mut self.members[who].consumer).await.unwrap();
        assert_eq!(polled.gaps, []);
        for message in polled.messages {
            let rows = numbers_in(slice::from_ref(&message));
            assert!(
                rows.iter().all(|n| self.uncommitted.contains(n)),
                "some of {rows:?} are committed"
            );
            for (other, Member { held, .. }) in self.members.iter().enumerate() {
                assert!(
                    numbers_in(held).iter().all(|n| !rows.contains(n)),
                    "{other} holds some of {rows:?}"
                );
                let shares_partition =
                    other != who && held.iter().any(|held| held.partition == message.partition);
                assert!(
                    !(self.is_ordered && shares_partition),
                    "{other} holds the partition of {rows:?}"
                );
            }
            self.members[who].held.push(message);
        }
    }

    async fn seek(&mut self, who: usize) {
        let first = self.random.random_range(0..=self.writes.len());
        let to = match self.writes.get(first) {
            Some(_) if first == 0 => Position::Earliest,
            Some(nanos) => Position::Arrival(*nanos),
            None => Position::Latest,
        };
        self.members[who].consumer.seek(to).await.unwrap();
        self.uncommitted = (first as i64 * 10..self.writes.len() as i64 * 10).collect();
        self.members.iter_mut().for_each(|member| member.stale.append(&mut member.held));
    }

    fn restart(&mut self) {
        let which = self.random.random_range(0..self.nodes.len());
        self.nodes[which].restart();
        await_health(&self.nodes[which]);
    }

    fn record_committed(&mut self, rows: &[i64]) {
        self.uncommitted.retain(|n| !rows.contains(n));
        self.committed_rows += rows.len();
    }

    /// Checks that once every member has left, a new one gets each uncommitted row exactly once.
    async fn finish(mut self) {
        let figures = self.nodes[0].subscription("g");
        assert_eq!(
            [&figures["LagRows"], &figures["CommittedRows"]],
            [self.uncommitted.len(), self.committed_rows]
        );
        for member in mem::take(&mut self.members) {
            member.consumer.close().await.unwrap();
        }
        let mut last = self.nodes[0].consumer("g", "t").await;
        let mut received = Vec::new();
        while received.len() < self.uncommitted.len() {
            received.extend(numbers_in(&poll(&mut last).await));
        }
        received.extend(numbers_in(&drain(&mut last).await));
        assert_eq!(sorted(received), sorted(self.uncommitted));
    }
}

async fn run(nodes: Vec<TestNode>, is_ordered: bool, seed: u64) {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let mut world = World::new(nodes, is_ordered, setting("RUNNEL_SEED", 0) + seed).await;
    for _ in 0..setting("RUNNEL_STEPS", 250) {
        let (step, _) = *WEIGHTS.choose_weighted(&mut world.random, |(_, weight)| *weight).unwrap();
        println!("{step:?}");
        world.take(step).await;
    }
    world.finish().await;
}

// These use several threads, so that heartbeats go on while the test blocks on a restart.
#[tokio::test(flavor = "multi_thread")]
async fn on_one_node_no_row_is_lost_or_held_twice() {
    run(vec![TestNode::start()], false, 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_three_nodes_no_row_is_lost_and_no_partition_of_an_ordered_group_is_held_twice() {
    run(three_nodes().into(), true, 2).await;
}
