//! Applications that write rows, and one that reads them back.

use std::time::Duration;

use runnel_error::Result;
use runnel_gateway_grpc::Services;
use runnel_write::Write;
use tokio_util::sync::CancellationToken;

use crate::{
    checks::rows::RowLedger,
    network::{CLIENTS, FORWARDER, Server},
    workload::{
        client::{Client, may_pass, write_all},
        schema::{batch_of, column, first_row_of},
    },
};

/// Where a writer sends its batches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    Cluster,
    /// A forwarder that acknowledges only what the cluster has.
    Forwarder,
    /// A forwarder that acknowledges what it has itself.
    Buffer,
}

/// The longest that a writer waits.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    between_calls: Duration,
    /// A batch can overtake another only if it is sent after that one has failed.
    within_a_call: Duration,
}

impl Pace {
    pub(crate) const BURST: Self =
        Self { between_calls: Duration::from_millis(60), within_a_call: Duration::ZERO };

    pub(crate) fn draw(client: &Client) -> Self {
        let is_trickling = client.pick(0..3) == 0;
        Self {
            between_calls: Duration::from_secs(client.pick(2..14)),
            within_a_call: Duration::from_secs(if is_trickling { 5 } else { 0 }),
        }
    }
}

/// Writes rising numbers to `rows` and to `brief`, and ends with all of them acknowledged.
pub(crate) async fn write(
    client: Client,
    number: i64,
    route: Route,
    pace: Pace,
    ledger: RowLedger,
    stop: CancellationToken,
) {
    let writer = client.new_id();
    let mut sequence = 0;
    let mut next = first_row_of(number);
    while !stop.is_cancelled() {
        let first = next;
        let mut writes = Vec::new();
        for _ in 0..client.pick(1..3) {
            let batch = batch_of(next..next + client.pick(1..7) as i64);
            next += batch.num_rows() as i64;
            for stream in ["rows", "brief"] {
                sequence += 1;
                writes.push(Write {
                    stream: stream.parse().unwrap(),
                    writer,
                    sequence,
                    batch: batch.clone(),
                    encoded: None,
                });
            }
        }
        ledger.note_sent(first..next);
        send(&client, route, pace, writes).await;
        tracing::debug!(rows = ?first..next, "a write is acknowledged");
        ledger.note_acknowledged(first..next, route != Route::Buffer);
        stop.run_until_cancelled(client.idle(pace.between_calls)).await;
    }
}

/// Sends the batches that have no acknowledgement, until all have one.
async fn send(client: &Client, route: Route, pace: Pace, mut writes: Vec<Write>) {
    while !writes.is_empty() {
        let gap = pace.within_a_call * client.pick(0..100) as u32 / 100;
        let (stored, outcome) = send_once(client, route, gap, writes.clone())
            .await
            .unwrap_or_else(|error| (0, Err(error)));
        writes.drain(..stored);
        if let Err(error) = outcome {
            // A forwarder passes the failure of its own disk on.
            assert!(
                may_pass(error.reason) || route == Route::Buffer,
                "a write is refused: {error}"
            );
            client.idle(Duration::from_millis(200)).await;
        }
    }
}

async fn send_once(
    client: &Client,
    route: Route,
    gap: Duration,
    writes: Vec<Write>,
) -> Result<(usize, Result<()>)> {
    if route == Route::Cluster {
        return client
            .call_once(move |services: Services| async move {
                Ok(write_all(&services.ingest, writes, gap).await)
            })
            .await;
    }
    let forward = move |server: Server| async move {
        let Server::Forwarder(forwarder) = server else {
            panic!("a node is called as the forwarder")
        };
        write_all(&forwarder, writes, gap).await
    };
    client.network.call(CLIENTS, FORWARDER, forward).await
}

/// Scans `rows` on any node, again and again.
pub(crate) async fn read(client: Client, ledger: RowLedger, stop: CancellationToken) {
    while !stop.is_cancelled() {
        let promised = ledger.promised();
        ledger.check_scan(&scan(&client).await, &promised);
        client.idle(Duration::from_secs(3)).await;
    }
}

pub(crate) async fn scan(client: &Client) -> Vec<i64> {
    column(&client.sql("(scan all from rows) -> (project n)").await, "n")
}

/// Leaves dead payloads among the live ones.
pub(crate) async fn write_and_delete(client: Client, stop: CancellationToken) {
    while !stop.is_cancelled() {
        let write = Write {
            stream: "scrap".parse().unwrap(),
            writer: client.new_id(),
            sequence: 1,
            batch: batch_of(0..50),
            encoded: None,
        };
        send(&client, Route::Cluster, Pace::BURST, vec![write]).await;
        client.sql("delete(scrap)").await;
        stop.run_until_cancelled(client.idle(Duration::from_secs(30))).await;
    }
}
