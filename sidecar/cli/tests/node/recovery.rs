//! Clusters that lose nodes for good, get older copies of their folders back, or mix up addresses.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use itertools::Itertools;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};

use crate::{cluster::*, support::*};

fn status(node: &TestNode) -> Ran {
    node.run(&["cluster", "status"], "")
}

/// Returns what the command said would be lost.
fn recover(node: &TestNode, flags: &[&str]) -> String {
    let arguments = [&["cluster", "recover"], flags].concat();
    let plan = node.run(&arguments, "");
    assert!(!plan.succeeded && plan.stderr.contains("nothing has changed"), "{plan:?}");
    let code = plan.stderr.split_whitespace().last().unwrap();
    let done = node.run(&[&arguments[..], &["--confirm", code]].concat(), "");
    assert!(done.succeeded, "{done:?}");
    plan.stdout
}

fn start_empty(node: &mut TestNode) {
    node.stop();
    node.replace_folder(tempfile::tempdir().unwrap());
    node.restart();
}

#[tokio::test]
async fn a_node_that_a_peer_knows_to_have_gone_back_does_not_vote_and_is_rebuilt() {
    let [mut a, mut b, mut c] = three_nodes();
    c.terminate();
    let older = c.copy_folder();
    c.restart();
    a.write([numbers(0..10)]).await;
    await_health(&a);
    b.terminate();
    a.write([numbers(10..20)]).await;
    a.stop();
    c.stop();

    c.replace_folder(older);
    b.restart();
    c.restart();
    eventually(|| status(&b).stderr.contains("older copy"));
    status(&b).fails_with("no majority");
    a.restart();
    eventually(|| {
        c.restart_if_exited();
        status(&b).succeeded
    });
    assert_eq!(sorted(c.stored()), (0..20).collect_vec());
}

#[tokio::test]
async fn a_node_keeps_the_committed_rows_that_the_others_have_lost_and_the_cluster_can_go_on_from_it()
 {
    let [mut a, mut b, mut c] = three_nodes();
    a.write([numbers(0..10)]).await;
    b.terminate();
    c.stop();
    let older = c.copy_folder();
    c.restart();
    a.write([numbers(10..20)]).await;
    a.terminate();
    c.stop();

    c.replace_folder(older);
    b.restart();
    c.restart();
    eventually(|| b.try_sql("SHOW STREAMS").succeeded);
    assert_eq!(sorted(b.stored()), (0..10).collect_vec(), "neither can know of the later rows");
    b.write([numbers(30..40)]).await;
    a.restart();
    eventually(|| status(&b).stderr.contains("it keeps acknowledged changes"));

    a.run(&["cluster", "recover"], "").fails_with("to keep them");
    recover(&a, &["--without", "1,2"]);
    assert_eq!(sorted(a.stored()), (0..20).collect_vec());
    assert!(!b.exits_well() && !c.exits_well());
}

#[tokio::test]
async fn volumes_that_were_copied_at_different_times_can_all_be_used() {
    let mut nodes = unjoined_nodes::<3>();
    nodes[0].run(&["cluster", "found"], "").rows();
    nodes[0].run(&["cluster", "scale", "3", "--replication-factor", "1"], "").rows();
    await_health(&nodes[0]);
    nodes[0].declare_rows("partitions: 8");
    nodes[0].write(tens(10)).await;
    nodes[2].terminate();
    let older = nodes[2].copy_folder();
    nodes[2].restart();
    await_health(&nodes[0]);
    nodes[0].try_sql("sums := db.rows -> (aggregate count(*) as c by n % 3 as k)").rows();
    nodes[2].stop();
    nodes[2].replace_folder(older);
    nodes[2].restart();
    eventually(|| status(&nodes[0]).stderr.contains("older copy"));

    let losses = recover(&nodes[0], &[]);
    assert!(
        !losses.contains("left out") && losses.contains("sums: stops until it is rebuilt"),
        "{losses}"
    );
    await_health(&nodes[0]);
    assert_eq!(sorted(nodes[2].stored()), (0..100).collect_vec());
}

#[tokio::test]
async fn one_survivor_carries_on_and_the_old_majority_stays_out() {
    let [mut a, mut b, mut c] = three_nodes();
    a.write(tens(10)).await;
    await_health(&a);
    a.run(&["cluster", "recover"], "").fails_with("nothing to recover");
    a.stop();
    b.stop();
    c.run(&["cluster", "recover", "--confirm", "wrong"], "").fails_with("nothing has changed");
    let losses = recover(&c, &[]);
    assert!(
        losses.contains("node 0, 1: left out") && losses.contains("may be lost (db.rows)"),
        "{losses}"
    );
    c.write([numbers(100..110)]).await;

    a.crash();
    b.crash();
    assert!(!a.exits_well() && !b.exits_well());
    assert!(a.folder().join("fjall").exists());
    start_empty(&mut a);
    start_empty(&mut b);
    await_health(&c);
    c.stop();
    assert_eq!(sorted(a.stored()), (0..110).collect_vec());
}

#[tokio::test]
async fn a_region_whose_only_copy_is_lost_starts_again_empty() {
    let mut nodes = unjoined_nodes::<3>();
    nodes[0].run(&["cluster", "found"], "").rows();
    nodes[0].run(&["cluster", "scale", "3", "--replication-factor", "1"], "").rows();
    await_health(&nodes[0]);
    nodes[0].declare_rows("partitions: 8");
    nodes[2].stop();
    assert!(recover(&nodes[0], &[]).contains("no copy is left"));
    nodes[0].write(tens(10)).await;
    assert_eq!(sorted(nodes[1].stored()), (0..100).collect_vec());
}

#[tokio::test]
async fn the_copies_of_a_node_that_stays_away_are_made_again_and_it_can_come_back() {
    let mut nodes = unjoined_nodes::<4>();
    nodes[0].run(&["cluster", "found"], "").rows();
    nodes[0].run(&["cluster", "scale", "4", "--replace-after", "1s"], "").rows();
    await_health(&nodes[0]);
    nodes[0].declare_rows("partitions: 8");
    nodes[0].write(tens(10)).await;
    nodes[1].stop();
    eventually(|| status(&nodes[0]).stdout.contains(r#""State":"Unreachable","Regions":0"#));
    eventually(|| {
        status(&nodes[0]).stderr.contains("0 regions are moving, and 0 are under-replicated")
    });

    nodes[2].stop();
    assert_eq!(sorted(nodes[0].stored()), (0..100).collect_vec());
    nodes[1].restart();
    nodes[2].restart();
    eventually(|| {
        let status = status(&nodes[0]);
        status.succeeded && !status.stdout.contains(r#""Regions":0"#)
    });
}

/// Stands in for DNS: a new connection to name `i` reaches node `i + shift`, and stays with it.
async fn names_for(peers: &[String; 3], shift: &Arc<AtomicUsize>) -> Vec<String> {
    let mut names = Vec::new();
    for ordinal in 0..peers.len() {
        let name = TcpListener::bind("127.0.0.1:0").await.unwrap();
        names.push(name.local_addr().unwrap().to_string());
        let peers = peers.clone();
        let shift = shift.clone();
        tokio::spawn(async move {
            while let Ok((mut caller, _)) = name.accept().await {
                let peer = peers[(ordinal + shift.load(Ordering::Relaxed)) % peers.len()].clone();
                tokio::spawn(async move {
                    copy_bidirectional(&mut caller, &mut TcpStream::connect(peer).await?).await
                });
            }
        });
    }
    names
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_have_reached_each_others_addresses_find_the_right_ones_again() {
    let peers = [(); 3].map(|()| peer_address());
    let shift = Arc::default();
    let names = names_for(&peers, &shift).await;
    let mut nodes = [0, 1, 2].map(|ordinal| {
        TestNode::start_with(vec![
            format!("--join={}", names.join(",")),
            format!("--peer-listen={}", peers[ordinal]),
            format!("--peer-advertise={}", names[ordinal]),
            format!("--ordinal={ordinal}"),
        ])
    });
    nodes[0].run(&["cluster", "found"], "").rows();
    nodes[0].run(&["cluster", "scale", "3"], "").rows();
    await_health(&nodes[0]);

    nodes.iter_mut().for_each(TestNode::stop);
    shift.store(1, Ordering::Relaxed);
    nodes.iter_mut().for_each(TestNode::restart);
    nodes.iter().for_each(|node| status(node).fails_with("no majority"));
    shift.store(0, Ordering::Relaxed);
    await_health(&nodes[0]);
}
