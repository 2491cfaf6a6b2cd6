//! Data as release 0.1.0 stored it. It is spelled out value by value, so that it cannot follow a
//! change to today's types. The comments give 0.1.0's fields.

use bytes::Bytes;
use rmpv::Value::{self, Nil};
use runnel_consensus::{Import, Page, ReplicaId};
use runnel_model::{Id, PartitionId};
use runnel_storage::{Changes, Durability, Namespace, Space, Store};

pub(super) const CATALOG: ReplicaId = ReplicaId(1);
pub(super) const REGION: ReplicaId = ReplicaId(2);
pub(super) const PARTITION: PartitionId = PartitionId { stream: Id(1), index: 0, copy_for: None };
pub(super) const KAFKA_READER: Id = Id(9);
/// More records than a migration commits at once.
pub(super) const MANY_RECORDS: u64 = 1_100;

const UUID: [u8; 16] = [7; 16];
const LAST_ID: u64 = 2_000;

/// A struct, a tuple or a list.
macro_rules! array {
    ($($item:expr),* $(,)?) => { Value::Array(vec![$(Value::from($item)),*]) };
}

fn variant(name: &str, contents: Value) -> Value {
    Value::Map(vec![(name.into(), contents)])
}

fn encode(value: &Value) -> Bytes {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, value).unwrap();
    bytes.into()
}

fn schema() -> Value {
    array![array!["event_time", "Timestamp", "Field"], array!["device", "String", "Tag"]]
}

/// id, name, owner, layout, first_region, origin, retention, expired_before_nanos, watermark,
/// serves_kafka
fn stream(id: u64, table: &str) -> Value {
    let stream = array![
        id,
        array!["db", table],
        array!["Stream", "default", table],
        array!["Stored", schema(), array![1, array!["device"]], true],
        0,
        variant("Written", array![true, true]),
        array![Nil, 60_000],
        i64::MIN,
        array![array![1, 0], array![60, 0], false],
        false,
    ];
    array![id, variant("Stream", stream)]
}

/// id, group, consumers (instance, topics, timeout)
fn roster(id: u64, group: &str) -> Value {
    let consumer = array![&UUID[..], array!["topic"], array![30, 0]];
    let consumers = Value::Map(vec![("consumer".into(), consumer)]);
    array![id, variant("Roster", array![id, group, consumers])]
}

/// id, group, user, is_self_made
fn tenancy(id: u64, group: &str) -> Value {
    array![id, variant("Tenancy", array![id, group, "ann", true])]
}

/// size, replication_factor, members (token, ordinal, address), placements, last_seat
fn topology(address: &str) -> Value {
    let members = Value::Map(vec![(CATALOG.0.into(), array![&UUID[..], 0, address])]);
    let placement =
        |replica: ReplicaId| array![1, true, array![array![replica.0, CATALOG.0]], array![]];
    let placements = Value::Map(vec![
        ("Catalog".into(), placement(CATALOG)),
        (variant("Region", 0.into()), placement(REGION)),
    ]);
    array![1, 1, members, placements, REGION.0]
}

/// version, last_id, cluster (id, regions, precision), transaction
fn header(version: u64) -> Value {
    array![version, LAST_ID, array![&UUID[..], 1, "Milliseconds"], &UUID[..]]
}

/// The catalog's state at version 1. Its stream, group and address are all named `applied`.
pub(super) fn catalog_page() -> Page {
    let mut records = vec![stream(1, "applied"), roster(2, "applied"), tenancy(3, "applied")];
    records.push(roster(4, "removed"));
    records.extend((100..100 + MANY_RECORDS).map(|id| tenancy(id, &format!("group{id}"))));
    let records = records.iter().map(|record| {
        let key = [&b"r"[..], &record[0].as_u64().unwrap().to_be_bytes()].concat();
        (key.into(), encode(record))
    });
    let mut page = Page::default();
    page.records.push(("h".into(), encode(&header(1))));
    page.records.extend(records);
    page.records.push(("t".into(), encode(&topology("applied"))));
    page
}

/// The transactions to versions 2 and 3. What they add is named `logged`.
fn catalog_commands() -> Vec<Value> {
    let added = array![stream(5, "logged"), roster(6, "logged"), tenancy(7, "logged")];
    vec![
        array![header(2), added, topology("logged")],
        array![header(3), array![array![4, Nil]], Nil],
    ]
}

/// Two table rows, which were written at the times 1 and 5.
fn region_page() -> Page {
    let row = |key: &str, nanos: i64| {
        let key = [&b"p"[..], &PARTITION.to_bytes(), b"t", key.as_bytes()].concat();
        (key.into(), nanos.to_be_bytes().to_vec().into())
    };
    Page { records: vec![row("expired", 1), row("kept", 5)], payloads: Vec::new() }
}

/// Each renamed command, among some that kept their names.
fn region_commands() -> Vec<Value> {
    let partition = || array![PARTITION.stream.0, PARTITION.index, Nil];
    let producer = array![variant("Client", UUID[..].into()), 1, 0];
    let three_rows = array![0, array![3, 100, 100, 2, array![10, 30], Nil]];
    let append = array![partition(), "Lasting", producer, array![three_rows]];
    let append = variant("Append", array![10, array![append]]);
    // This step is stale. Its text fills a page of the log, so that the log takes several commits.
    let skipped = array![0, 0, "x".repeat(4 << 20)];
    let step = array![8, partition(), 99, array![0, 0], Nil, Nil, 0, skipped];
    let producer_key = [&PARTITION.to_bytes()[..], &UUID].concat();
    let offset = array![KAFKA_READER.0, partition(), array![2, "metadata", 2, 10]];
    let commands = [
        append.clone(),
        append.clone(),
        variant("Advance", array![array![partition(), array![30, 20, 1]]]),
        variant("Bookmark", array![offset]),
        variant("Step", array![10, step]),
        variant("Sweep", array![partition(), array![&b"expired"[..], &b"kept"[..]], 3]),
        variant("ForgetClients", array![11, array![producer_key]]),
        append,
    ];
    commands.map(|command| array![3, command]).into()
}

/// Writes a replica that is its group's only voter. Its log holds `commands`, none of them applied.
async fn write_replica(store: &Store, replica: ReplicaId, state: Page, commands: Vec<Value>) {
    let import = Import::new(store, replica).await.unwrap();
    import.add(state).await.unwrap();
    import.bootstrap(0, "").await.unwrap();

    let leader = |term: u64| array![term, replica.0];
    let mut log = Changes::new(replica.namespace(), Space::Log);
    // The last purged entry, and the vote.
    log.put("p", encode(&array![leader(0), 0]));
    log.put("v", encode(&array![leader(1), true]));
    let proposal = |command| variant("Normal", array![&encode(command)[..], array![]]);
    let payloads = ["Blank".into()].into_iter().chain(commands.iter().map(proposal));
    for (index, payload) in (1_u64..).zip(payloads) {
        let key = [&b"e"[..], &index.to_be_bytes()].concat();
        log.put(key, encode(&array![array![leader(1), index], payload]));
    }
    store.write(log, Durability::Synced).await.unwrap();
}

pub(super) async fn write_node(store: &Store) {
    write_replica(store, CATALOG, catalog_page(), catalog_commands()).await;
    write_replica(store, REGION, region_page(), region_commands()).await;
}

/// Writes a forwarder that knows many streams, and that `db.missing` does not exist.
pub(super) async fn write_forwarder(store: &Store) {
    let mut changes = Changes::new(Namespace(0), Space::Log);
    for number in 0..MANY_RECORDS {
        // schema, refuses_new_columns
        changes.put(format!("sdb.t{number}"), encode(&array![schema(), true]));
    }
    changes.put("sdb.missing", encode(&Nil));
    // A producer's state has two fields as well, and must not gain a third.
    changes.put("mproducer", encode(&array![4, 10]));
    store.write(changes, Durability::Synced).await.unwrap();
}
