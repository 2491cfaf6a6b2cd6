//! Damaged folders: what is mended in place, what is rebuilt, and what is kept.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use itertools::Itertools;

use crate::{cluster::*, support::*};

/// Nodes 1 and 2 get the rows in a snapshot. If the rows were in their Raft logs, damage to them
/// could stop those nodes at any moment.
async fn three_nodes_with_old_rows(partitions: u16, rows: i64) -> [TestNode; 3] {
    let nodes = unjoined_nodes();
    nodes[0].run(&["cluster", "found"], "").rows();
    nodes[0]
        .apply("Stream", "rows", &format!("database: db, table: rows, partitions: {partitions}"))
        .rows();
    nodes[0].write([numbers(0..rows)]).await;
    nodes[0].run(&["cluster", "scale", "3"], "").rows();
    await_health(&nodes[0]);
    nodes
}

fn blob_files(folder: &Path) -> Vec<PathBuf> {
    let list = |folder: &Path| {
        fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect_vec()
    };
    list(&folder.join("fjall/keyspaces"))
        .iter()
        .flat_map(|keyspace| list(&keyspace.join("blobs")))
        .collect()
}

/// Leaves the node stopped, with damage in each batch that it stored.
fn damage_rows(node: &mut TestNode) {
    // Opening flushes what the journal holds.
    node.restart();
    eventually(|| !blob_files(node.folder()).is_empty());
    node.terminate();
    for file in blob_files(node.folder()) {
        let file = File::options().write(true).open(file).unwrap();
        // The end of the file is its index.
        for place in (1_000..file.metadata().unwrap().len() - 2_000).step_by(30_000) {
            file.write_all_at(b"damage", place).unwrap();
        }
    }
}

#[tokio::test]
async fn a_truncated_journal_is_rebuilt_from_peers_but_kept_if_they_cannot_do_without_it() {
    let mut nodes = three_nodes();
    nodes[0].write(tens(10)).await;
    await_health(&nodes[0]);
    nodes[1].stop();
    nodes[2].stop();
    let journal = nodes[2].folder().join("fjall/0.jnl");
    File::options().write(true).open(&journal).unwrap().set_len(100).unwrap();
    let identity = fs::read(nodes[2].folder().join("identity")).unwrap();
    nodes[2].crash();
    assert!(!nodes[2].exits_well());
    assert_eq!(fs::read(nodes[2].folder().join("identity")).unwrap(), identity);

    nodes[1].restart();
    assert_eq!(nodes[0].stored(), (0..100).collect_vec());
    nodes[2].crash();
    assert!(!nodes[2].exits_well());
    nodes[2].restart();
    await_health(&nodes[0]);
    assert_eq!(nodes[2].stored(), (0..100).collect_vec());
}

#[tokio::test]
async fn a_lone_node_refuses_a_damaged_batch_and_serves_the_rest() {
    let mut node = TestNode::start();
    node.write([numbers(0..5_000)]).await;
    damage_rows(&mut node);
    node.restart();
    node.try_sql("(scan all from rows)").fails_with("damaged");
    node.run(&["cluster", "status"], "").fails_with("node 0: the stored data is damaged");
    node.run(&["write", "db.other"], "n\n1\n").rows();
}

fn identity(node: &TestNode) -> Vec<u8> {
    fs::read(node.folder().join("identity")).unwrap()
}

#[tokio::test]
async fn the_scrub_finds_bad_batches_on_two_replicas_and_the_third_mends_both_in_place() {
    let mut nodes = three_nodes_with_old_rows(8, 50_000).await;
    let identities = nodes.each_ref().map(identity);
    for node in &mut nodes[1..] {
        damage_rows(node);
        node.restart();
    }
    for node in &mut nodes[1..] {
        node.flags.push("--scrub-interval=200ms".into());
        node.restart();
    }
    // The first pass to end may have begun before the damage was done, and the second cannot have.
    for _ in 0..3 {
        await_health(&nodes[0]);
        let passes = || {
            nodes[0]
                .run(&["cluster", "status"], "")
                .stdout
                .lines()
                .skip(1)
                .map(|line| line.split_once("LastScrub").unwrap().1.to_owned())
                .collect_vec()
        };
        let before = passes();
        eventually(|| passes().iter().zip(&before).all(|(now, before)| now != before));
    }
    await_health(&nodes[0]);

    nodes[0].stop();
    assert_eq!(sorted(nodes[1].stored()), (0..50_000).collect_vec());
    assert_eq!(nodes.each_ref().map(identity), identities, "no node was emptied");
}

#[tokio::test]
async fn a_leader_with_damaged_batches_still_fills_a_new_node() {
    let mut nodes = three_nodes_with_old_rows(8, 50_000).await;
    damage_rows(&mut nodes[1]);
    nodes[1].restart();
    eventually(|| !nodes[0].run(&["cluster", "status"], "").stdout.contains(r#""Leaders":0"#));
    nodes[2].stop();
    fs::remove_dir_all(nodes[2].folder()).unwrap();
    nodes[2].restart();
    await_health(&nodes[0]);
    assert_eq!(sorted(nodes[2].stored()), (0..50_000).collect_vec());
}

#[tokio::test]
async fn a_flipped_bit_in_the_state_or_a_missing_manifest_has_the_node_rebuilt() {
    let flip_bits = |folder: &Path| {
        let tables = fs::read_dir(folder.join("fjall/keyspaces/2/tables")).unwrap();
        for table in tables.map(|entry| entry.unwrap().path()) {
            let mut bytes = fs::read(&table).unwrap();
            bytes[60] ^= 1;
            fs::write(table, bytes).unwrap();
        }
    };
    let remove_manifest =
        |folder: &Path| fs::remove_file(folder.join("fjall/keyspaces/2/current")).unwrap();
    let mut nodes = three_nodes();
    nodes[0].write(tens(10)).await;
    for damage in [flip_bits, remove_manifest] {
        nodes[2].restart();
        await_health(&nodes[0]);
        nodes[2].terminate();
        let before = identity(&nodes[2]);
        damage(nodes[2].folder());
        nodes[2].flags.retain(|flag| !flag.contains("scrub"));
        nodes[2].flags.push("--scrub-interval=200ms".into());
        eventually(|| {
            nodes[2].restart_if_exited();
            identity(&nodes[2]) != before && nodes[0].run(&["cluster", "status"], "").succeeded
        });
        assert_eq!(nodes[2].stored(), (0..100).collect_vec());
    }
}
