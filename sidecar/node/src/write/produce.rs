use futures::future::BoxFuture;
use runnel_consensus::{Proposal, Verdict};
use runnel_model::{Incoming, PartitionId, time};

use crate::{
    Node,
    catalog::{Catalog, Stream},
    error::{Result, error, holding},
    region::{Command, Outgoing, Turn},
};

impl Node {
    /// Queues a Kafka producer's batch for the partition that it has chosen.
    pub(crate) async fn produce(
        &self,
        catalog: &Catalog,
        inlet: &Stream,
        index: u16,
        turn: Turn,
        rows: Incoming,
    ) -> Result<BoxFuture<'static, Result<Verdict>>> {
        let (schema, now_nanos) = (&inlet.layout.schema, time::now());
        let permit = self.write_budget.take(rows.stored_bytes(schema)).await?;
        let (rows, mut outgoing) =
            (rows.conform(schema, catalog.cluster().precision, now_nanos)?, Outgoing::default());
        outgoing.add(
            PartitionId::new(inlet.id, index),
            inlet.retention_class(),
            None,
            &rows.into(),
            None,
        )?;
        let append = outgoing.appends.pop().ok_or_else(|| error!(Invalid, "the batch is empty"))?;
        let proposal = Proposal {
            command: Command::Produce { now_nanos, turn, append },
            payloads: outgoing.payloads,
        };
        Ok(holding(permit, self.submit(catalog.region_of(inlet, index), proposal)?))
    }
}
