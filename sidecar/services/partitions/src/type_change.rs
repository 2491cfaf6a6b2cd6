//! Checks that every stored value of a column converts exactly, before its type is changed.
//!
//! Stored batches are never rewritten. They are converted when they are read. `type_check.rs` of the
//! catalog explains how the check keeps in step with writers.

use futures::future::try_join_all;
use runnel_catalog::{Catalog, Draft, GroupId, Rounding, Stream};
use runnel_cluster::{Handler, Rpc};
use runnel_error::{Error, Result, error};
use runnel_model::{Column, Id, PartitionId, Schema, convert, time::Precision};
use runnel_region::{Command, RegionReplica, RowShape};
use serde::{Deserialize, Serialize};

use crate::service::Partitions;

impl Partitions {
    /// Tries `change` on a draft that is not committed. The inner result is a refusal if it gives a
    /// column a type in which a stored value would be rounded. Otherwise it has the checks that passed,
    /// for [`Draft::require_type_checks`]. If `change` itself fails, that is left for its transaction
    /// to report.
    pub async fn check_type_changes(
        &self,
        change: impl Fn(&mut Draft) -> Result<()>,
    ) -> Result<Result<Vec<Id>>> {
        let mut draft = Draft::new(&*self.catalog.current().await?, self.env.unix_nanos());
        let roundings = change(&mut draft).map(|()| draft.may_round()).unwrap_or_default();
        // This pass may take long, and changes nothing. The second covers the rows that have arrived
        // meanwhile.
        if let Some(refusal) = self.refusal_to_round(&roundings).await? {
            return Ok(Err(refusal));
        }
        let written = roundings.iter().filter(|rounding| rounding.has_writers());
        let checks = try_join_all(written.map(|rounding| self.guard(rounding))).await?;
        Ok(self.refusal_to_round(&roundings).await?.map_or(Ok(checks), Err))
    }

    /// Begins a check, and returns its id once no value that would be rounded can be stored without
    /// ending it.
    async fn guard(&self, rounding: &Rounding) -> Result<Id> {
        let check = self.catalog.transact(|draft| draft.begin_type_check(rounding)).await?;
        let catalog = self.catalog.local();
        let guards =
            located_partitions(&catalog, rounding).into_iter().map(async |(region, partition)| {
                let guard =
                    Command::GuardIntegers { partition, catalog_version: catalog.version() };
                self.regions.submit(region, guard)?.await
            });
        try_join_all(guards).await?;
        Ok(check)
    }

    async fn refusal_to_round(&self, roundings: &[Rounding]) -> Result<Option<Error>> {
        let catalog = self.catalog.local();
        for rounding @ Rounding { stream, columns } in roundings {
            for (region, partition) in located_partitions(&catalog, rounding) {
                for column @ Column { name, kind, .. } in columns {
                    if let Some(cause) =
                        self.check_partition(stream, region, partition, column).await?
                    {
                        return Ok(Some(error!(
                            IncompatibleChange,
                            "column {name:?} of {} cannot become {kind}: {cause}; choose a decimal type, or wait until that row has expired",
                            stream.name
                        )));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Describes the first value in the partition that does not convert, if there is one.
    async fn check_partition(
        &self,
        stream: &Stream,
        region: usize,
        partition: PartitionId,
        column: &Column,
    ) -> Result<Option<String>> {
        let key = (partition, column.name.clone());
        let stored = stream.layout.schema.select(|stored| stored.name == column.name);
        let topology = self.catalog.local().topology.clone();
        let mut start =
            self.checked_positions.lock().under(&topology).get(&key).copied().unwrap_or(0);
        let mut end = u64::MAX;
        while start < end {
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
                    (start, end) = (position, end.min(log_end));
                    self.checked_positions.lock().under(&topology).insert(key.clone(), position);
                }
            }
        }
        Ok(None)
    }
}

/// The stream's partitions with their regions. It may have got more since the change was tried.
fn located_partitions(catalog: &Catalog, rounding: &Rounding) -> Vec<(usize, PartitionId)> {
    let stream = catalog.streams.get(rounding.stream.id);
    let located = stream.into_iter().flat_map(|stream| {
        stream.partitions().map(|partition| (catalog.region_of(stream, partition.index), partition))
    });
    located.collect()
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
