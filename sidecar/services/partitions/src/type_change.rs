//! Checks that every stored value of a column converts exactly, before its type is changed.
//!
//! Stored batches are never rewritten. They are converted when they are read.

use runnel_catalog::{Catalog, Draft, GroupId, Stream};
use runnel_cluster::{Handler, Rpc};
use runnel_error::{Error, Result, error};
use runnel_model::{Column, PartitionId, Schema, convert, time::Precision};
use runnel_region::{RegionReplica, RowShape};
use serde::{Deserialize, Serialize};

use crate::service::Partitions;

/// The size at which the record of how far the checks have come is emptied.
const MAX_CHECKED_POSITIONS: usize = 100_000;

impl Partitions {
    /// Tries `change` on a draft that is not committed. Returns the refusal if it gives a column a
    /// type in which a stored value would be rounded. If `change` itself fails, that is left for its
    /// transaction to report.
    pub async fn check_type_changes(
        &self,
        change: impl Fn(&mut Draft) -> Result<()>,
    ) -> Result<Option<Error>> {
        let catalog = self.catalog.current().await?;
        let mut draft = Draft::new(&catalog, self.env.unix_nanos());
        let columns = change(&mut draft).map(|()| draft.may_round()).unwrap_or_default();
        // The first pass may take long. The second covers the rows that have arrived meanwhile.
        for (stream, column) in columns.iter().chain(&columns) {
            for partition in stream.partitions() {
                if let Some(cause) =
                    self.check_partition(&catalog, stream, partition, column).await?
                {
                    let Column { name, kind, .. } = column;
                    return Ok(Some(error!(
                        IncompatibleChange,
                        "column {name:?} of {} cannot become {kind}: {cause}; choose a decimal type, or wait until that row has expired",
                        stream.name
                    )));
                }
            }
        }
        Ok(None)
    }

    /// Describes the first value in the partition that does not convert, if there is one.
    async fn check_partition(
        &self,
        catalog: &Catalog,
        stream: &Stream,
        partition: PartitionId,
        column: &Column,
    ) -> Result<Option<String>> {
        let region = catalog.region_of(stream, partition.index);
        let key = (partition, column.name.clone());
        let stored = stream.layout.schema.select(|stored| stored.name == column.name);
        let mut end = u64::MAX;
        loop {
            let start = self.checked_positions.lock().get(&key).copied().unwrap_or(0);
            if start >= end {
                return Ok(None);
            }
            let request = CheckValues {
                region,
                partition,
                start,
                stored: stored.clone(),
                column: column.clone(),
            };
            match self.router.call_leader(GroupId::Region(region), request).await? {
                Checked::Unfit(cause) => return Ok(Some(cause)),
                Checked::UpTo { position, log_end } => {
                    end = end.min(log_end);
                    let mut positions = self.checked_positions.lock();
                    if positions.len() >= MAX_CHECKED_POSITIONS {
                        positions.clear();
                    }
                    positions.insert(key.clone(), position);
                }
            }
        }
    }
}

/// Checks one page of a partition, from the position `start`. Expired rows that a reader still holds
/// are checked too.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CheckValues {
    region: usize,
    partition: PartitionId,
    start: u64,
    /// The time, and the column in the type that it has now.
    stored: Schema,
    /// The column in its new type.
    column: Column,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Checked {
    /// Every value before `position` converts.
    UpTo { position: u64, log_end: u64 },
    /// Says which value does not.
    Unfit(String),
}

impl Rpc for CheckValues {
    const NAME: &str = "CheckValues";
    type Response = Checked;
}

impl Handler<CheckValues> for Partitions {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: CheckValues) -> Result<Checked> {
        self.regions.read_as_leader(request.region, move |replica| request.run(replica)).await
    }
}

impl CheckValues {
    fn run(&self, replica: &RegionReplica) -> Result<Checked> {
        let log = replica.state().log(self.partition);
        let positions = self.start.max(log.start)..log.end;
        if positions.is_empty() {
            return Ok(Checked::UpTo { position: log.end, log_end: log.end });
        }
        let chunks =
            replica.payloads(self.partition).page(&positions, RowShape::of(&self.stored))?;
        for chunk in &chunks {
            let values = chunk.rows.batch.column(1);
            let fault = |start, count| {
                convert(&values.slice(start, count), self.column.kind, Precision::default()).err()
            };
            if fault(0, values.len()).is_some()
                && let Some(cause) = (0..values.len()).find_map(|row| fault(row, 1))
            {
                return Ok(Checked::Unfit(format!("the stored value {cause}")));
            }
        }
        let position = chunks.last().map_or(log.end, |last| last.end);
        Ok(Checked::UpTo { position, log_end: log.end })
    }
}
