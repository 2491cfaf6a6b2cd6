//! Tests of the write path on a cluster of one node.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use arrow::{
    array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, record_batch},
    datatypes::{self, DataType, Field},
};
use futures::future::join_all;
use runnel_auth::{Authorizer, Security};
use runnel_catalog::{Caller, Draft, Owner, PasswordHash, Stream, StreamSettings};
use runnel_cluster::Handlers;
use runnel_consensus::Outcome;
use runnel_env::{Env, Instant, Platform};
use runnel_error::{Reason, Result};
use runnel_model::{BadRows, Column, Grant, Incoming, Label, Retention, StreamName, ipc, text};
use runnel_partitions::Partitions;
use runnel_region::{KafkaSequence, RowShape};
use runnel_testing::TestCluster;
use runnel_text::write::Cells;
use runnel_write::{Destination, Session, Write};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::service::{Ingest, MAX_INLINE_BYTES};

mod type_check;

/// So many 8-byte values are too many for an async thread.
const MANY_ROWS: usize = MAX_INLINE_BYTES / 8 + 1;

/// The real platform, which also counts the work that it hands to blocking threads.
struct CountingPlatform {
    system: Env,
    blocking_jobs: Arc<AtomicUsize>,
}

impl Platform for CountingPlatform {
    fn now(&self) -> Instant {
        self.system.now()
    }

    fn unix_nanos(&self) -> i64 {
        self.system.unix_nanos()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill_with(|| self.system.random_bytes::<1>()[0]);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.blocking_jobs.fetch_add(1, Ordering::Relaxed);
        drop(self.system.blocking(work));
    }
}

struct Node {
    cluster: TestCluster,
    ingest: Ingest,
    /// Counts those of the service alone.
    blocking_jobs: Arc<AtomicUsize>,
}

impl Node {
    async fn start() -> Self {
        let mut cluster = TestCluster::open().await;
        let handles = &cluster.handles;
        let partitions = Partitions::new(handles);
        let mut handlers = Handlers::default();
        partitions.register(&mut handlers);
        let authorizer = Authorizer::new(Security::none(&handles.env), handles.catalog.clone());
        let blocking_jobs = Arc::<AtomicUsize>::default();
        let platform =
            CountingPlatform { system: Env::system(), blocking_jobs: blocking_jobs.clone() };
        let ingest =
            Ingest { env: Env::new(platform), ..Ingest::new(handles, partitions, authorizer) };
        cluster.start(handlers).await;
        Self { cluster, ingest, blocking_jobs }
    }

    /// A node with the stream `db.rows`, which has the tag `device` and the integer `n`.
    async fn with_stream(partitions: u32) -> Self {
        let node = Self::start().await;
        let catalog = &node.cluster.handles.catalog;
        catalog.transact(|draft| declare(draft, partitions, "int64")).await.unwrap();
        node
    }

    fn session(&self) -> impl Session {
        self.ingest.session(Caller::trusted())
    }

    async fn submit(&self, session: &mut impl Session, write: Write) -> Result<()> {
        session.submit(write, self.ingest.env.now()).await?.await
    }

    /// Writes a batch as a new writer.
    async fn write(&self, batch: RecordBatch) -> Result<()> {
        let write = Write { writer: self.ingest.env.new_uuid(), ..numbered(1, batch) };
        self.submit(&mut self.session(), write).await
    }

    fn stream(&self) -> Arc<Stream> {
        self.cluster.handles.catalog.local().stream(&name()).unwrap().clone()
    }

    /// The rows of `db.rows` as JSON, each with its `partition` and `offset`.
    async fn stored(&self) -> Vec<Value> {
        self.stored_in(&name()).await
    }

    async fn stored_in(&self, name: &StreamName) -> Vec<Value> {
        let handles = &self.cluster.handles;
        let stream = handles.catalog.local().stream(name).unwrap().clone();
        let mut rows = Vec::new();
        for partition in stream.partitions() {
            let region = handles.catalog.local().region_of(&stream, partition.index);
            let leader = handles.regions.leader(region).await.unwrap();
            let positions = 0..leader.state().log(partition).end;
            if positions.is_empty() {
                continue;
            }
            let shape = RowShape::of(&stream.layout.schema);
            for chunk in leader.payloads(partition).page(&positions, shape).unwrap() {
                let cells = Cells::of(&chunk.rows.batch).unwrap();
                for (index, offset) in chunk.rows.offsets.unwrap().iter().enumerate() {
                    let mut row: Value = serde_json::from_str(&cells.json_object(index)).unwrap();
                    row["partition"] = partition.index.into();
                    row["offset"] = offset.into();
                    rows.push(row);
                }
            }
        }
        rows
    }

    /// The stored values of `n`, sorted.
    async fn stored_numbers(&self) -> Vec<i64> {
        let rows = self.stored().await;
        let mut numbers = Vec::from_iter(rows.iter().map(|row| row["n"].as_i64().unwrap()));
        numbers.sort();
        numbers
    }

    /// The number of blocking jobs since the last call.
    fn take_blocking_jobs(&self) -> usize {
        self.blocking_jobs.swap(0, Ordering::Relaxed)
    }
}

fn name() -> StreamName {
    "db.rows".parse().unwrap()
}

fn owner(kind: &str) -> Owner {
    let [kind, namespace, name] = [kind, "default", "test"].map(|label| label.parse().unwrap());
    Owner { kind, namespace, name }
}

/// Declares `db.rows`, with the tag `device`, and `n` of type `kind`.
fn declare(draft: &mut Draft, partitions: u32, kind: &str) -> Result<()> {
    let columns = vec![Column::parse("device", "string", "tag")?, Column::parse("n", kind, "")?];
    let settings = StreamSettings {
        allows_new_columns: true,
        retention: Retention::UNLIMITED,
        watermark: Default::default(),
        input: Default::default(),
    };
    draft.declare_stream(&owner("Stream"), &name(), partitions, columns, settings)
}

/// A write to `db.rows`, always by the same writer.
fn numbered(sequence: u64, batch: RecordBatch) -> Write {
    Write { stream: name(), writer: Uuid::max(), sequence, batch, encoded: None }
}

/// A row for each `n`: at `n` milliseconds, from the device `d<n % 7>`.
fn numbers(range: Range<i64>) -> RecordBatch {
    let n: ArrayRef = Arc::new(Int64Array::from_iter_values(range.clone()));
    let devices = Arc::new(StringArray::from_iter_values(range.map(|n| format!("d{}", n % 7))));
    RecordBatch::try_from_iter([("time", n.clone()), ("device", devices), ("n", n)]).unwrap()
}

fn single_column(name: &str, values: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter([(name, values)]).unwrap()
}

#[tokio::test]
async fn a_repeated_sequence_is_acknowledged_and_not_stored_again() {
    let node = Node::with_stream(3).await;
    // The second session is the same writer after a reconnect.
    for sequences in [[1_i64, 2], [2, 3]] {
        let mut session = node.session();
        for sequence in sequences {
            let rows = numbers(sequence * 10..sequence * 10 + 10);
            node.submit(&mut session, numbered(sequence.cast_unsigned(), rows)).await.unwrap();
        }
    }
    assert_eq!(node.stored_numbers().await, Vec::from_iter(10..40));
}

#[tokio::test]
async fn a_writers_sequences_may_skip_a_partition() {
    let node = Node::with_stream(4).await;
    let mut session = node.session();
    // Each batch has one device, so each partition gets only some of the sequences.
    for n in 0..14_i64 {
        let write = numbered(n.cast_unsigned() * 3 + 1, numbers(n..n + 1));
        node.submit(&mut session, write).await.unwrap();
    }
    assert_eq!(node.stored_numbers().await, Vec::from_iter(0..14));
}

#[tokio::test]
async fn a_batch_is_refused_if_the_one_before_it_was_lost_and_both_can_be_sent_again() {
    let node = Node::with_stream(1).await;
    let mut session = node.session();
    node.submit(&mut session, numbered(1, numbers(0..1))).await.unwrap();
    // This stands in for a lost batch: the session counts it as sent, but it is not stored, because
    // the partition has had no first batch from this other writer.
    let lost = Write { writer: Uuid::nil(), ..numbered(2, numbers(1..2)) };
    node.submit(&mut session, lost).await.unwrap_err();

    let refusal = node.submit(&mut session, numbered(3, numbers(2..3))).await.unwrap_err();
    assert_eq!(refusal.reason, Reason::Unavailable);
    assert_eq!(node.stored_numbers().await, [0]);

    let mut session = node.session();
    node.submit(&mut session, numbered(2, numbers(1..2))).await.unwrap();
    node.submit(&mut session, numbered(3, numbers(2..3))).await.unwrap();
    assert_eq!(node.stored_numbers().await, [0, 1, 2]);
}

#[tokio::test]
async fn a_first_write_makes_the_stream_and_later_ones_add_columns() {
    let node = Node::start().await;
    let wider = record_batch!(("time", Int64, [5]), ("Note", Utf8, ["new"]), ("n", Float64, [5.0]));
    node.write(numbers(1..2)).await.unwrap();
    node.write(wider.unwrap()).await.unwrap();
    assert_eq!(
        node.stored().await,
        [
            json!({"partition": 0, "offset": 0, "event_time": "1970-01-01T00:00:00.001Z", "device": "d1", "n": 1, "note": null}),
            json!({"partition": 0, "offset": 1, "event_time": "1970-01-01T00:00:00.005Z", "device": null, "n": 5, "note": "new"}),
        ]
    );
}

#[tokio::test]
async fn a_tag_added_later_does_not_move_a_device() {
    let node = Node::with_stream(8).await;
    let first = record_batch!(("device", Utf8, ["a", "b", "c"]), ("n", Int64, [1, 2, 3])).unwrap();
    node.write(first.clone()).await.unwrap();
    let fields = [("device", "string", "tag"), ("site", "string", "tag"), ("n", "int64", "")]
        .map(|(name, kind, category)| Column::parse(name, kind, category).unwrap().arrow());
    let columns: Vec<ArrayRef> = vec![
        first["device"].clone(),
        Arc::new(StringArray::from(vec!["x", "y", "z"])),
        Arc::new(Int64Array::from(vec![11, 12, 13])),
    ];
    let schema = Arc::new(datatypes::Schema::new(fields.to_vec()));
    node.write(RecordBatch::try_new(schema, columns).unwrap()).await.unwrap();

    assert_eq!(node.stream().layout.schema.tags().len(), 2);
    let rows = node.stored().await;
    let partition_of = |n: i64| &rows.iter().find(|row| row["n"] == n).unwrap()["partition"];
    assert!((1..=3).all(|n| partition_of(n) == partition_of(n + 10)));
}

#[tokio::test]
async fn a_refused_batch_changes_neither_the_schema_nor_the_sessions_sequences() {
    let node = Node::with_stream(3).await;
    let before = node.stream();
    let mut session = node.session();
    let with_new_column = record_batch!(("extra", Int64, [1, 2]), ("n", Float64, [1.0, 1.5]));
    let with_known_columns = record_batch!(("n", Float64, [1.0, 1.5]));
    for (sequence, unfit) in [(1, with_new_column), (2, with_known_columns)] {
        let error =
            node.submit(&mut session, numbered(sequence, unfit.unwrap())).await.unwrap_err();
        assert_eq!(error.reason, Reason::Invalid);
        let expected = r#"cannot write to db.rows: column "n" is int64, but 1.5"#;
        assert!(error.message.starts_with(expected), "{error}");
    }
    assert_eq!(node.stream(), before);

    node.submit(&mut session, numbered(3, numbers(0..10))).await.unwrap();
    assert_eq!(node.stored_numbers().await, Vec::from_iter(0..10));
}

#[tokio::test]
async fn of_writers_that_race_to_add_a_column_the_one_with_another_type_adds_nothing() {
    let node = Node::with_stream(1).await;
    let batches = [
        record_batch!(("contested", Int64, [1]), ("of_first", Int64, [1])),
        record_batch!(("contested", Utf8, ["x"]), ("of_second", Int64, [1])),
        record_batch!(("unrelated", Int64, [1])),
    ];
    let outcomes = join_all(batches.map(|batch| node.write(batch.unwrap()))).await;

    let schema = &node.stream().layout.schema;
    let is_added = ["of_first", "of_second", "unrelated"].map(|name| schema.column(name).is_some());
    assert_eq!(Vec::from_iter(outcomes.iter().map(Result::is_ok)), is_added);
    assert!(is_added[0] != is_added[1] && is_added[2]);
    assert!(
        outcomes.into_iter().filter_map(Result::err).all(|error| error.reason == Reason::Invalid)
    );
}

#[tokio::test]
async fn a_small_batch_stays_on_the_async_thread_and_a_large_one_leaves_it_once() {
    let node = Node::with_stream(1).await;
    node.write(numbers(0..10)).await.unwrap();
    assert_eq!(node.take_blocking_jobs(), 0);

    let integers = Int64Array::from_value(7, MANY_ROWS);
    let to_convert = Float64Array::from_value(7.0, MANY_ROWS);
    for values in [Arc::new(integers) as ArrayRef, Arc::new(to_convert)] {
        node.write(single_column("n", values)).await.unwrap();
        assert_eq!(node.take_blocking_jobs(), 1);
    }
    let stream = node.stream();
    let region = node.cluster.handles.catalog.local().region_of(&stream, 0);
    let state = node.cluster.handles.regions.current_state(region).await.unwrap();
    let log = state.log(stream.partitions().next().unwrap());
    assert!(log.stored_bytes < log.bytes / 2, "{log:?}");
}

#[tokio::test]
async fn a_large_batch_is_converted_off_the_async_thread_whatever_it_needs() {
    let node = Node::with_stream(1).await;
    // These are refused while they are converted, so their one job cannot have been the compression.
    let fractions: ArrayRef = Arc::new(Float64Array::from_value(1.5, MANY_ROWS));
    let widening = [("n", fractions.clone()), ("extra", fractions.clone())];
    // The cells of this one are far larger than the integers that they would become.
    let guess = HashMap::from([(text::GUESS_KEY.to_owned(), "int64".to_owned())]);
    let schema =
        datatypes::Schema::new(vec![Field::new("n", DataType::Utf8, true).with_metadata(guess)]);
    let cells = StringArray::from(vec!["x".repeat(MAX_INLINE_BYTES)]);
    for batch in [
        single_column("n", fractions),
        RecordBatch::try_from_iter(widening).unwrap(),
        RecordBatch::try_new(Arc::new(schema), vec![Arc::new(cells)]).unwrap(),
    ] {
        assert_eq!(node.write(batch).await.unwrap_err().reason, Reason::Invalid);
        assert_eq!(node.take_blocking_jobs(), 1);
    }
}

#[tokio::test]
async fn a_batch_whose_client_has_hung_up_keeps_its_budget_until_the_work_on_it_ends() {
    let node = Node::with_stream(1).await;
    let memory = node.ingest.env.memory();
    let admitted = node.ingest.admit(MAX_INLINE_BYTES + 1).await.unwrap();
    let (finish, finished) = std::sync::mpsc::channel::<()>();

    let work = node.ingest.compute(&admitted, move || Ok(finished.recv()));
    assert!(futures::poll!(Box::pin(work)).is_pending());
    drop(admitted);
    assert!(memory.reserved_bytes() > MAX_INLINE_BYTES);

    drop(finish);
    while memory.reserved_bytes() > 0 {
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn the_clients_encoding_is_stored_only_if_the_batch_needs_no_change() {
    let node = Node::with_stream(1).await;
    let schema = &node.stream().layout.schema;
    let as_stored = |batch| Incoming::new(&batch)?.conform(schema, Default::default(), 0);
    // Each encoding holds other rows than its batch, which shows which of the two was stored.
    let mut session = node.session();
    for (sequence, batch, encoded_rows) in
        [(1, as_stored(numbers(1..2)).unwrap(), 10..11), (2, numbers(2..3), 20..21)]
    {
        let encoded = ipc::encode(&as_stored(numbers(encoded_rows)).unwrap()).ok();
        node.submit(&mut session, Write { encoded, ..numbered(sequence, batch) }).await.unwrap();
    }
    assert_eq!(node.stored_numbers().await, [2, 10]);
}

#[tokio::test]
async fn a_reader_may_describe_a_stream_but_not_write_to_it_nor_describe_another() {
    let node = Node::with_stream(1).await;
    let user = Label::of_user("ada").unwrap();
    let password = PasswordHash::from_phc("never checked".into());
    let declare = node.cluster.handles.catalog.transact(|draft| {
        let grants = vec![Grant::parse(&["SELECT"], "db", "rows")?];
        draft.declare_user(&owner("User"), &user, Some(password.clone()), (false, false), grants)
    });
    declare.await.unwrap();
    let ada = Caller::new(user, &password);

    assert!(node.ingest.describe(&ada, &name()).await.unwrap().schema.is_some());
    let other = node.ingest.describe(&ada, &"db.other".parse().unwrap()).await;
    assert_eq!(other.err().unwrap().reason, Reason::PermissionDenied);
    let written = node.submit(&mut node.ingest.session(ada), numbered(1, numbers(0..1))).await;
    assert_eq!(written.unwrap_err().reason, Reason::PermissionDenied);
    assert!(node.stored().await.is_empty());
}

#[tokio::test]
async fn a_kafka_producers_retry_gets_its_first_offset_and_a_gap_is_refused() {
    let node = Node::with_stream(2).await;
    let catalog = node.cluster.handles.catalog.local();
    let produce = async |first: i32| {
        let sequence = KafkaSequence { writer: Uuid::max(), epoch: 0, sequence: first, rows: 2 };
        let rows = Incoming::new(&numbers(first.into()..i64::from(first) + 2)).unwrap();
        let queued = node.ingest.produce(&catalog, &node.stream(), 1, sequence, rows).await;
        queued.unwrap().await.unwrap()
    };
    assert_eq!(produce(0).await, Outcome::StoredAt(0));
    assert_eq!(produce(2).await, Outcome::StoredAt(2));
    assert_eq!(produce(0).await, Outcome::StoredAt(0));
    assert_eq!(produce(6).await, Outcome::Stale);
    assert_eq!(node.stored_numbers().await, [0, 1, 2, 3]);
    assert!(node.stored().await.iter().all(|row| row["partition"] == 1));
}

#[tokio::test]
async fn bad_rows_are_set_aside_once_however_often_their_batch_is_sent() {
    let node = Node::with_stream(2).await;
    let batch = record_batch!(("n", Float64, [1.0, 1.5, 2.0])).unwrap();
    assert_eq!(node.write(batch.clone()).await.unwrap_err().reason, Reason::Invalid);
    for _ in 0..2 {
        let write = numbered(1, BadRows::SetAside.state_in(batch.clone()));
        let submitted = node.session().submit(write, node.ingest.env.now()).await.unwrap();
        assert_eq!(submitted.set_aside_rows, 1);
        submitted.await.unwrap();
    }
    assert_eq!(node.stored_numbers().await, [1, 2]);
    let rejected = node.stored_in(&name().rejected()).await;
    let [row] = &rejected[..] else { panic!("{rejected:?}") };
    assert_eq!(
        [&row["source"], &row["reason"], &row["row"]],
        ["db.rows", "invalid", r#"{"n":1.5}"#]
    );
}

#[tokio::test]
async fn bad_rows_alone_create_no_stream_and_hide_no_other_streams_bad_rows() {
    let node = Node::start().await;
    let batch = BadRows::SetAside.state_in(record_batch!(("time", Int64, [i64::MAX])).unwrap());
    for (stream, sequence) in [("db.one", 9), ("db.other", 1)] {
        let write = Write { stream: stream.parse().unwrap(), ..numbered(sequence, batch.clone()) };
        node.submit(&mut node.session(), write).await.unwrap();
    }
    assert_eq!(node.stored_in(&name().rejected()).await.len(), 2);
    assert_eq!(node.cluster.handles.catalog.local().streams.count(), 1);

    let forged = Write { stream: name().rejected(), ..numbered(1, numbers(0..1)) };
    let refusal = node.submit(&mut node.session(), forged).await.unwrap_err();
    assert!(refusal.message.contains("can only be read"));
}
