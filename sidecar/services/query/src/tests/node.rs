//! A node with the services that statements need. It also runs pipelines, which fill the tables.

use std::{fmt::Debug, sync::Arc, time::Duration};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use runnel_auth::{Authorizer, Security};
use runnel_catalog::{Caller, Draft, Owner, PasswordHash, StreamSettings};
use runnel_cluster::{Handlers, LeaderWork};
use runnel_consume::ConsumerGroups;
use runnel_error::Result;
use runnel_model::{Column, Grant, Label, Retention};
use runnel_partitions::Partitions;
use runnel_pipeline::Pipelines;
use runnel_status::Reporter;
use runnel_testing::TestCluster;
use runnel_text::write::Cells;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{
    script::{Output, Script},
    service::Queries,
};

pub(super) struct Node {
    pub(super) cluster: TestCluster,
    pub(super) queries: Queries,
}

impl Node {
    pub(super) async fn start() -> Self {
        let mut cluster = TestCluster::open().await;
        let handles = &cluster.handles;
        let authorizer = Authorizer::new(Security::none(&handles.env), handles.catalog.clone());
        let pipelines = Pipelines::new(handles);
        let partitions = Partitions::new(handles);
        let groups = ConsumerGroups::new(handles, partitions.clone(), authorizer.clone());
        let mut handlers = Handlers::default();
        pipelines.register(&mut handlers);
        partitions.register(&mut handlers);
        groups.register(&mut handlers);

        let health = cluster.cluster.health.clone();
        let surveyor = cluster.cluster.surveyor.clone();
        let reporter = Reporter::new(handles, groups.clone(), authorizer.clone(), health, surveyor);
        let queries = Queries::new(handles, partitions, groups, reporter, authorizer);
        let work: LeaderWork = Arc::new(move |leader| {
            let pipelines = pipelines.clone();
            async move { pipelines.lead(&leader).await }.boxed()
        });
        cluster.start_with(handlers, work).await;
        Self { cluster, queries }
    }

    /// A node with the stream `db.rows`, which has the tag `device` and the integer `n`.
    pub(super) async fn with_stream(partitions: u32) -> Self {
        let node = Self::start().await;
        node.change(|draft| {
            let columns =
                vec![Column::parse("device", "string", "tag")?, Column::parse("n", "int64", "")?];
            let settings = StreamSettings {
                allows_new_columns: true,
                retention: Retention::UNLIMITED,
                watermark: Default::default(),
                input: Default::default(),
            };
            let name = "db.rows".parse()?;
            draft.declare_stream(&owner("Stream", "rows"), &name, partitions, columns, settings)
        })
        .await;
        node
    }

    pub(super) async fn change(&self, change: impl Fn(&mut Draft) -> Result<()>) {
        self.cluster.handles.catalog.transact(change).await.unwrap();
    }

    /// Declares the user `ada` with SELECT on these tables of `db` alone, and returns her as a caller.
    pub(super) async fn reader_of(&self, tables: &[&str]) -> Caller {
        let name = Label::of_user("ada").unwrap();
        let password = PasswordHash::from_phc("never checked".into());
        self.change(|draft| {
            let grants = tables.iter().map(|table| Grant::parse(&["SELECT"], "db", table));
            let password = Some(password.clone());
            let owner = owner("User", "ada");
            draft.declare_user(&owner, &name, password, (false, false), grants.try_collect()?)
        })
        .await;
        Caller::new(name, &password)
    }

    /// Writes a row to `db.rows` for each `n`, from the device `d<n % 7>`.
    pub(super) async fn write(&self, range: impl IntoIterator<Item = i64>) {
        let n = Int64Array::from_iter_values(range);
        let devices = n.values().iter().map(|n| format!("d{}", n % 7));
        let devices: ArrayRef = Arc::new(StringArray::from_iter_values(devices));
        let batch = RecordBatch::try_from_iter([("device", devices), ("n", Arc::new(n))]);
        self.cluster.write("db.rows", &batch.unwrap()).await;
    }

    /// Starts one statement, and reads none of its output.
    pub(super) async fn open(&self, caller: &Caller, statement: &str) -> Output {
        let script = Script::parse(statement.into(), "db".into()).unwrap();
        self.queries.execute(caller, &script, 0).await.unwrap()
    }

    /// Runs statements in the database `db`, and returns the rows of their results as JSON.
    pub(super) async fn sql_as(&self, caller: &Caller, statements: &str) -> Result<Vec<Value>> {
        let script = Script::parse(statements.into(), "db".into())?;
        let batches: Vec<_> =
            self.queries.execute_all(caller.clone(), script).try_collect().await?;
        let json = batches.iter().map(|(_, batch)| Cells::of(batch).unwrap().json_lines()).join("");
        Ok(json.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    pub(super) async fn try_sql(&self, statements: &str) -> Result<Vec<Value>> {
        self.sql_as(&Caller::trusted(), statements).await
    }

    pub(super) async fn sql(&self, statements: &str) -> Vec<Value> {
        self.try_sql(statements).await.unwrap()
    }

    /// The column `n` of a query's result.
    pub(super) async fn numbers(&self, query: &str) -> Vec<i64> {
        let rows = self.sql(&format!("{query} -> (project n)")).await;
        rows.iter().map(|row| row["n"].as_i64().unwrap()).collect()
    }

    /// Waits until a definition has produced so many rows.
    pub(super) async fn await_output(&self, name: &str, rows: u64) {
        let produced = async {
            while self.sql(&format!("show({name})")).await[0]["RowsOut"] != rows {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(Duration::from_mins(1), produced).await.expect("the rows did not come");
    }
}

pub(super) fn owner(kind: &str, name: &str) -> Owner {
    let [kind, namespace, name] = [kind, "default", name].map(|label| label.parse().unwrap());
    Owner { kind, namespace, name }
}

#[track_caller]
pub(super) fn assert_fails(outcome: Result<impl Debug>, message: &str) {
    let error = outcome.unwrap_err();
    assert!(error.message.contains(message), "expected {message:?} in {error:?}");
}
