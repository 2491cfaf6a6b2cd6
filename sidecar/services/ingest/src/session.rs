//! Turns each batch of one client call into an append in each region that it touches.

use std::{collections::HashMap, sync::Arc};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use runnel_catalog::{Caller, Catalog, Stream};
use runnel_consensus::Outcome;
use runnel_env::Instant;
use runnel_error::{Result, error, holding};
use runnel_model::{Incoming, PartitionId, Privilege, Schema, ipc};
use runnel_region::{ProducerSequence, RoutedRows, Writer};
use runnel_write::{Session, Write};

use crate::service::{Admitted, Ingest};

/// The writes of one client call.
pub(crate) struct WriteSession {
    ingest: Ingest,
    caller: Caller,
    /// The last sequence that this session sent to each partition. The lock is never contended: it
    /// only lets a blocking thread borrow the map.
    last_sequences: Arc<Mutex<HashMap<PartitionId, u64>>>,
}

impl Session for WriteSession {
    #[tracing::instrument(name = "write", level = "debug", skip_all, fields(stream = %write.stream))]
    async fn submit(
        &mut self,
        write: Write,
        arrived: Instant,
    ) -> Result<BoxFuture<'static, Result<()>>> {
        let ingest = &self.ingest;
        // An older catalog could send the rows to a stream that has since been deleted.
        let catalog = ingest.catalog.current_as_of(arrived).await?;
        let rights = ingest.authorizer.rights(&self.caller, &catalog)?;
        write.stream.check_not_reserved()?;
        rights.require(Privilege::Insert, &write.stream)?;
        ingest.catalog.check_space_as_of(arrived).await?;

        let now_nanos = ingest.env.unix_nanos();
        let rows = Incoming::new(&write.batch).map_err(|cause| write.refused(cause.into()))?;
        let rows = Arc::new(rows);
        let stored_bytes = match catalog.write_target(&write.stream) {
            Some(stream) => rows.stored_bytes(&stream.layout.schema),
            None => rows.stored_bytes(&Schema::default()),
        };
        let permit = Arc::new(ingest.preparing_budget.take(stored_bytes).await?);
        // Text that is still to be parsed can be far larger than the values that it becomes.
        let written_bytes = match &write.encoded {
            Some(encoded) => encoded.len(),
            None => ipc::data_bytes(&write.batch),
        };
        let admitted = Admitted { work_bytes: stored_bytes.max(written_bytes), permit };

        let stream = match catalog.stream_ready_for(&write.stream, &rows) {
            Some(stream) => stream,
            None => ingest
                .change_schema(&catalog, &write, &rows, &admitted)
                .await
                .map_err(|cause| write.refused(cause))?,
        };
        let last_sequences = self.last_sequences.clone();
        let encode =
            move || encode(&catalog, &stream, write, &rows, now_nanos, &mut last_sequences.lock());
        let routed = ingest.compute(&admitted, encode).await?;
        self.propose(routed, now_nanos).await
    }
}

impl WriteSession {
    pub(crate) fn new(ingest: Ingest, caller: Caller) -> Self {
        Self { ingest, caller, last_sequences: Arc::default() }
    }

    /// Queues an append in each region. The future that it returns ends once all are durable.
    async fn propose(
        &self,
        RoutedRows(by_region): RoutedRows,
        now_nanos: i64,
    ) -> Result<BoxFuture<'static, Result<()>>> {
        let Ingest { regions, write_budget, .. } = &self.ingest;
        let payloads = by_region.values().flat_map(|builder| &builder.payloads);
        let permit = write_budget.take(payloads.map(|payload| payload.rows.len()).sum()).await?;

        let mut outcomes = Vec::new();
        for (region, builder) in by_region {
            outcomes.push(regions.submit(region, builder.into_proposal(now_nanos))?);
        }
        Ok(holding(permit, async move {
            for outcome in outcomes {
                if outcome.await? == Outcome::Stale {
                    return Err(error!(Unavailable, "an earlier batch was not stored"));
                }
            }
            Ok(())
        }))
    }
}

/// Converts the rows to the stream's types, splits them by partition, and encodes and compresses each
/// part. It is one function so that a large batch changes thread only once.
fn encode(
    catalog: &Catalog,
    stream: &Stream,
    write: Write,
    rows: &Incoming,
    now_nanos: i64,
    last_sequences: &mut HashMap<PartitionId, u64>,
) -> Result<RoutedRows> {
    let conformed = rows
        .conform(&stream.layout.schema, catalog.cluster().precision, now_nanos)
        .map_err(|cause| write.refused(cause.into()))?;

    let Write { writer, sequence, batch: written, encoded, .. } = write;
    // With the same schema, only the first column can have changed: missing times are filled in.
    let is_unchanged = conformed.schema_ref() == written.schema_ref()
        && Arc::ptr_eq(conformed.column(0), written.column(0));
    let encoded = encoded.filter(|_| is_unchanged);
    let sequence_in = |partition| {
        let after = last_sequences.insert(partition, sequence).unwrap_or(0);
        ProducerSequence { writer: Writer::Client(writer), sequence, after }
    };
    let mut routed = RoutedRows::default();
    routed.add(catalog, stream, &conformed, writer.as_bytes(), encoded, sequence_in)?;
    Ok(routed)
}
