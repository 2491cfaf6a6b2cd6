//! A node with the services that it takes to define, feed and query pipelines.

use std::{fmt::Debug, sync::Arc, time::Duration};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use runnel_auth::{Authorizer, Security};
use runnel_catalog::{Caller, Owner};
use runnel_cluster::{Handlers, LeaderWork};
use runnel_consume::ConsumerGroups;
use runnel_error::{Error, Result};
use runnel_ingest::Ingest;
use runnel_model::{Column, time};
use runnel_partitions::Partitions;
use runnel_proto::{PipelineDeclaration, StreamDeclaration, declare_request::Declaration};
use runnel_query::{Queries, Script};
use runnel_resources::DeclaredResources;
use runnel_status::Reporter;
use runnel_testing::TestCluster;
use runnel_text::write::Cells;
use runnel_write::{Destination, Session, Write};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::service::Pipelines;

/// Far longer than anything should take. It only keeps a broken test from hanging.
pub(super) const TIMEOUT: Duration = Duration::from_mins(1);

pub(super) struct Node {
    pub(super) cluster: TestCluster,
    pub(super) pipelines: Pipelines,
    ingest: Ingest,
    queries: Queries,
    resources: DeclaredResources,
}

impl Node {
    pub(super) async fn start() -> Self {
        Self::start_with(true).await
    }

    /// A node that takes no step and moves no watermark by itself.
    pub(super) async fn start_idle() -> Self {
        Self::start_with(false).await
    }

    /// A node with the stream `db.rows`, which has the columns of [`numbers`].
    pub(super) async fn with_stream(partitions: u32) -> Self {
        let node = Self::start().await;
        node.declare_stream(rows(partitions)).await;
        node
    }

    async fn start_with(runs_pipelines: bool) -> Self {
        let mut cluster = TestCluster::open().await;
        let handles = &cluster.handles;
        let surveyor = cluster.cluster.surveyor.clone();
        let authorizer = Authorizer::new(Security::none(&handles.env), handles.catalog.clone());
        let pipelines = Pipelines::new(handles);
        let partitions = Partitions::new(handles);
        let ingest = Ingest::new(handles, partitions.clone(), authorizer.clone());
        let groups = ConsumerGroups::new(handles, partitions.clone(), authorizer.clone());
        let mut handlers = Handlers::default();
        pipelines.register(&mut handlers);
        partitions.register(&mut handlers);
        groups.register(&mut handlers);

        let health = cluster.cluster.health.clone();
        let reporter =
            Reporter::new(handles, groups.clone(), authorizer.clone(), health, surveyor.clone());
        let queries = Queries::new(
            handles,
            partitions.clone(),
            groups.clone(),
            reporter.clone(),
            authorizer.clone(),
        );
        let resources =
            DeclaredResources::new(handles, partitions, groups, reporter, authorizer, surveyor);

        let runner = pipelines.clone();
        let work: LeaderWork = Arc::new(move |leader| {
            let runner = runner.clone();
            async move {
                if runs_pipelines {
                    runner.lead(&leader).await;
                }
            }
            .boxed()
        });
        cluster.start_with(handlers, work).await;
        Self { cluster, pipelines, ingest, queries, resources }
    }

    /// Declares a Stream resource that is named after its table.
    pub(super) async fn declare_stream(&self, stream: StreamDeclaration) {
        let owner = owner("Stream", &stream.table);
        self.declare(&owner, Declaration::Stream(stream)).await.unwrap();
    }

    /// Declares the Pipeline `p`. Fails with the problem in its status, even if it only waits.
    pub(super) async fn pipeline(&self, definition: &str) -> Result<()> {
        self.declare_pipeline(definition, false).await
    }

    pub(super) async fn paused_pipeline(&self, definition: &str) {
        self.declare_pipeline(definition, true).await.unwrap();
    }

    async fn declare_pipeline(&self, definition: &str, paused: bool) -> Result<()> {
        let pipeline = PipelineDeclaration {
            database: "db".into(),
            definition: definition.into(),
            paused,
            ..Default::default()
        };
        self.declare(&owner("Pipeline", "p"), Declaration::Pipeline(pipeline)).await
    }

    async fn declare(&self, owner: &Owner, declaration: Declaration) -> Result<()> {
        match self.resources.declare(owner, &declaration, None).await.unwrap().problem {
            Some(problem) => Err(Error { reason: problem.reason(), message: problem.message }),
            None => Ok(()),
        }
    }

    /// Deletes the Pipeline `p`, and retains its outputs.
    pub(super) async fn release_pipeline(&self) {
        self.resources.release(&owner("Pipeline", "p"), false).await.unwrap();
    }

    /// Deletes a Stream resource with its rows.
    pub(super) async fn delete_stream(&self, table: &str) -> Result<()> {
        self.resources.release(&owner("Stream", table), true).await
    }

    pub(super) async fn try_write(&self, table: &str, batch: RecordBatch) -> Result<()> {
        let env = self.ingest.env();
        let stream = format!("db.{table}").parse()?;
        let write = Write { stream, writer: env.new_uuid(), sequence: 1, batch, encoded: None };
        self.ingest.session(Caller::trusted()).submit(write, env.now()).await?.await
    }

    /// Writes each batch to `db.rows`.
    pub(super) async fn write(&self, batches: impl IntoIterator<Item = RecordBatch>) {
        for batch in batches {
            self.try_write("rows", batch).await.unwrap();
        }
    }

    /// Writes one batch of `time,id,site,n`, with spaces between the rows. An empty cell is null.
    pub(super) async fn write_source(&self, table: &str, rows: &str) {
        let cells = |column: usize| {
            rows.split(' ')
                .map(move |row| row.split(',').nth(column).filter(|cell| !cell.is_empty()))
        };
        let texts = |column| Arc::new(StringArray::from_iter(cells(column))) as ArrayRef;
        let integers = |column| {
            let values = cells(column).map(|cell| cell.map(|cell| cell.parse::<i64>().unwrap()));
            Arc::new(Int64Array::from_iter(values)) as ArrayRef
        };
        let columns =
            [("time", integers(0)), ("id", texts(1)), ("site", texts(2)), ("n", integers(3))];
        self.try_write(table, RecordBatch::try_from_iter(columns).unwrap()).await.unwrap();
    }

    /// Runs statements in the database `db`, and returns the rows of their results as JSON.
    pub(super) async fn try_sql(&self, statements: &str) -> Result<Vec<Value>> {
        let script = Script::parse(statements.into(), "db".into())?;
        let batches: Vec<_> =
            self.queries.execute_all(Caller::trusted(), script).try_collect().await?;
        let json = batches.iter().map(|(_, batch)| Cells::of(batch).unwrap().json_lines()).join("");
        Ok(json.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    pub(super) async fn sql(&self, statements: &str) -> Vec<Value> {
        self.try_sql(statements).await.unwrap()
    }

    /// One integer column of a query's result.
    pub(super) async fn column(&self, query: &str, name: &str) -> Vec<i64> {
        self.sql(query).await.iter().map(|row| row[name].as_i64().unwrap()).collect()
    }

    /// One column of `show(name)`.
    pub(super) async fn shown(&self, name: &str, column: &str) -> Value {
        self.sql(&format!("show({name})")).await[0][column].clone()
    }

    /// Waits until a query gives `expected`, which has commas between cells, spaces between rows, and
    /// times in milliseconds.
    pub(super) async fn await_lines(&self, query: &str, expected: &str) {
        let cell = |value: &Value| match value.as_str() {
            Some(text) => time::parse_calendar(text)
                .map_or(text.to_owned(), |nanos| (nanos / 1_000_000).to_string()),
            None => value.to_string(),
        };
        let line = |row: &Value| row.as_object().unwrap().values().map(cell).join(",");
        let mut seen = String::new();
        let has_come = eventually(async || {
            seen = self.sql(query).await.iter().map(line).join(" ");
            seen == expected
        });
        assert!(has_come.await, "{query} gave {seen:?}, and never {expected:?}");
    }

    /// Waits until no pipeline lags. One listing is not a snapshot of all regions, and could miss rows
    /// that are passing between two of them, so this waits for two in a row without lag.
    pub(super) async fn await_pipelines(&self) {
        let is_idle = async || {
            let streams = self.sql("SHOW STREAMS").await;
            streams.iter().all(|row| row["LagRows"].as_u64().unwrap_or(0) == 0)
        };
        assert!(eventually(async || is_idle().await && is_idle().await).await, "pipelines lag");
    }
}

/// Returns whether the condition came to hold within [`TIMEOUT`].
async fn eventually(mut condition: impl AsyncFnMut() -> bool) -> bool {
    let wait = async {
        while !condition().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(TIMEOUT, wait).await.is_ok()
}

#[track_caller]
pub(super) fn assert_fails(outcome: Result<impl Debug>, message: &str) {
    let error = outcome.unwrap_err();
    assert!(error.message.contains(message), "expected {message:?} in {error:?}");
}

fn owner(kind: &str, name: &str) -> Owner {
    let [kind, namespace, name] = [kind, "default", name].map(|label| label.parse().unwrap());
    Owner { kind, namespace, name }
}

/// A stream in `db`. Each column is its name, type and category.
pub(super) fn stream(table: &str, partitions: u32, columns: &[[&str; 3]]) -> StreamDeclaration {
    let column = |column: &[&str; 3]| {
        let [name, r#type, category] = column.map(String::from);
        runnel_proto::Column { name, r#type, category }
    };
    StreamDeclaration {
        database: "db".into(),
        table: table.into(),
        partitions,
        columns: columns.iter().map(column).collect(),
        allow_new_columns: true,
        ..Default::default()
    }
}

/// `db.rows`, with the columns of [`numbers`].
pub(super) fn rows(partitions: u32) -> StreamDeclaration {
    stream("rows", partitions, &[["device", "string", "tag"], ["n", "int64", ""]])
}

/// A stream with the columns of [`Node::write_source`].
pub(super) fn source(table: &str, partitions: u32) -> StreamDeclaration {
    stream(
        table,
        partitions,
        &[["id", "string", "tag"], ["site", "string", ""], ["n", "int64", ""]],
    )
}

/// A row for each `n`: at `n` milliseconds, from the device `d<n % 7>`.
pub(super) fn numbers(range: impl IntoIterator<Item = i64>) -> RecordBatch {
    let n = Int64Array::from_iter_values(range);
    let devices = StringArray::from_iter_values(n.values().iter().map(|n| format!("d{}", n % 7)));
    let fields = [("time", "int64", ""), ("device", "string", "tag"), ("n", "int64", "")]
        .map(|(name, kind, category)| Column::parse(name, kind, category).unwrap().arrow());
    let schema = arrow::datatypes::Schema::new(fields.to_vec());
    let columns: Vec<ArrayRef> = vec![Arc::new(n.clone()), Arc::new(devices), Arc::new(n)];
    RecordBatch::try_new(Arc::new(schema), columns).unwrap()
}

/// [`numbers`] from 0, ten in a batch.
pub(super) fn tens(count: i64) -> impl Iterator<Item = RecordBatch> {
    (0..count).map(|batch| numbers(batch * 10..batch * 10 + 10))
}
