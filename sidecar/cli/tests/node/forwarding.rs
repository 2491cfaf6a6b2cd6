//! A forwarder in front of a node: its protocols, logins, restarts and commands.

use std::{net::TcpListener, process::Command, sync::Arc};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use futures::{TryStreamExt, stream};
use prost::Message;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use runnel_client::Reason;
use runnel_model::{ipc, time};
use runnel_proto::{WriteRequest, streams_client::StreamsClient};
use serde_json::Value;
use tonic::{Request, transport::Endpoint};

use crate::{secured::*, support::*};

pub(crate) fn forwarder(cluster: &TestNode, flags: &[&str]) -> TestNode {
    TestNode::start_with(
        ["--forward-to", &cluster.address].iter().chain(flags).map(ToString::to_string).collect(),
    )
}

/// Starts a forwarder that logs in as the user `app`. Also returns the folder of its password.
fn forwarder_of_app(cluster: &Secured) -> (TestNode, Files) {
    let files = Files::new(&Authority::new("unused"));
    files.save("password", &password_of("app"));
    let ca = cluster.files.path("ca.crt");
    let password = files.path("password");
    (forwarder(cluster, &["--ca", &ca, "--user", "app", "--password-file", &password]), files)
}

fn status(forwarder: &TestNode) -> Value {
    forwarder.run(&["buffer", "status"], "").rows().remove(0)
}

fn await_drained(forwarder: &TestNode) {
    eventually(|| status(forwarder)["WaitingRows"] == 0);
}

fn one_column(name: &str, values: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter([(name, values)]).unwrap()
}

async fn try_write(node: &TestNode, batch: &RecordBatch) -> runnel_client::Result<()> {
    let mut writer = node.client().await.writer();
    writer.send("db.rows", batch).await?;
    writer.flush().await
}

#[tokio::test(flavor = "multi_thread")]
async fn every_row_arrives_once_and_in_order_while_both_ends_are_killed() {
    const BATCHES: i64 = 400;
    let mut cluster = TestNode::with_stream(1);
    let mut forwarder = forwarder(&cluster, &[]);
    let mut random = SmallRng::seed_from_u64(7);
    let mut writer = forwarder.client().await.writer();
    for batch in tens(BATCHES) {
        writer.send("db.rows", &batch).await.unwrap();
        match random.random_range(0..100) {
            0..2 => forwarder.restart(),
            2 => cluster.crash(),
            3..20 => writer.flush().await.unwrap(),
            _ => {}
        }
    }
    writer.flush().await.unwrap();
    await_drained(&forwarder);
    assert_eq!(cluster.stored(), Vec::from_iter(0..BATCHES * 10));
    assert_eq!(status(&forwarder)["ForwardedRows"], BATCHES * 10);
}

#[tokio::test]
async fn a_batch_that_an_application_sends_again_is_taken_once() {
    let cluster = TestNode::with_stream(1);
    let mut forwarder = forwarder(&cluster, &[]);
    for last in [2, 3] {
        let requests = (1..=last).map(|sequence| WriteRequest {
            stream: "db.rows".into(),
            rows: ipc::encode(&numbers([sequence as i64])).unwrap(),
            writer: vec![1; 16].into(),
            sequence,
            age_ms: 0,
        });
        let mut streams = StreamsClient::connect(forwarder.address.clone()).await.unwrap();
        let responses: Vec<_> = streams
            .write(stream::iter(requests))
            .await
            .unwrap()
            .into_inner()
            .try_collect()
            .await
            .unwrap();
        assert_eq!(responses.len() as u64, last);
        forwarder.restart();
    }
    await_drained(&forwarder);
    assert_eq!(cluster.stored(), [1, 2, 3]);
}

#[tokio::test]
async fn the_write_command_needs_no_cluster_and_rows_keep_the_time_of_their_writing() {
    let mut cluster = TestNode::start();
    cluster.stop();
    let forwarder = forwarder(&cluster, &[]);
    forwarder.run(&["write", "db.rows"], "n\n1\n").rows();
    let partly_timed =
        arrow::array::record_batch!(("time", Int64, [Some(5), None]), ("n", Int64, [2, 3]));
    forwarder.write([partly_timed.unwrap()]).await;
    let written_nanos = time::now();
    eventually(|| {
        status(&forwarder)["Problem"]
            .as_str()
            .is_some_and(|problem| problem.contains("cannot reach"))
    });
    forwarder.try_sql("SHOW STREAMS").fails_with("the forwarder cannot pass this on");

    cluster.restart();
    await_drained(&forwarder);
    let rows = forwarder.sql("(scan all from rows)");
    let nanos = |row: &Value| time::parse_calendar(row["event_time"].as_str().unwrap()).unwrap();
    assert_eq!(column(&rows, "n"), [1, 2, 3]);
    assert_eq!(nanos(&rows[1]), 5_000_000);
    assert!(rows.iter().all(|row| nanos(row) < written_nanos));
    assert_eq!(status(&forwarder)["Problem"], Value::Null);
}

#[test]
fn a_file_written_before_the_schema_is_known_is_read_in_the_streams_types() {
    let mut cluster = TestNode::start();
    let columns = "[{name: f, type: float}, {name: id, type: string, category: tag}, {name: word, type: string}]";
    cluster
        .apply("Stream", "rows", &format!("database: db, table: rows, columns: {columns}"))
        .rows();
    cluster.stop();
    let forwarder = forwarder(&cluster, &[]);
    let file = "time,f,id,word,new,none\n1,1.1,1.10,NA,2.5,\n";
    forwarder.run(&["write", "db.rows"], file).rows();
    cluster.restart();
    await_drained(&forwarder);
    cluster.run(&["write", "db.rows"], file).rows();
    assert_eq!(
        cluster.lines("(scan all from rows) -> (project f, id, word, new)"),
        ["1,1.1,1.10,NA,2.5"; 2]
    );
    assert_eq!(cluster.sql("DESCRIBE rows").len(), 5);
}

#[tokio::test]
async fn a_refused_batch_is_set_aside_while_later_ones_flow_and_can_be_sent_again() {
    let mut cluster = Secured::start();
    cluster.declare_rows("allowNewColumns: false");
    cluster.user("app", &granting("INSERT", "rows"));
    cluster.stop();
    let (mut forwarder, _files) = forwarder_of_app(&cluster);
    let text = one_column("n", Arc::new(StringArray::from(vec!["x"])));
    let extra = one_column("extra", Arc::new(Int64Array::from(vec![7])));
    forwarder.write([numbers([1]), text, extra, numbers([2])]).await;
    cluster.restart();
    await_drained(&forwarder);
    assert_eq!(cluster.stored(), [1, 2]);

    forwarder.restart();
    let listed = forwarder.run(&["buffer", "list"], "").rows();
    assert!(
        listed[0]["Refusal"].as_str().unwrap().contains(r#"column "n" is int64"#),
        "{listed:?}"
    );
    assert!(
        listed.len() == 2 && listed.iter().all(|row| row["MayBeStored"] == false),
        "{listed:?}"
    );
    let wrong_type = listed[0]["Id"].to_string();
    forwarder
        .run(&["buffer", "discard", &wrong_type, "5"], "")
        .fails_with("no batch 5 is set aside");
    forwarder.run(&["buffer", "discard", &wrong_type], "").rows();

    cluster.declare_rows("allowNewColumns: true");
    forwarder.run(&["buffer", "resend", "--all"], "").rows();
    await_drained(&forwarder);
    assert_eq!(cluster.sql("(scan all from rows)")[2]["extra"], 7);
    assert_eq!(status(&forwarder)["UsedBytes"], 0);
}

#[tokio::test]
async fn a_known_schema_refuses_a_bad_batch_at_once_also_after_a_restart_without_the_cluster() {
    let mut cluster = TestNode::start();
    cluster.declare_rows("allowNewColumns: false");
    let mut forwarder = forwarder(&cluster, &[]);
    let extra = one_column("extra", Arc::new(Int64Array::from(vec![7])));
    eventually(|| forwarder.run(&["write", "db.rows"], "n\nx\n").stderr.contains("line 2"));
    forwarder.write([numbers([1])]).await;
    cluster.stop();
    forwarder.restart();
    assert!(
        try_write(&forwarder, &extra)
            .await
            .unwrap_err()
            .to_string()
            .contains("allowNewColumns is false")
    );

    cluster.restart();
    cluster.declare_rows("allowNewColumns: true");
    eventually(|| forwarder.run(&["write", "db.rows"], "extra\n7\n").succeeded);
    await_drained(&forwarder);
    assert_eq!(status(&forwarder)["SetAsideRows"], 0);
}

#[tokio::test]
async fn the_buffer_size_flag_limits_what_a_client_may_write() {
    let mut cluster = TestNode::with_stream(1);
    cluster.stop();
    let forwarder = forwarder(&cluster, &["--buffer-size", "1Mi"]);
    let large = numbers(0..30_000);
    try_write(&forwarder, &large).await.unwrap();
    assert_eq!(try_write(&forwarder, &large).await.unwrap_err().reason(), Reason::DiskFull);
}

#[tokio::test]
async fn forwarded_rows_give_their_disk_back_and_those_set_aside_among_them_stay() {
    let mut cluster = TestNode::start();
    cluster.declare_rows("allowNewColumns: false");
    cluster.stop();
    let forwarder = forwarder(&cluster, &[]);
    let megabytes = || {
        let du = Ran::of(
            Command::new("du").arg("-sm").arg(forwarder.folder().join("fjall/keyspaces")),
            "",
        );
        du.stdout.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    forwarder.run(&["write", "db.rows"], "extra\n7\n").rows();
    forwarder.run(&["bench", "--rows", "200000"], "").rows();
    eventually(|| megabytes() > 10);
    cluster.restart();
    eventually(|| megabytes() < 3);

    cluster.declare_rows("allowNewColumns: true");
    forwarder.run(&["buffer", "resend", "--all"], "").rows();
    await_drained(&forwarder);
    assert_eq!(cluster.sql("(scan all from rows)")[0]["extra"], 7.0);
}

#[tokio::test]
async fn a_stopping_forwarder_drains_or_fails_with_its_rows_kept() {
    let mut cluster = TestNode::with_stream(1);
    cluster.stop();
    let mut forwarder = forwarder(&cluster, &["--drain-timeout", "0s"]);
    forwarder.write(tens(3)).await;
    forwarder.ask_to_stop();
    assert!(!forwarder.exits_well());

    forwarder.flags.truncate(2);
    forwarder.restart();
    forwarder.ask_to_stop();
    cluster.restart();
    assert!(forwarder.exits_well());
    assert_eq!(cluster.stored(), Vec::from_iter(0..30));
}

#[tokio::test]
async fn polls_and_queries_pass_through_as_the_forwarders_user_whose_password_may_change() {
    let cluster = Secured::start();
    cluster.declare_rows("");
    cluster.user("app", &granting("SELECT, INSERT", "rows"));
    cluster.apply("Topic", "t", "mode: live").rows();
    let (forwarder, files) = forwarder_of_app(&cluster);
    forwarder.write(tens(1)).await;
    let mut consumer = forwarder.consumer("g", "t").await;
    let messages = poll(&mut consumer).await;
    consumer.commit(&messages).await.unwrap();
    assert_eq!(numbers_in(&messages), Vec::from_iter(0..10));
    files.save("username", "app");
    forwarder.run(&["sql", "SHOW TOPICS", "--credentials", &files.path("")], "").rows();
    forwarder
        .run(
            &["sql", "SHOW TOPICS", "--user=other", "--password-file", &files.path("password")],
            "",
        )
        .fails_with("acts as its own user");
    forwarder.try_sql("CREATE TOPIC mine").fails_with(r#"which user "app" lacks"#);
    eventually(|| forwarder.run(&["write", "db.other"], "n\n1\n").stderr.contains("lacks INSERT"));

    cluster
        .run(
            &["apply", "-f", "-"],
            user_manifest("app", "another", &granting("SELECT, INSERT", "rows")),
        )
        .rows();
    forwarder.write([numbers([10])]).await;
    eventually(|| {
        status(&forwarder)["Problem"].as_str().is_some_and(|problem| problem.contains("password"))
    });
    files.save("password", "another");
    assert_eq!(numbers_in(&poll(&mut consumer).await), [10]);
}

#[tokio::test]
async fn flight_writes_are_buffered_and_its_handshake_does_not_give_the_password_away() {
    use arrow_flight::{
        FlightDescriptor, HandshakeRequest, encode::FlightDataEncoderBuilder,
        flight_service_client::FlightServiceClient,
    };

    let cluster = Secured::start();
    cluster.user("app", &granting("INSERT", "rows"));
    let (forwarder, _files) = forwarder_of_app(&cluster);
    let channel = Endpoint::from_shared(forwarder.address.clone()).unwrap().connect_lazy();
    let handshake = FlightServiceClient::new(channel.clone())
        .handshake(Request::new(stream::iter([HandshakeRequest::default()])))
        .await;
    assert!(!handshake.unwrap().metadata().contains_key("authorization"));

    let upload = FlightDataEncoderBuilder::new()
        .with_flight_descriptor(Some(FlightDescriptor::new_path(vec!["db".into(), "rows".into()])))
        .build(stream::iter([Ok(numbers(0..3))]));
    let frames = upload.map_ok(|frame| frame.encode_to_vec()).try_collect().await.unwrap();
    call(&channel, "arrow.flight.protocol.FlightService/DoPut", None, frames).await.unwrap();
    await_drained(&forwarder);
    assert_eq!(cluster.stored(), [0, 1, 2]);
}

#[test]
fn a_forwarder_with_a_password_of_its_own_lets_in_only_root() {
    let cluster = TestNode::start();
    let forwarder = Secured::start_with(
        Files::new(&Authority::new("edge")),
        vec!["--forward-to".into(), cluster.address.clone()],
    );
    forwarder.sql("SHOW TOPICS");
    for arguments in [&["sql"][..], &["write", "db.rows"], &["buffer", "status"]] {
        forwarder
            .run_as("stranger", arguments, "SHOW TOPICS")
            .fails_with("the user or the password is wrong");
    }
}

#[test]
fn a_nodes_folder_and_a_forwarders_are_not_taken_for_each_other() {
    let mut cluster = TestNode::start();
    let mut forwarder = forwarder(&cluster, &[]);
    cluster.run(&["buffer", "status"], "").fails_with("only a forwarder has a buffer");
    cluster.stop();
    forwarder.stop();
    Ran::of(cluster.serve_command().arg("--forward-to=http://127.0.0.1:1"), "")
        .fails_with("is a storage node's");
    forwarder.flags.clear();
    Ran::of(&mut forwarder.serve_command(), "").fails_with("is a forwarder's buffer");
}

#[test]
fn flags_that_could_not_work_are_refused() {
    for (flag, message) in [
        ("--buffer-size=2Gi", "--forward-to"),
        ("--forward-to=http://localhost:7420", "own address"),
    ] {
        Ran::of(Command::new(runnel()).args(["serve", "--data=unused", flag]), "")
            .fails_with(message);
    }
}

#[tokio::test]
async fn a_silent_cluster_is_not_waited_for_by_every_caller() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--forward-to=http://{}", silent.local_addr().unwrap());
    let forwarder = TestNode::start_with(vec![flag]);
    let client = forwarder.client().await;
    // If every call waited for the cluster, each would take a second.
    let describe_all = async {
        for _ in 0..2 * WAIT_LIMIT.as_secs() {
            client.describe("db.rows").await.ok();
        }
    };
    tokio::time::timeout(WAIT_LIMIT, describe_all).await.unwrap();
}

#[tokio::test]
async fn forwarders_on_copies_of_one_folder_lose_no_row_and_repeat_none() {
    let mut cluster = TestNode::with_stream(1);
    let mut first = forwarder(&cluster, &[]);
    let mut second = forwarder(&cluster, &[]);
    cluster.stop();
    first.write([numbers(0..10)]).await;
    first.stop();
    second.stop();
    second.replace_folder(first.copy_folder());
    first.restart();
    second.restart();
    second.write([numbers(10..20)]).await;
    first.write([numbers(20..30)]).await;
    cluster.restart();
    await_drained(&first);
    await_drained(&second);
    assert_eq!(sorted(cluster.stored()), Vec::from_iter(0..30));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_cluster_must_acknowledge_survives_the_loss_of_the_forwarders_folder() {
    let mut cluster = TestNode::with_stream(1);
    let mut forwarder = forwarder(&cluster, &["--acknowledge", "cluster"]);
    let mut random = SmallRng::seed_from_u64(7);
    let mut writer = forwarder.client().await.writer();
    for batch in tens(200) {
        writer.send("db.rows", &batch).await.unwrap();
        match random.random_range(0..100) {
            0..3 => {
                forwarder.stop();
                forwarder.replace_folder(tempfile::tempdir().unwrap());
                forwarder.restart();
            }
            3..5 => cluster.crash(),
            5..20 => writer.flush().await.unwrap(),
            _ => {}
        }
    }
    writer.flush().await.unwrap();
    forwarder.stop();
    assert_eq!(cluster.stored(), Vec::from_iter(0..2_000));
}
