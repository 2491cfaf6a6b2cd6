//! The write path of Kafka producers, which choose their own partition and number their own rows.

use std::{iter, sync::Arc};

use futures::{TryFutureExt, future::BoxFuture};
use runnel_catalog::{Catalog, Stream};
use runnel_consensus::{Outcome, Proposal};
use runnel_error::{Result, error, holding};
use runnel_model::{Incoming, PartitionId};
use runnel_region::{AppendBuilder, Command, KafkaSequence};
use runnel_storage::Fullness;

use crate::service::Ingest;

impl Ingest {
    /// Queues a batch for one partition of `stream`, and returns a future that ends once the region has
    /// stored or refused it.  The caller must have checked its user's rights.
    #[tracing::instrument(level = "debug", skip_all, fields(stream = %stream.name, partition = partition))]
    pub async fn produce(
        &self,
        catalog: &Catalog,
        stream: &Arc<Stream>,
        partition: u16,
        sequence: KafkaSequence,
        rows: Incoming,
    ) -> Result<BoxFuture<'static, Result<Outcome>>> {
        let now_nanos = self.env.unix_nanos();
        let precision = catalog.cluster().precision;
        let region = catalog.region_of(stream, partition);
        self.partitions.pace_writer(catalog, &stream.name).await?;
        self.catalog.check_space(iter::once(region), Fullness::ForWrites).await?;
        let admitted = self.admit(rows.stored_bytes(&stream.layout.schema)).await?;

        let stream = stream.clone();
        let encode = move || {
            let rows = rows.conform(&stream.layout.schema, precision, now_nanos)?;
            let partition = PartitionId::new(stream.id, partition);
            let mut builder = AppendBuilder::default();
            builder.add(partition, stream.retention_class(), None, &rows.into(), None)?;
            Ok(builder)
        };
        let AppendBuilder { mut appends, payloads } = self.compute(&admitted, encode).await?;
        let append = appends.pop().ok_or_else(|| error!(Invalid, "the batch is empty"))?;
        let command = Command::Produce { now_nanos, kafka_sequence: sequence, append };
        let permit = self.budgets.take(region, admitted.work_bytes).await?;
        let budgets = self.budgets.clone();
        let outcome = self.regions.submit(region, Proposal { command, payloads })?;
        Ok(holding(permit, outcome.inspect_ok(move |_| budgets.note_answer(region))))
    }
}
