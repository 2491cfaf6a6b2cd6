//! Copying a table for a new reader, and deleting its expired rows.

use std::{sync::Arc, time::Duration};

use arrow::array::record_batch;
use futures::FutureExt;
use runnel_cluster::{Handlers, Handles, LeaderWork};
use runnel_language::KeyRange;
use runnel_model::{Incoming, Parameters, PartitionId, time::Precision};
use runnel_pipeline::Pipelines;
use runnel_region::{AppendBuilder, PageLimits};
use runnel_testing::TestCluster;

use crate::service::Partitions;

#[tokio::test]
async fn a_page_that_a_cancelled_copy_left_in_flight_is_not_part_of_the_next_copy() {
    let mut cluster = TestCluster::open().await;
    let partitions = Partitions::new(&cluster.handles);
    cluster.start(Handlers::default()).await;
    let Handles { catalog, regions, .. } = &cluster.handles;
    let source = "rows".parse().unwrap();
    let label = "t".parse().unwrap();
    let incoming = Incoming::new(&record_batch!(("n", Int64, [1])).unwrap()).unwrap();
    catalog.transact(|draft| draft.prepare_stream(&source, &incoming)).await.unwrap();
    cluster.define("t := rows -> (store table by n)").await;

    let only_the_table = Parameters::from([("table".into(), "t".into())]);
    catalog
        .transact(|draft| draft.create_topic(&label, only_the_table.clone(), false))
        .await
        .unwrap();
    let subscription = catalog.transact(|draft| draft.subscribe(&label, &label)).await.unwrap();
    let assignments = catalog.local().assignments(&subscription).collect::<Vec<_>>();
    let assignment = &assignments[0];
    let leader = regions.leader(assignment.region).await.unwrap();

    let rows = incoming.conform(&assignment.stream.layout.schema, Precision::default(), 0).unwrap();
    let mut page = AppendBuilder::default();
    page.add(assignment.partition, assignment.stream.retention_class(), None, &rows.into(), None)
        .unwrap();
    assert!(futures::poll!(Box::pin(leader.commit(page.into_proposal(0)))).is_pending());
    partitions.start(&leader, assignments.clone()).await.unwrap();

    assert_eq!(leader.state().log(assignment.partition).end, 1);
    assert_eq!(leader.state().pending(assignment), []);
}

#[tokio::test]
async fn expired_rows_leave_the_store_and_the_others_stay() {
    let mut cluster = TestCluster::open().await;
    let partitions = Partitions::new(&cluster.handles);
    let pipelines = Pipelines::new(&cluster.handles);
    let mut handlers = Handlers::default();
    partitions.register(&mut handlers);
    let retention = partitions.clone();
    let work: LeaderWork = Arc::new(move |leader| {
        let retention = retention.clone();
        let pipelines = pipelines.clone();
        async move { tokio::join!(retention.expire_table_rows(&leader), pipelines.lead(&leader)).0 }
            .boxed()
    });
    cluster.start_with(handlers, work).await;
    let Handles { catalog, replicas, .. } = &cluster.handles;

    cluster.write("rows", &record_batch!(("n", Int64, [1, 2])).unwrap()).await;
    let before = catalog.local();
    cluster.define("lasting := rows -> (backfill) -> (store table by n retention 1d)").await;
    cluster.define("brief := rows -> (backfill) -> (store table by n retention 1ms)").await;
    partitions.start_definitions(&before, |_| true).await.unwrap();

    // The rows that were ever written to a table, and those that it has in the store.
    let counts = |name: &str| {
        let catalog = catalog.local();
        let table = catalog.stream(&name.parse().unwrap()).unwrap();
        let replica = replicas.region(catalog.region_of(table, 0)).unwrap();
        let partition = PartitionId::new(table.id, 0);
        let state = replica.state();
        let task = &catalog.stage(table.id)[0];
        let written = state.progress(&task.input).map_or(0, |progress| progress.rows_out);
        assert_eq!(state.log(partition).end, 0, "changes that nobody reads are not logged");
        let limits = PageLimits { rows: 9, bytes: 999 };
        let page = replica.table(partition, None).page(&KeyRange::ALL, limits).unwrap();
        (written, page.records.len())
    };
    let deleted = async {
        while [counts("brief"), counts("lasting")] != [(2, 0), (2, 2)] {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(1), deleted).await.expect("the rows were not deleted");
}
