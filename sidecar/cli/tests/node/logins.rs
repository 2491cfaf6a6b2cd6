//! Users and their passwords.

use std::{fs, path::Path, time::Duration};

use arrow_flight::{
    FlightClient, HandshakeRequest, Ticket, flight_service_client::FlightServiceClient,
};
use futures::{future::join_all, stream};
use runnel_client::{Client, ConsumerOptions, Login, PasswordSource, Reason};
use tonic::{Code, Request};

use crate::{secured::*, support::*};

const WRITE: &str = "runnel.v1.Streams/Write";
const SURVEY: &str = "runnel.v1.Cluster/Survey";

fn secured() -> (Authority, Secured) {
    let authority = Authority::new("test");
    let node = Secured::start_with(Files::new(&authority), Vec::new());
    (authority, node)
}

fn holds(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        match path.is_dir() {
            true => holds(&path, text),
            false => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text),
        }
    })
}

#[tokio::test]
async fn a_wrong_password_and_an_unknown_user_get_the_same_error() {
    let (authority, node) = secured();
    node.user("ada", "");
    let clients = channel(&node.address, authority.tls());
    let long = "x".repeat(2_000);
    for (user, password) in [
        ("ada", "guess"),
        ("root", "guess"),
        ("eve", "guess"),
        ("ada", ""),
        ("", "x"),
        ("ada", &long),
    ] {
        let status = call(&clients, SURVEY, Some(&basic(user, password)), vec![Vec::new()])
            .await
            .unwrap_err();
        assert_eq!(
            (status.code(), status.message()),
            (Code::Unauthenticated, "the user or the password is wrong")
        );
    }
    for malformed in ["Basic", "Basic !!!", "Basic bm8gY29sb24=", "Digest YTpi", "Basic /w=="] {
        let status = call(&clients, SURVEY, Some(malformed), vec![Vec::new()]).await.unwrap_err();
        assert!(status.message().contains("user:password in Base64"), "{malformed}: {status}");
    }
    node.sql_as("eve", "SHOW TOPICS").fails_with("is wrong; see --user, RUNNEL_PASSWORD");
}

#[tokio::test]
async fn unauthenticated_clients_with_large_requests_cost_little_memory_and_lock_nobody_out() {
    let (authority, node) = secured();
    node.user("ada", "");
    let before = node.peak_megabytes();

    // The throttle keeps most of them waiting, each with a window of 4 MiB to fill.
    let attempts = (0..48).map(async |number| {
        let guess = (number % 6 > 0).then(|| basic("ada", "guess"));
        call(
            &channel(&node.address, authority.tls()),
            WRITE,
            guess.as_deref(),
            vec![vec![0; 5 << 20]],
        )
        .await
    });
    let user = async { node.client_as("ada").await.query("SHOW TOPICS").await };
    let (outcomes, of_user) = tokio::join!(join_all(attempts), user);

    of_user.unwrap();
    assert!(outcomes.iter().all(|outcome| {
        outcome.as_ref().is_err_and(|status| status.code() == Code::Unauthenticated)
    }));
    let grown = node.peak_megabytes() - before;
    assert!(grown < 80, "it grew by {grown} MB");
    let health = call(
        &channel(&node.address, authority.tls()),
        "grpc.health.v1.Health/Check",
        None,
        vec![vec![0; 2_000]],
    )
    .await;
    assert_eq!(health.unwrap_err().code(), Code::OutOfRange);
}

#[tokio::test]
async fn a_new_password_or_a_deletion_cuts_off_open_connections_and_the_same_one_does_not() {
    let node = Secured::start();
    node.sql("CREATE TOPIC t WITH ('mode' = 'live')");
    let changes: [&dyn Fn() -> Ran; 2] = [
        &|| node.run(&["apply", "-f", "-"], user_manifest("ada", "another", "system: true")),
        &|| node.delete("User", "ada", ""),
    ];
    for change in changes {
        node.user("ada", "system: true");
        let client = node.client_as("ada").await;
        let mut writer = client.writer();
        let mut consumer = node.consumer_as("ada", "g", "t").await.unwrap();
        for _ in 0..2 {
            writer.send("db.rows", &numbers(0..1)).await.unwrap();
            writer.flush().await.unwrap();
            node.user("ada", "system: true");
        }

        change().rows();

        writer.send("db.rows", &numbers(0..1)).await.unwrap();
        assert_eq!(writer.flush().await.unwrap_err().reason(), Reason::Unauthenticated);
        assert_eq!(
            consumer.poll(Duration::ZERO).await.unwrap_err().reason(),
            Reason::Unauthenticated
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_with_a_password_file_rides_through_a_rotation_in_either_order() {
    let node = Secured::start();
    node.sql("CREATE TOPIC t WITH ('mode' = 'live')");
    node.user("ada", "system: true");
    node.files.save("ada", &password_of("ada"));
    let mut options = node.options();
    options.login = Some(Login {
        user: "ada".into(),
        password: PasswordSource::File(node.files.path("ada").into()),
    });
    let client = Client::connect_with(options).await.unwrap();
    let mut writer = client.writer();
    let mut consumer = client.consumer(ConsumerOptions::new("g", ["t"])).await.unwrap();

    let in_file = |password: &str| node.files.save("ada", password);
    let in_node = |password: &str| {
        drop(node.run(&["apply", "-f", "-"], user_manifest("ada", password, "system: true")).rows())
    };
    let [in_file, in_node]: [&dyn Fn(&str); 2] = [&in_file, &in_node];
    for (n, [first, second]) in (0..).zip([[in_node, in_file], [in_file, in_node]]) {
        let password = format!("rotated {n}");
        first(&password);
        writer.send("db.rows", &numbers([n])).await.unwrap();
        let polling = tokio::spawn(async move { (poll(&mut consumer).await, consumer) });
        second(&password);
        let messages;
        (messages, consumer) = polling.await.unwrap();
        assert_eq!(numbers_in(&messages), [n]);
        consumer.commit(&messages).await.unwrap();
    }
    writer.flush().await.unwrap();
}

#[tokio::test]
async fn root_follows_its_file_and_keeps_its_password_while_the_file_is_unusable() {
    let node = Secured::start();
    let client = node.client_as("root").await;
    client.query("SHOW TOPICS").await.unwrap();
    node.files.save("password", "");
    node.sql_as("root", "SHOW TOPICS").rows();

    node.files.save("password", "\u{feff}saved on Windows\r\n");
    eventually(|| node.try_sql("SHOW TOPICS").succeeded);
    assert_eq!(client.query("SHOW TOPICS").await.unwrap_err().reason(), Reason::Unauthenticated);
}

#[test]
fn apply_generates_a_password_once_and_the_node_keeps_only_its_hash() {
    let mut node = Secured::start();
    let printed = node.apply("User", "ada", "name: Ada_L").rows();
    let password = printed[0]["password"].as_str().unwrap();
    assert!(node.apply("User", "ada", "name: Ada_L, system: true").rows().is_empty());
    assert!(holds(node.folder(), "$argon2id$") && !holds(node.folder(), password));

    node.restart();
    let mut command = node.command(&["sql", "SHOW USERS", "--user", "Ada_L"]);
    assert_eq!(Ran::of(command.env("RUNNEL_PASSWORD", password), "").rows()[0]["System"], true);
    node.run(&["sql", "SHOW USERS", "--user", "Ada_L"], "").fails_with("no password for user");
}

#[test]
fn a_user_that_cannot_be_is_refused_with_the_cause() {
    let node = Secured::start();
    node.user("ada", "");
    for (spec, cause) in [
        ("name: root", "built in"),
        ("name: ada", "belongs to User default/ada"),
        ("name: 'a:b'", "colon"),
        (&granting("SELECT", "w.*"), "is a pattern"),
        ("passwordSecret: {name: absent}", "the input has no Secret absent"),
    ] {
        node.apply("User", "new", spec).fails_with(cause);
    }
    let unquoted = user_manifest("new", "", "").replace(r#""""#, "12345678");
    let refused = node.run(&["apply", "-f", "-"], unquoted);
    assert!(!refused.stderr.contains("12345678"), "{refused:?}");
    refused.fails_with("quoted");
    assert_eq!(node.sql("SHOW USERS").len(), 1);
}

#[tokio::test]
async fn a_flight_handshake_gives_a_token_that_later_calls_are_known_by() {
    let (authority, node) = secured();
    let mut request = Request::new(stream::iter([HandshakeRequest::default()]));
    let unpadded = basic("root", &password_of("root")).replace('=', "");
    request.metadata_mut().insert("authorization", unpadded.parse().unwrap());
    let response = FlightServiceClient::new(channel(&node.address, authority.tls()))
        .handshake(request)
        .await
        .unwrap();
    let token = response.metadata().get("authorization").unwrap().to_str().unwrap();
    assert!(token.starts_with("Bearer "));

    let mut flight = FlightClient::new(channel(&node.address, authority.tls()));
    flight.add_header("authorization", token).unwrap();
    flight.do_get(Ticket::new("SHOW TOPICS")).await.unwrap();
}

#[test]
fn a_restored_cluster_has_no_user_until_one_is_declared_again() {
    let node = Secured::start();
    node.user("ada", "");
    let backup = node.files.path("backup");
    node.run(&["backup", &backup], "").rows();

    let restored = Secured::peer(&Authority::new("test"), &[local_address()], 0, &[]);
    restored.run(&["restore", &backup], "").rows();
    restored.sql_as("ada", "SHOW TOPICS").fails_with("is wrong");
    restored.user("ada", "");
    restored.sql_as("ada", "SHOW TOPICS").rows();
}

#[tokio::test(flavor = "multi_thread")]
async fn heartbeats_go_on_once_a_wrong_password_is_right_again() {
    let (_, node) = secured();
    node.user("ada", "system: true");
    node.sql("CREATE TOPIC t");
    let mut options = ConsumerOptions::new("g", ["t"]);
    options.session_timeout = Duration::from_secs(2);
    let _idle = node.client_as("ada").await.consumer(options).await.unwrap();
    let is_member = || node.subscription("g")["SubscribedConsumers"] != "[]";

    node.run(&["apply", "-f", "-"], user_manifest("ada", "another", "system: true")).rows();
    eventually(|| !is_member());
    node.user("ada", "system: true");
    eventually(is_member);
}
