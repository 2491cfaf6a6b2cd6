//! One seed's run: found a cluster, load it, strike it, let it heal, and check everything.

use std::{collections::BTreeSet, io::Cursor, path::PathBuf, time::Duration};

use futures::future::join_all;
use rand::Rng;
use runnel_error::error;
use runnel_forwarder::Acknowledge;
use runnel_maintenance::BackupReader;
use runnel_node::Node;
use tokio::{task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    checks::{Verdict, groups::GroupLedger, replicas, rows::RowLedger, space, tables},
    clock,
    faults::{Faults, SPACE_LIMIT},
    network::{FORWARDER, NODES, RESTORED},
    workload::{
        administration::{self, EditedPipeline},
        client::Client,
        consumers::{self, Consumer},
        schema,
        writers::{self, Pace, Route},
    },
    world::World,
};

const STRIKES: usize = 12;
const LONGEST_CALM: Duration = Duration::from_secs(5);
/// How long anything may take once the cluster is whole. It allows for rows that were delivered to
/// no one, and whose lease must run out.
const SERVICE_LIMIT: Duration = Duration::from_secs(100);

/// Returns a summary. A broken promise is a panic.
pub(crate) fn run(seed: u64, folder: PathBuf) -> String {
    let mut world = World::new(seed, &folder);
    let client = Client::new(world.network.clone(), 0..NODES, world.random.random());
    let mut faults = Faults::new(&mut world.random, client.clone());
    found(&mut world, &client, 0, None);
    let defined = client.clone();
    let (tables, groups) = finish(&mut world, "define everything", async move {
        let tables = schema::define(&defined).await;
        let join = |topic| Consumer::join(defined.clone(), topic, topic);
        (tables, join_all(["live", "live", "sampled", "hasty", "replayed"].map(join)).await)
    });
    world.wanted.insert(FORWARDER);
    let applications = Applications::start(&world, &client, groups);
    let size = if world.random.random_ratio(3, 4) { 3 } else { 5 };
    faults.scale(&mut world, size, 3);
    faults.heal(&mut world);
    faults.copy_volumes(&world);

    for _ in 0..STRIKES {
        faults.strike(&mut world);
        let calm = LONGEST_CALM.mul_f64(world.random.random());
        world.run_for(calm);
    }
    faults.heal(&mut world);
    let results = applications.finish(&mut world, &client);
    let nodes = faults.heal(&mut world).nodes_needed as usize;
    check_everything(&mut world, &client, &results, &tables, nodes);
    expect_space_back(&mut world, &client, nodes);

    // All that was acknowledged must be on the disks, and not only in memory.
    (0..=FORWARDER).for_each(|host| world.kill(host));
    faults.heal(&mut world);
    check_everything(&mut world, &client, &results, &tables, nodes);

    let Results { rows, backup, before_backup, .. } = results;
    restore(&mut world, backup, &before_backup, &rows, tables);
    format!("{} rows on {nodes} nodes", rows.acknowledged().len())
}

fn check_everything(
    world: &mut World,
    client: &Client,
    results: &Results,
    tables: &[&'static str],
    nodes: usize,
) {
    let all = results.rows.acknowledged();
    let scanned = client.clone();
    let scan = finish(world, "scan the stream", async move { writers::scan(&scanned).await });
    results.rows.check_scan(&scan, &all);
    expect_groups_done(world, client, &results.groups, &results.rows);
    let modulus = results.modulus;
    expect(world, client, |client| {
        let rows = all.clone();
        let tables = tables.to_vec();
        async move {
            tables::match_the_model(&client, &tables, &rows).await?;
            tables::edited_matches_the_model(&client, &rows, modulus).await?;
            replicas::agree(&client, nodes).await
        }
    });
}

fn expect_groups_done(
    world: &mut World,
    client: &Client,
    groups: &[(&'static str, GroupLedger)],
    rows: &RowLedger,
) {
    for (topic, ledger) in groups {
        let check = |client| {
            let topic = *topic;
            let ledger = ledger.clone();
            let rows = rows.acknowledged();
            async move { ledger.has_everything(&client, topic, &rows).await }
        };
        // A group that has just gone back to the start may have minutes of small polls before it.
        expect_with_progress(world, client, check, || ledger.committed().len());
    }
}

/// The tasks that use the cluster during the faults.
struct Applications {
    rows: RowLedger,
    groups: Vec<(&'static str, GroupLedger)>,
    writers: Vec<JoinHandle<()>>,
    consumers: Vec<JoinHandle<()>>,
    editor: JoinHandle<EditedPipeline>,
    backup: JoinHandle<(Vec<u8>, BTreeSet<i64>)>,
    stop_writing: CancellationToken,
    stop_consuming: CancellationToken,
}

/// What the applications leave to be checked.
struct Results {
    rows: RowLedger,
    groups: Vec<(&'static str, GroupLedger)>,
    /// That of the last version of the Pipeline that is edited.
    modulus: i64,
    backup: Vec<u8>,
    before_backup: BTreeSet<i64>,
}

impl Applications {
    fn start(world: &World, client: &Client, members: Vec<Consumer>) -> Self {
        let rows = RowLedger::default();
        let stop_writing = CancellationToken::new();
        let stop_consuming = CancellationToken::new();
        let forwarded =
            if world.acknowledge == Acknowledge::Local { Route::Buffer } else { Route::Forwarder };
        let write = |(number, route)| {
            world.spawn(writers::write(
                client.clone(),
                number,
                route,
                Pace::draw(client),
                rows.clone(),
                stop_writing.clone(),
            ))
        };
        let mut writers: Vec<_> =
            (0..).zip([Route::Cluster, Route::Cluster, forwarded]).map(write).collect();
        writers.extend([
            world.spawn(administration::raise_partitions(client.clone(), rows.clone())),
            world.spawn(writers::read(client.clone(), rows.clone(), stop_writing.clone())),
            world.spawn(writers::write_and_delete(client.clone(), stop_writing.clone())),
            world.spawn(administration::create_and_drop_topics(
                client.clone(),
                stop_writing.clone(),
            )),
            world.spawn(consumers::read_snapshots(
                client.clone(),
                rows.clone(),
                stop_writing.clone(),
            )),
        ]);

        let groups =
            ["live", "sampled", "hasty", "replayed"].map(|topic| (topic, GroupLedger::default()));
        let consume = |member: Consumer| {
            let (topic, ledger) =
                groups.iter().find(|(topic, _)| *topic == &*member.topic).unwrap().clone();
            match topic {
                "replayed" => {
                    world.spawn(member.replay(ledger, stop_writing.clone(), stop_consuming.clone()))
                }
                _ => world.spawn(member.consume(ledger, stop_consuming.clone())),
            }
        };
        Self {
            consumers: members.into_iter().map(consume).collect(),
            editor: world.spawn(EditedPipeline::keep_editing(client.clone(), stop_writing.clone())),
            backup: world.spawn(administration::back_up(client.clone(), rows.clone())),
            groups: groups.into(),
            rows,
            writers,
            stop_writing,
            stop_consuming,
        }
    }

    /// Stops the writers, and waits until every row has reached every group.
    fn finish(self, world: &mut World, client: &Client) -> Results {
        self.stop_writing.cancel();
        self.writers
            .into_iter()
            .for_each(|task| world.finish("finish a write or a read", SERVICE_LIMIT, task));
        let pipeline = world.finish("edit a pipeline", SERVICE_LIMIT, self.editor);
        let (backup, before_backup) = world.finish("take a backup", SERVICE_LIMIT, self.backup);
        expect_groups_done(world, client, &self.groups, &self.rows);
        self.stop_consuming.cancel();
        self.consumers
            .into_iter()
            .for_each(|task| world.finish("finish a poll", SERVICE_LIMIT, task));
        finish(world, "resume a pipeline", pipeline.resume(client.clone()));
        Results {
            rows: self.rows,
            groups: self.groups,
            modulus: pipeline.modulus,
            backup,
            before_backup,
        }
    }
}

fn found(world: &mut World, client: &Client, host: usize, backup: Option<Vec<u8>>) {
    world.wanted.insert(host);
    let client = client.clone();
    finish(world, "found a cluster", async move {
        let found = |backup: Option<Vec<u8>>| {
            async move |node: Node| {
                node.api()
                    .founder
                    .found(backup.map(|bytes| BackupReader::new(Cursor::new(bytes))))
                    .await
            }
        };
        while let Err(error) = client.call_node(host, found(backup.clone())).await {
            tracing::debug!(%error, "cannot found a cluster yet");
            sleep(Duration::from_millis(100)).await;
        }
    });
}

/// A backup has all that was acknowledged before it, and its tables agree with its rows.
fn restore(
    world: &mut World,
    backup: Vec<u8>,
    promised: &BTreeSet<i64>,
    ledger: &RowLedger,
    tables: Vec<&'static str>,
) {
    world.wanted.clear();
    (0..=FORWARDER).for_each(|host| world.kill(host));
    let client = Client::new(world.network.clone(), RESTORED..RESTORED + 1, world.random.random());
    found(world, &client, RESTORED, Some(backup));
    let scanned = client.clone();
    let rows =
        finish(world, "scan a restored stream", async move { writers::scan(&scanned).await });
    ledger.check_scan(&rows, promised);
    expect(world, &client, move |client| {
        let rows = rows.iter().copied().collect();
        let tables = tables.clone();
        async move {
            tables::match_the_model(&client, &tables, &rows)
                .await
                .map_err(|fault| format!("in a backup, {fault}"))
        }
    });
}

fn expect_space_back(world: &mut World, client: &Client, nodes: usize) {
    let client = client.clone();
    let read_catalog = async |node: Node| {
        node.cluster()
            .ok_or_else(|| error!(Unavailable, "a node is in no cluster"))?
            .handles
            .catalog
            .current()
            .await
    };
    let catalog = finish(world, "read the catalog", async move {
        client.call_node(0, read_catalog).await.unwrap()
    });
    let deadline = clock::elapsed() + SPACE_LIMIT;
    while let Err(fault) = (0..nodes)
        .try_for_each(|host| space::has_come_back(host, &world.hosts[host].volume, &catalog))
    {
        assert!(clock::elapsed() < deadline, "{fault}");
        world.run_for(Duration::from_secs(1));
    }
}

#[track_caller]
fn finish<T: Send + 'static>(
    world: &mut World,
    what: &str,
    task: impl Future<Output = T> + Send + 'static,
) -> T {
    let task = world.spawn(task);
    world.finish(what, SERVICE_LIMIT, task)
}

/// Asks `check` until it is content, which it must be within the limit.
#[track_caller]
fn expect<F: Future<Output = Verdict> + Send + 'static>(
    world: &mut World,
    client: &Client,
    check: impl Fn(Client) -> F,
) {
    expect_with_progress(world, client, check, || 0);
}

/// Like [`expect`], but the time counts from when `progress` last rose.
fn expect_with_progress<F: Future<Output = Verdict> + Send + 'static>(
    world: &mut World,
    client: &Client,
    check: impl Fn(Client) -> F,
    progress: impl Fn() -> usize,
) {
    let (mut furthest, mut since) = (progress(), clock::elapsed());
    while let Err(fault) = finish(world, "answer a query", check(client.clone())) {
        if progress() > furthest {
            (furthest, since) = (progress(), clock::elapsed());
        }
        assert!(clock::elapsed() < since + SERVICE_LIMIT, "{fault}");
        world.run_for(Duration::from_secs(1));
    }
}
