//! TLS for clients and between nodes.

use std::process::Command;

use runnel_proto::peers::CERTIFICATE_NAME;

use crate::{cluster::await_health, secured::*, support::*};

const SURVEY: &str = "runnel.v1.Cluster/Survey";

fn serve(flags: &[String]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    Ran::of(Command::new(runnel()).args(["serve", "--data"]).arg(folder.path()).args(flags), "")
}

#[test]
fn serve_refuses_what_would_leave_a_port_open_and_names_the_file_it_cannot_use() {
    let files = Files::new(&Authority::new("test"));
    let with = |flags: &[String], more: &[&str]| {
        serve(&[flags, &more.iter().map(ToString::to_string).collect::<Vec<_>>()].concat())
    };
    let flags = files.flags();
    let join = ["--listen", "127.0.0.1:0", "--join", "127.0.0.1:1"];
    let (tls, password) = flags.split_at(4);
    for half in [tls, password] {
        with(half, &["--listen", "0.0.0.0:0"])
            .fails_with("give --tls-cert, --tls-key and --root-password-file");
        with(half, &["--insecure"]).fails_with("cannot be used with");
    }
    with(&flags, &join).fails_with("give --peer-cert");

    files.certify("peer", &Authority::new("test"), &["node-0"]);
    with(&files.peer_flags(), &join)
        .fails_with("lacks the subject alternative name DNS:runnel-peer");
    files.save("password", "\n");
    with(password, &[]).fails_with("password: the password is empty");
    files.save("tls.key", &Authority::new("test").issue(&[]).1);
    with(tls, &[]).fails_with("tls.key: the key is not that of");
    files.save("tls.crt", "not PEM");
    with(tls, &[]).fails_with("does not hold certificates");
}

#[test]
fn each_mistake_in_reaching_a_node_is_named() {
    let node = Secured::start();
    let plain = TestNode::start();
    let ca = node.files.path("ca.crt");
    let other_ca = node.files.path("stranger.crt");
    node.files.save("stranger.crt", &Authority::new("stranger").pem());
    let without_tls = node.address.replace("https", "http");
    let by_name = node.address.replace("127.0.0.1", "localhost");
    let with_password = node.address.replace("//", "//root:sesame@");
    for (flags, cause) in [
        (&[&*node.address, "--ca", &ca][..], "wants a user and a password"),
        (&[&without_tls], "wants TLS; use an https:// address"),
        (&[&without_tls, "--ca", &ca], "has no TLS; use an https:// address"),
        (
            &[&plain.address.replace("http", "https"), "--ca", &ca],
            "has no TLS; use an http:// address",
        ),
        (&[&node.address, "--ca", &other_ca], "unknown authority"),
        (&[&node.address, "--ca", &node.files.path("tls.key")], "does not hold certificates"),
        (&[&by_name, "--ca", &ca], "not valid for name"),
        (&[&with_password], "cannot hold a user or password"),
        (&["http://0.0.0.0:1", "--password-file", &node.files.path("password")], "in the clear"),
    ] {
        let ran = Ran::of(
            Command::new(runnel()).args(["sql", "SHOW TOPICS", "--address"]).args(flags),
            "",
        );
        assert!(!ran.stderr.contains("sesame"), "{ran:?}");
        ran.fails_with(cause);
    }
}

#[test]
fn a_node_that_shows_an_authoritys_certificate_is_refused_with_the_remedy() {
    let authority = Authority::new("test");
    let files = Files::new(&authority);
    files.save("tls.crt", &authority.pem());
    files.save("tls.key", &authority.key());
    Secured::start_with(files, Vec::new()).try_sql("SHOW TOPICS").fails_with("CA:FALSE");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_certificate_is_loaded_under_open_connections_and_clients_follow_a_new_ca_file() {
    let mut node = Secured::start();
    let mut writer = node.client().await.writer();
    writer.send("db.rows", &numbers(0..1)).await.unwrap();
    writer.flush().await.unwrap();

    let renewed = Authority::new("renewed");
    node.files.certify("tls", &renewed, &["127.0.0.1"]);
    eventually(|| !node.try_sql("SHOW TOPICS").succeeded);
    writer.send("db.rows", &numbers(1..2)).await.unwrap();
    writer.flush().await.unwrap();

    node.files.save("ca.crt", &format!("\u{feff}{}", renewed.pem().replace('\n', "\r\n")));
    node.restart();
    writer.send("db.rows", &numbers(2..3)).await.unwrap();
    writer.flush().await.unwrap();
    assert_eq!(node.stored(), [0, 1, 2]);
}

#[tokio::test]
async fn a_client_is_shown_the_peer_certificate_only_for_a_name_that_the_other_lacks() {
    let own = Authority::new("own");
    let public = Authority::new("public");
    let mut node = Secured::peer(&own, &[local_address()], 0, &[]);
    node.files.certify("tls", &public, &["data.example"]);
    node.files.certify("peer", &own, &[CERTIFICATE_NAME, "127.0.0.1", "data.example"]);
    node.restart();
    let root = basic("root", &password_of("root"));
    for tls in [public.tls().domain_name("data.example"), own.tls()] {
        call(&channel(&node.address, tls), SURVEY, Some(&root), vec![Vec::new()]).await.unwrap();
    }
}

#[tokio::test]
async fn the_peer_port_takes_only_the_clusters_own_certificates() {
    let own = Authority::new("own");
    let other = Authority::new("other");
    let peers = [(); 2].map(|()| local_address());
    let nodes = [0, 1].map(|ordinal| Secured::peer(&own, &peers, ordinal, &[]));
    nodes[0].run(&["cluster", "found"], "").rows();
    nodes[0].run(&["cluster", "scale", "2"], "").rows();
    await_health(&nodes[0]);
    nodes[0].user("ada", &granting("INSERT", "*"));
    nodes[1].run_as("ada", &["write", "db.rows"], "n\n1\n").rows();

    let root = basic("root", &password_of("root"));
    for (tls, is_taken) in [
        (own.peer_tls(CERTIFICATE_NAME, &own), true),
        (own.peer_tls("127.0.0.1", &own), false),
        (other.peer_tls(CERTIFICATE_NAME, &own), false),
        (own.tls().domain_name(CERTIFICATE_NAME), false),
    ] {
        let outcome = call(&channel(&peers[0], tls), SURVEY, Some(&root), vec![Vec::new()]).await;
        assert_eq!(outcome.is_ok(), is_taken, "{outcome:?}");
    }
}
