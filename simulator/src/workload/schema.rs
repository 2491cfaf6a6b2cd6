//! The streams, definitions and topics, and the rows that go into them.
//!
//! A row is a number `n`. Its time is `n` milliseconds, and its device follows from `n` too.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray},
    datatypes::{Int64Type, Schema},
};
use runnel_model::Column;
use runnel_proto::{StreamDeclaration, declare_request::Declaration};

use crate::{history, workload::client::Client};

/// Each writer's numbers start at a multiple of this.
const WRITER_SPAN: i64 = 1_000_000;
const DEVICES_PER_WRITER: i64 = 5;
/// More partitions than any stream starts with.
pub(crate) const FIRST_RAISE: u32 = 5;
/// What the stream `brief` keeps, and what its topic holds beyond that.
pub(crate) const BRIEF_BYTES: i64 = 4_000;

/// Rows change region once on their way to `by_digit`, and twice on their way to `overall`. The
/// writers' times are far apart, so most rows are late, and must correct their windows.
const DEFINITIONS: [(&str, &str); 4] = [
    ("by_digit", "by_digit := rows -> (aggregate count(*) as c, sum(n) as s by n % 10 as k)"),
    (
        "overall",
        "latest := rows -> (store table by device); overall := latest -> (aggregate count(*) as c, sum(n) as s)",
    ),
    (
        "paired",
        "paired := (join rows with rows by n = n within 0ms) -> (aggregate count(*) as c, sum(l_n) as s)",
    ),
    (
        "windows",
        "windows := rows -> (aggregate count(*) as c, sum(n) as s by n % 3 as k size 20ms hop 10ms window_cols true)",
    ),
];
const TOPICS: &str = "
    CREATE TOPIC live WITH ('mode' = 'incremental', 'table' = 'rows');
    CREATE TOPIC replayed WITH ('mode' = 'live', 'table' = 'rows');
    CREATE TOPIC sampled WITH ('mode' = 'live', 'table' = 'rows', 'processor' = 'changing-value-sampling-processor');
    CREATE TOPIC hasty WITH ('mode' = 'live', 'table' = 'brief', 'retention.bytes' = '4000');
    CREATE TOPIC past WITH ('mode' = 'snapshot', 'table' = 'rows');";

/// Each seed draws its own number of partitions, and some of the definitions. Returns their tables.
pub(crate) async fn define(client: &Client) -> Vec<&'static str> {
    let partitions = client.pick(1..FIRST_RAISE.into()) as u32;

    let brief =
        StreamDeclaration { retention_bytes: Some(BRIEF_BYTES), ..stream("brief", partitions) };
    for stream in [rows(partitions), brief] {
        assert_eq!(
            client.declare("Stream", &stream.table.clone(), Declaration::Stream(stream)).await,
            None
        );
    }
    let drawn = DEFINITIONS.into_iter().filter(|_| client.pick(0..3) == 0);
    let (tables, statements): (_, Vec<_>) = drawn.unzip();
    for statement in statements.into_iter().chain([TOPICS]) {
        client.sql(statement).await;
    }
    tables
}

pub(crate) fn rows(partitions: u32) -> StreamDeclaration {
    StreamDeclaration { watermark_idle_timeout: "1ms".into(), ..stream("rows", partitions) }
}

fn stream(table: &str, partitions: u32) -> StreamDeclaration {
    let column = |name: &str, kind: &str, category: &str| runnel_proto::Column {
        name: name.into(),
        r#type: kind.into(),
        category: category.into(),
    };
    StreamDeclaration {
        database: "default".into(),
        table: table.into(),
        partitions,

        columns: vec![column("device", "string", "tag"), column("n", "int64", "")],
        ..StreamDeclaration::default()
    }
}

pub(crate) fn first_row_of(writer: i64) -> i64 {
    writer * WRITER_SPAN
}

pub(crate) fn device_of(n: i64) -> i64 {
    n / WRITER_SPAN * DEVICES_PER_WRITER + n % DEVICES_PER_WRITER
}

pub(crate) fn batch_of(rows: impl IntoIterator<Item = i64>) -> RecordBatch {
    let n = Int64Array::from_iter_values(rows);
    let devices =
        StringArray::from_iter_values(n.values().iter().map(|n| format!("d{}", device_of(*n))));
    let columns = [("time", "int64", ""), ("device", "string", "tag"), ("n", "int64", "")];
    let fields =
        columns.map(|(name, kind, category)| Column::parse(name, kind, category).unwrap().arrow());
    let columns: Vec<ArrayRef> = vec![Arc::new(n.clone()), Arc::new(devices), Arc::new(n)];
    RecordBatch::try_new(Arc::new(Schema::new(fields.to_vec())), columns).unwrap()
}

/// The values of an integer column that a client has read. They become part of the history.
pub(crate) fn column(batches: &[RecordBatch], name: &str) -> Vec<i64> {
    let values = batches.iter().map(|batch| batch[name].as_primitive::<Int64Type>().values());
    values.inspect(|values| history::record(values.inner())).flatten().copied().collect()
}
