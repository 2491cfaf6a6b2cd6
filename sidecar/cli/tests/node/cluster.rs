//! Clusters without Kubernetes: founding, scaling and backups.

use std::{
    fs::{self},
    io::{BufRead, BufReader},
    process::Stdio,
};

use itertools::Itertools;

use crate::support::*;

/// Starts empty nodes that know each other's addresses, but are in no cluster yet.
pub(crate) fn unjoined_nodes<const N: usize>() -> [TestNode; N] {
    let peers = [(); N].map(|()| peer_address());
    std::array::from_fn(|ordinal| TestNode::start_with(flags(&peers, ordinal)))
}

pub(crate) fn peer_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

fn flags(peers: &[String], ordinal: usize) -> Vec<String> {
    vec![
        format!("--join={}", peers.join(",")),
        format!("--peer-listen={}", peers[ordinal]),
        format!("--ordinal={ordinal}"),
    ]
}

pub(crate) fn three_nodes() -> [TestNode; 3] {
    let nodes = unjoined_nodes();
    nodes[0].run(&["cluster", "found"], "").rows();
    nodes[0].run(&["cluster", "scale", "3"], "").rows();
    await_health(&nodes[0]);
    nodes
}

pub(crate) fn await_health(node: &TestNode) {
    eventually(|| node.run(&["cluster", "status"], "").succeeded);
}

#[test]
fn a_cluster_is_founded_once_and_only_by_node_0_with_all_its_peers_empty() {
    let [mut first, mut second] = unjoined_nodes();
    first.run(&["cluster", "status"], "").fails_with("in no cluster yet");
    second.run(&["cluster", "found"], "").fails_with("only node 0");
    second.stop();
    first.run(&["cluster", "found"], "").fails_with("cannot reach");
    second.restart();
    first.run(&["cluster", "found"], "").rows();
    first.run(&["cluster", "found"], "").fails_with("in a cluster already");
    first.run(&["cluster", "scale", "2"], "").rows();
    await_health(&first);

    first.stop();
    fs::remove_dir_all(first.folder()).unwrap();
    first.restart();
    first.run(&["cluster", "found"], "").fails_with("in a cluster already");
    eventually(|| second.run(&["cluster", "status"], "").stderr.contains("no majority"));
}

#[tokio::test]
async fn a_lone_node_grows_into_a_cluster_whose_nodes_can_change_address() {
    let mut first = TestNode::start();
    let mut peers = [(); 3].map(|()| peer_address());
    first.write(tens(10)).await;
    first.flags = flags(&peers, 0);
    first.restart();
    let [mut second, _third] = [1, 2].map(|ordinal| TestNode::start_with(flags(&peers, ordinal)));
    first.run(&["cluster", "scale", "3"], "").rows();
    await_health(&first);

    peers[1] = peer_address();
    second.flags = flags(&peers, 1);
    second.restart();
    await_health(&first);
    first.stop();
    assert_eq!(second.stored(), (0..100).collect_vec());
}

#[test]
fn scaling_down_is_refused_while_it_would_lose_copies_or_needs_a_node_that_is_down() {
    let mut nodes = three_nodes();
    nodes[0].run(&["cluster", "scale", "2"], "").fails_with("set replicationFactor to 2");
    nodes[0]
        .run(&["cluster", "scale", "2", "--replication-factor", "3"], "")
        .fails_with("goes from 1 to replicas");
    nodes[1].stop();
    nodes[0]
        .run(&["cluster", "scale", "2", "--replication-factor", "2"], "")
        .fails_with("node 1 would have to take over");

    // The node that is down may be one that goes.
    eventually(|| {
        nodes[0].run(&["cluster", "scale", "1", "--replication-factor", "1"], "").succeeded
    });
    await_health(&nodes[0]);
    let status = nodes[2].run(&["cluster", "status"], "").stdout;
    assert!(status.contains(r#""Node":2,"State":"Spare","Regions":0"#), "{status}");
}

#[tokio::test]
async fn an_empty_folder_does_not_replace_one_that_holds_an_only_copy() {
    let mut nodes = unjoined_nodes::<3>();
    let aside = tempfile::tempdir().unwrap();
    nodes[0].run(&["cluster", "found"], "").rows();
    nodes[0].run(&["cluster", "scale", "3", "--replication-factor", "1"], "").rows();
    await_health(&nodes[0]);
    nodes[0].apply("Stream", "rows", "database: db, table: rows, partitions: 8").rows();
    nodes[0].write(tens(10)).await;

    nodes[2].stop();
    fs::rename(nodes[2].folder(), aside.path()).unwrap();
    let mut on_empty_folder = nodes[2]
        .serve_command()
        .env("RUST_LOG", "runnel=info")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log =
        BufReader::new(on_empty_folder.stderr.take().unwrap()).lines().map(Result::unwrap);
    let verdict =
        log.find(|line| line.contains("cannot start afresh") || line.contains("joined a cluster"));
    on_empty_folder.kill().unwrap();
    on_empty_folder.wait().unwrap();
    assert!(verdict.unwrap().contains("bring back its data folder"));

    fs::remove_dir_all(nodes[2].folder()).unwrap();
    fs::rename(aside.path(), nodes[2].folder()).unwrap();
    nodes[2].restart();
    await_health(&nodes[0]);
    assert_eq!(sorted(nodes[0].stored()), (0..100).collect_vec());
}

#[tokio::test]
async fn a_pipeline_that_sends_to_a_lost_region_holds_up_no_other_and_then_goes_on() {
    let mut nodes = unjoined_nodes::<3>();
    nodes[0].run(&["cluster", "found"], "").rows();
    nodes[0].run(&["cluster", "scale", "3", "--replication-factor", "1"], "").rows();
    await_health(&nodes[0]);
    nodes[0].apply("Stream", "rows", "database: db, table: rows, partitions: 1").rows();
    nodes[0].write(tens(1)).await;
    nodes[0].sql(
        "copied := db.rows -> (backfill) -> (store stream)
        spread := db.rows -> (backfill) -> (partition by n partitions = 8) -> (store stream)",
    );
    let count = |node: &TestNode, stream| node.sql(&format!("(scan all from {stream})")).len();
    eventually(|| count(&nodes[0], "spread") == 10);

    // `copied` is in its source's region, so the query fails if the stopped node held that region.
    nodes[2].stop();
    // It can also fail while the catalog elects a leader, which says nothing.
    let mut held_the_source = false;
    eventually(|| {
        let ran = nodes[0].try_sql("(scan all from copied)");
        held_the_source = ran.stderr.contains("region");
        ran.succeeded || held_the_source
    });
    if held_the_source {
        nodes[2].restart();
        await_health(&nodes[0]);
        nodes[1].stop();
    }
    // If each step had to wait for the lost region, these would take minutes.
    for written in 2..=40 {
        nodes[0].write([numbers(written * 10 - 10..written * 10)]).await;
        eventually(|| count(&nodes[0], "copied") == written as usize * 10);
    }
    nodes[1].restart();
    nodes[2].restart();
    await_health(&nodes[0]);
    eventually(|| count(&nodes[0], "spread") == 400);
}

#[tokio::test]
async fn a_bad_backup_leaves_the_node_empty_for_a_good_one() {
    let original = TestNode::start();
    let [copy] = unjoined_nodes();
    let folder = tempfile::tempdir().unwrap();
    original.write(tens(10)).await;
    let path = folder.path().join("backup");
    original.run(&["backup", path.to_str().unwrap()], "").rows();
    let backup = fs::read(&path).unwrap();

    let restore = |node: &TestNode, bytes: &[u8]| node.run(&["restore", "-"], bytes);
    restore(&copy, b"time,n\n1,2\n").fails_with("this is not a backup");
    restore(&copy, &backup[..backup.len() - 1]).fails_with("the backup is cut short");
    restore(&copy, b"runnel backup, format 3\n").fails_with("has format 3");
    restore(&original, &backup).fails_with("in a cluster already");
    restore(&copy, &backup).rows();
    assert_eq!(copy.stored(), (0..100).collect_vec());
}
