//! Every RPC, route and statement, tried by every kind of caller.

use std::collections::BTreeSet;

use arrow_flight::{
    Action, FlightDescriptor, Ticket,
    encode::FlightDataEncoderBuilder,
    sql::{ActionCreatePreparedStatementRequest, CommandStatementQuery, ProstMessageExt},
};
use futures::{StreamExt, stream};
use prost::Message;
use prost_types::FileDescriptorSet;
use runnel_crds::{Document, Secrets, read_manifest};
use runnel_language::syntax::{self, Listing, Statement};
use runnel_model::ipc;
use runnel_proto::{declare_request::Declaration, *};
use tonic::{Code, transport::Channel};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_request::MessageRequest,
};

use crate::{secured::*, support::*};

const FLIGHT: &str = "arrow.flight.protocol.FlightService";
/// Flight's methods are listed by hand, because arrow-flight ships no descriptor. A new one cannot
/// go unnoticed: the gateway must implement it to compile.
const FLIGHT_METHODS: &str = "Handshake ListFlights GetFlightInfo PollFlightInfo GetSchema DoGet DoPut DoExchange DoAction ListActions";

/// The kinds of caller, from the fewest rights to the most.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Who {
    Nobody,
    Impostor,
    Ungranted,
    Granted,
    System,
    /// Connects to the peer port, with a certificate.
    Operator,
}

impl Who {
    const CLIENTS: [Self; 5] =
        [Self::Nobody, Self::Impostor, Self::Ungranted, Self::Granted, Self::System];

    fn authorization(self) -> Option<String> {
        let user = format!("{self:?}").to_lowercase();
        match self {
            Self::Nobody | Self::Operator => None,
            Self::Impostor => Some(basic("system", "a guess")),
            _ => Some(basic(&user, &password_of(&user))),
        }
    }

    fn expects(self, least: Self, admitted: Code) -> Code {
        match self {
            _ if self >= least => admitted,
            Self::Nobody | Self::Impostor => Code::Unauthenticated,
            _ => Code::PermissionDenied,
        }
    }
}

struct Case {
    path: String,
    least: Who,
    /// The status that an authorized caller gets.
    admitted: Code,
    messages: Vec<Vec<u8>>,
}

fn case(path: &str, least: Who, admitted: Code, message: impl Message) -> Case {
    Case { path: path.into(), least, admitted, messages: vec![message.encode_to_vec()] }
}

/// A call of every method. `manager` is the lowest kind of caller that may declare, found and
/// scale.
async fn cases(who: Who, group: &str, manager: Who) -> Vec<Case> {
    use Code::{AlreadyExists, Ok, Unimplemented};
    use Who::{Granted, Nobody, System, Ungranted};
    let id = || vec![who as u8; 16].into();

    let member = || Some(Member { group: group.into(), consumer: "c".into(), instance: id() });
    let owner = || Some(Owner { kind: "Topic".into(), namespace: "n".into(), name: "new".into() });
    let topic = Declaration::Topic(TopicDeclaration { name: "new".into(), ..Default::default() });
    let stream = || "db.rows".into();
    let topics = || vec![if group == "of-ungranted" { "u" } else { "t" }.into()];
    let rows = ipc::encode(&numbers(0..1)).unwrap();
    let query = "(scan all from db.rows)";
    let list = || ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let upload = FlightDataEncoderBuilder::new()
        .with_flight_descriptor(Some(FlightDescriptor::new_path(vec!["db".into(), "rows".into()])))
        .build(stream::iter([Result::Ok(numbers(0..1))]));

    let mut cases = vec![
        case("grpc.health.v1.Health/Check", Nobody, Ok, ()),
        case("grpc.health.v1.Health/Watch", Nobody, Ok, ()),
        case("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Ungranted, Ok, list()),
        case(
            "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
            Ungranted,
            Ok,
            list(),
        ),
        case(
            "runnel.v1.Streams/Write",
            Granted,
            Ok,
            WriteRequest { stream: stream(), rows, writer: id(), sequence: 1, age_ms: 0 },
        ),
        case("runnel.v1.Streams/Describe", Granted, Ok, DescribeRequest { stream: stream() }),
        case("runnel.v1.Streams/Execute", Granted, Ok, execute(query)),
        case("runnel.v1.Streams/ListMqttRoutes", Ungranted, Ok, ()),
        case(
            "runnel.v1.Consumers/Join",
            Ungranted,
            Ok,
            JoinRequest {
                member: member(),
                topics: topics(),
                session_timeout_ms: 600_000,
                ..Default::default()
            },
        ),
        case("runnel.v1.Consumers/Heartbeat", Ungranted, Ok, HeartbeatRequest { member: member() }),
        case(
            "runnel.v1.Consumers/Poll",
            Granted,
            Ok,
            PollRequest { member: member(), ..Default::default() },
        ),
        case(
            "runnel.v1.Consumers/Commit",
            Ungranted,
            Ok,
            CommitRequest { member: member(), commits: Vec::new() },
        ),
        case(
            "runnel.v1.Consumers/Nack",
            Ungranted,
            Ok,
            NackRequest { member: member(), receipts: Vec::new(), unprocessed: false },
        ),
        case(
            "runnel.v1.Consumers/Reject",
            Ungranted,
            Ok,
            RejectRequest { member: member(), rejections: Vec::new() },
        ),
        case(
            "runnel.v1.Consumers/Seek",
            Ungranted,
            Ok,
            SeekRequest { member: member(), topics: topics(), to: "earliest".into() },
        ),
        case(
            "runnel.v1.Connectors/Report",
            Ungranted,
            Ok,
            ReportRequest { member: member(), report: None },
        ),
        case(
            "runnel.v1.Connectors/DescribeSubscription",
            Ungranted,
            Ok,
            DescribeSubscriptionRequest { member: member(), topic: topics().remove(0) },
        ),
        case(
            "runnel.v1.Connectors/ResetOnce",
            Ungranted,
            Ok,
            ResetOnceRequest {
                member: member(),
                topic: topics().remove(0),
                id: "first".into(),
                to: "earliest".into(),
            },
        ),
        case(
            "runnel.v1.Connectors/SwapCursor",
            Granted,
            Ok,
            SwapCursorRequest { stream: stream(), ..Default::default() },
        ),
        case("runnel.v1.Consumers/Leave", Ungranted, Ok, LeaveRequest { member: member() }),
        case("runnel.v1.Cluster/Survey", System, Ok, ()),
        case("runnel.v1.Cluster/Backup", System, Ok, ()),
        case("runnel.v1.Cluster/Recover", System, Code::InvalidArgument, ()),
        case("runnel.v1.Cluster/RecordBackup", System, Code::InvalidArgument, ()),
        case("runnel.v1.Cluster/Restore", System, AlreadyExists, ()),
        case("runnel.v1.Cluster/Found", manager, AlreadyExists, ()),
        case(
            "runnel.v1.Cluster/Scale",
            manager,
            Ok,
            ScaleRequest { replicas: 1, ..ScaleRequest::default() },
        ),
        case(
            "runnel.v1.Resources/Declare",
            manager,
            Ok,
            DeclareRequest {
                databases: Vec::new(),
                instead_of: None,
                owner: owner(),
                declaration: Some(topic),
            },
        ),
        case(
            "runnel.v1.Resources/Release",
            manager,
            Ok,
            ReleaseRequest { databases: Vec::new(), owner: owner(), delete: false },
        ),
        case("runnel.v1.Resources/Watch", manager, Ok, ()),
        // It is not served on this port at all.
        case("runnel.peers.v2.Peers/Call", manager, Unimplemented, ()),
        case(&format!("{FLIGHT}/Handshake"), Ungranted, Ok, ()),
        case(&format!("{FLIGHT}/DoGet"), Granted, Ok, Ticket::new(query)),
        Case {
            messages: upload.map(|frame| frame.unwrap().encode_to_vec()).collect().await,
            ..case(&format!("{FLIGHT}/DoPut"), Granted, Ok, ())
        },
    ];
    let select = "SELECT count(*) FROM db.rows".to_owned();
    let command = CommandStatementQuery { query: select.clone(), transaction_id: None }
        .as_any()
        .encode_to_vec();
    for method in ["GetFlightInfo", "GetSchema"] {
        cases.push(case(
            &format!("{FLIGHT}/{method}"),
            Granted,
            Ok,
            FlightDescriptor::new_cmd(command.clone()),
        ));
    }
    let prepare = ActionCreatePreparedStatementRequest { query: select, transaction_id: None }
        .as_any()
        .encode_to_vec();
    cases.push(case(
        &format!("{FLIGHT}/DoAction"),
        Granted,
        Ok,
        Action::new("CreatePreparedStatement", prepare),
    ));
    cases.push(case(&format!("{FLIGHT}/ListActions"), Ungranted, Ok, ()));
    // Only a forwarder has it.
    for method in ["Inspect", "ListSetAside", "Resend", "Discard"] {
        cases.push(case(&format!("runnel.v1.Buffer/{method}"), System, Unimplemented, ()));
    }
    for method in ["ListFlights", "PollFlightInfo", "DoExchange"] {
        cases.push(case(&format!("{FLIGHT}/{method}"), Ungranted, Unimplemented, ()));
    }
    cases
}

fn execute(statements: &str) -> ExecuteRequest {
    ExecuteRequest { statements: statements.into(), ..ExecuteRequest::default() }
}

fn described_methods() -> BTreeSet<String> {
    let sets = [
        FILE_DESCRIPTORS,
        peers::FILE_DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut paths: BTreeSet<_> =
        FLIGHT_METHODS.split(' ').map(|method| format!("{FLIGHT}/{method}")).collect();
    for file in sets.into_iter().flat_map(|set| FileDescriptorSet::decode(set).unwrap().file) {
        for service in &file.service {
            let path = |method: &str| format!("{}.{}/{method}", file.package(), service.name());
            paths.extend(service.method.iter().map(|method| path(method.name())));
        }
    }
    paths
}

struct Fixture {
    _node: Secured,
    clients: Channel,
    probes: Channel,
}

/// Starts a node with the users and data of these tests. They are declared as the operator, since
/// nobody else may when `flags` say that the node is managed.
async fn fixture(flags: &[&str]) -> Fixture {
    let authority = Authority::new("test");
    let peers = [local_address()];
    let http = local_address();
    let node = Secured::peer(&authority, &peers, 0, &[flags, &["--http", &http]].concat());
    let operator = channel(&peers[0], authority.peer_tls(peers::CERTIFICATE_NAME, &authority));
    call(&operator, "runnel.v1.Cluster/Found", None, vec![Vec::new()]).await.unwrap();

    let user = |name, fields: &str| user_manifest(name, &password_of(name), fields);
    let manifests = [
        user("ungranted", &granting("SELECT, INSERT", "other")),
        user("granted", &granting("SELECT, INSERT", "rows")),
        user("system", "system: true"),
        manifest("Stream", "rows", "database: db, table: rows"),
        manifest("Topic", "t", "mode: live, ifNoPrivileges: report"),
        manifest("Topic", "u", "mode: live, ifNoPrivileges: report"),
        manifest("ConsumerGroup", "of-ungranted", "topics: [u], user: ungranted"),
        manifest("ConsumerGroup", "of-granted", "topics: [t], user: granted"),
        manifest("ConsumerGroup", "of-system", "topics: [t]"),
    ];
    let mut secrets = Secrets::default();
    for document in read_manifest(&manifests.join("---\n")).unwrap() {
        match document {
            Document::Secret(secret) => secrets.add(*secret),
            Document::Resource(mut resource) => {
                secrets.supply_password(&mut resource).unwrap();
                let request = DeclareRequest {
                    databases: Vec::new(),
                    instead_of: None,
                    owner: Some(resource.owner),
                    declaration: Some(resource.declaration),
                };
                call(&operator, "runnel.v1.Resources/Declare", None, vec![request.encode_to_vec()])
                    .await
                    .unwrap();
            }
            other => panic!("{other:?} is not for a node"),
        }
    }
    Fixture {
        clients: channel(&node.address, authority.tls()),
        probes: channel(&http, authority.tls()),
        _node: node,
    }
}

impl Fixture {
    /// Makes one call. All callers share a connection, which must not pass one's login on to the
    /// next.
    async fn check(&self, who: Who, Case { path, least, admitted, messages }: Case, what: &str) {
        let outcome = call(&self.clients, &path, who.authorization().as_deref(), messages).await;
        let code = outcome.as_ref().map_or_else(tonic::Status::code, |_| Code::Ok);
        assert_eq!(
            code,
            who.expects(least, admitted),
            "{path} {what} as {who:?}: {:?}",
            outcome.err()
        );
    }
}

#[tokio::test]
async fn every_rpc_admits_exactly_those_it_is_for() {
    for (flags, manager) in [(&[][..], Who::System), (&["--managed"], Who::Operator)] {
        let fixture = fixture(flags).await;
        for who in Who::CLIENTS.into_iter().rev() {
            let cases = cases(who, &format!("of-{who:?}").to_lowercase(), manager).await;
            let tried: BTreeSet<_> = cases.iter().map(|case| case.path.clone()).collect();
            assert_eq!(tried, described_methods(), "each RPC needs a case");
            for case in cases {
                fixture.check(who, case, &format!("{flags:?}")).await;
            }
        }
    }
}

#[tokio::test]
async fn no_rpc_of_a_consumer_works_in_another_users_group() {
    let fixture = fixture(&[]).await;
    for who in [Who::Ungranted, Who::System] {
        let cases = cases(who, "of-granted", Who::System).await.into_iter();
        for case in cases.filter(|case| case.path.starts_with("runnel.v1.Consumers")) {
            fixture.check(who, Case { least: Who::Operator, ..case }, "in of-granted").await;
        }
    }
}

/// The lowest kind of caller that may run a statement. The match has no catch-all, so a new
/// statement does not compile until it is listed here.
fn least_for(statement: &Statement) -> Who {
    match statement {
        Statement::Query(_) | Statement::Select(_) => Who::Granted,
        Statement::Define(_)
        | Statement::Delete(_)
        | Statement::CreateTopic { .. }
        | Statement::AlterTopic { .. }
        | Statement::DropTopic { .. }
        | Statement::DropSubscription { .. } => Who::System,
        Statement::Show(
            Listing::Topics(None)
            | Listing::Subscriptions { topic: None, .. }
            | Listing::Streams
            | Listing::Users
            | Listing::Names(_),
        ) => Who::Ungranted,
        Statement::Show(
            Listing::Topics(Some(_))
            | Listing::CreateTopic(_)
            | Listing::Subscriptions { topic: Some(_), .. }
            | Listing::Columns(_)
            | Listing::Details(_),
        ) => Who::Granted,
    }
}

#[tokio::test]
async fn every_statement_admits_exactly_those_it_is_for_on_both_protocols() {
    let fixture = fixture(&[]).await;
    let statements = [
        "(scan all from db.rows)",
        "SELECT 1 WHERE EXISTS (SELECT * FROM db.rows)",
        "db.copy := db.rows -> (store stream)",
        "delete(db.copy)",
        "CREATE TOPIC made",
        "ALTER TOPIC made WITH ('table' = 'rows')",
        "DROP TOPIC made",
        "DROP SUBSCRIPTION IF EXISTS gone",
        "SHOW TOPICS",
        "SHOW TOPIC t",
        "SHOW CREATE TOPIC t",
        "SHOW SUBSCRIPTIONS",
        "SHOW SUBSCRIPTIONS DETAILS ON t",
        "SHOW STREAMS",
        "SHOW USERS",
        "DESCRIBE db.rows",
        "list()",
        "show(db.rows)",
    ];
    for is_flight in [false, true] {
        for text in statements {
            let statement = &syntax::parse(text).unwrap()[0];
            for who in Who::CLIENTS {
                let mut least = least_for(statement);
                let mut admitted = Code::Ok;
                // What a user may not see does not exist for it.
                if who == Who::Ungranted && least > who && matches!(statement, Statement::Show(_)) {
                    (least, admitted) = (who, Code::NotFound);
                }
                let case = match is_flight {
                    true => case(&format!("{FLIGHT}/DoGet"), least, admitted, Ticket::new(text)),
                    false => case("runnel.v1.Streams/Execute", least, admitted, execute(text)),
                };
                fixture.check(who, case, text).await;
            }
        }
    }
}

#[tokio::test]
async fn the_http_port_has_the_probes_for_anyone_and_the_metrics_for_users() {
    let fixture = fixture(&[]).await;
    for who in Who::CLIENTS {
        let metrics = if who >= Who::Ungranted { 200 } else { 401 };
        for (path, expected) in [
            ("/healthz", 200),
            ("/readyz", 200),
            ("/metrics", metrics),
            ("/", 404),
            ("/runnel.v1.Cluster/Survey", 404),
        ] {
            assert_eq!(
                get(&fixture.probes, path, who.authorization()).await.0,
                expected,
                "{path} as {who:?}"
            );
        }
    }
}

#[tokio::test]
async fn the_http_routes_admit_exactly_those_they_are_for() {
    let fixture = fixture(&[]).await;
    for (path, body, least) in [
        ("/v1/write/db/rows", "n\n1\n", Who::Granted),
        ("/v1/write/db/new", "n\n1\n", Who::System),
        ("/write?db=db", "rows n=1i", Who::Granted),
        ("/api/v2/write?bucket=db", "new n=1i", Who::System),
        ("/api/v3/write_lp?db=db", "rows n=1i\nnew n=1i", Who::System),
        ("/v1/sql", "SHOW STREAMS", Who::Ungranted),
        ("/v1/sql", "(scan all from db.rows)", Who::Granted),
        ("/v1/sql", "CREATE TOPIC made", Who::System),
    ] {
        for who in Who::CLIENTS {
            let expected = match who.expects(least, Code::Ok) {
                Code::Ok if path.starts_with("/v1") => 200,
                Code::Ok => 204,
                Code::Unauthenticated => 401,
                _ => 403,
            };
            let (status, body) = post_csv(&fixture.probes, path, body, who.authorization()).await;
            assert_eq!(status, expected, "{body:?} to {path} as {who:?}: {body}");
        }
    }
}
