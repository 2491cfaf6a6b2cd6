//! What a cluster's owners do: edit and rebuild a pipeline, raise partitions, make and drop topics, and take a backup.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use futures::TryStreamExt;
use runnel_gateway_grpc::Services;
use runnel_proto::{PipelineDeclaration, declare_request::Declaration};
use tokio::{sync::mpsc, time::sleep};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::{
    checks::rows::RowLedger,
    workload::{
        client::Client,
        schema,
        writers::{self, Pace, Route},
    },
};

/// The number of the writer that is busy while the backup is taken.
const BURST_WRITER: i64 = 3;
const BURST_TIME: Duration = Duration::from_millis(700);

/// The Pipeline `edited`, which counts and sums the rows by `n % modulus`.
#[derive(Clone, Copy)]
pub(crate) struct EditedPipeline {
    /// It also names the key, so a change needs a rebuild.
    pub(crate) modulus: i64,
    /// A number in a filter that passes every row, so a change needs none.
    floor: i64,
    rebuilds: u32,
    is_paused: bool,
}

impl EditedPipeline {
    fn declaration(self) -> Declaration {
        let Self { modulus, floor, rebuilds, is_paused } = self;
        Declaration::Pipeline(PipelineDeclaration {
            database: "default".into(),
            definition: format!(
                "edited := rows -> (backfill) -> (filter by n >= {floor}) -> (aggregate count(*) as c, sum(n) as s by n % {modulus} as k{modulus})"
            ),
            paused: is_paused,
            rebuild: rebuilds.to_string(),
            ..PipelineDeclaration::default()
        })
    }

    /// Edits, pauses and rebuilds it until `stop`, and returns its last version.
    pub(crate) async fn keep_editing(client: Client, stop: CancellationToken) -> Self {
        let mut pipeline = Self { modulus: 2, floor: 0, rebuilds: 0, is_paused: false };
        while !stop.is_cancelled() {
            // An attempt that was given up can arrive late and undo this, so it may be refused.
            let problem = client.declare("Pipeline", "edited", pipeline.declaration()).await;
            tracing::debug!(
                pipeline.modulus,
                pipeline.floor,
                pipeline.is_paused,
                ?problem,
                "declared"
            );
            stop.run_until_cancelled(client.idle(Duration::from_secs(12))).await;
            match client.pick(0..3) {
                0 => pipeline.floor -= 1,
                1 => pipeline.is_paused ^= true,
                _ => {
                    pipeline = Self {
                        modulus: pipeline.modulus + 1,
                        rebuilds: pipeline.rebuilds + 1,
                        ..pipeline
                    }
                }
            }
        }
        pipeline
    }

    /// Leaves it running. Call it once no earlier declaration can still arrive.
    pub(crate) async fn resume(self, client: Client) {
        let last = Self { is_paused: false, rebuilds: self.rebuilds + 1, ..self };
        assert_eq!(client.declare("Pipeline", "edited", last.declaration()).await, None);
    }
}

/// Gives the stream more partitions up to twice, or in half the seeds never.
pub(crate) async fn raise_partitions(client: Client, ledger: RowLedger) {
    for partitions in (schema::FIRST_RAISE..).take((client.pick(0..4) as usize).saturating_sub(1)) {
        client.idle(Duration::from_secs(20)).await;
        ledger.note_raise();
        assert_eq!(
            client.declare("Stream", "rows", Declaration::Stream(schema::rows(partitions))).await,
            None
        );
    }
}

/// Each statement fails if it is run twice, as a retry could make it.
pub(crate) async fn create_and_drop_topics(client: Client, stop: CancellationToken) {
    while !stop.is_cancelled() {
        for statement in ["CREATE TOPIC passing WITH ('table' = 'nothing')", "DROP TOPIC passing"] {
            client.sql(statement).await;
            stop.run_until_cancelled(client.idle(Duration::from_secs(4))).await;
        }
    }
}

/// Returns a backup, and the rows that were acknowledged before it began. It begins in a burst of
/// writes, so that rows are on their way between regions.
pub(crate) async fn back_up(client: Client, ledger: RowLedger) -> (Vec<u8>, BTreeSet<i64>) {
    client.idle(Duration::from_secs(30)).await;
    let stop = CancellationToken::new();
    let burst = writers::write(
        client.clone(),
        BURST_WRITER,
        Route::Cluster,
        Pace::BURST,
        ledger.clone(),
        stop.clone(),
    );
    let end_burst = async {
        sleep(BURST_TIME).await;
        stop.cancel();
    };
    let backup = async {
        client.idle(BURST_TIME).await;
        back_up_now(&client, &ledger).await
    };
    tokio::join!(backup, burst, end_burst).0
}

async fn back_up_now(client: &Client, ledger: &RowLedger) -> (Vec<u8>, BTreeSet<i64>) {
    let promised = ledger.promised();
    let back_up = async |services: Services| {
        let (sender, chunks) = mpsc::channel(1);
        let taken = async move { services.maintenance.back_up(&sender).await };
        let ((), chunks): ((), Vec<Bytes>) =
            tokio::try_join!(taken, ReceiverStream::new(chunks).try_collect())?;
        Ok(chunks.concat())
    };
    loop {
        // A backup fails for any fault, and even for a damaged batch that is about to be mended.
        match client.call_once(back_up).await {
            Ok(backup) => return (backup, promised),
            Err(error) => tracing::debug!(%error, "a backup has failed"),
        }
        client.idle(Duration::from_secs(4)).await;
    }
}
