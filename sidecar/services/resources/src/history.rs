//! Finds out whether a rebuild would lose history: results whose input rows are gone.
//!
//! Nothing records which input each result came from. So this first counts the rows that a
//! definition has read and that could not be replayed, and then looks for a result that is old
//! enough to stem from them. A result is that old if it was written before the oldest replayable row
//! arrived, or has an earlier event time. The second test finds the results of a backfill, which are
//! written long after their rows arrived.

use std::{collections::HashSet, sync::Arc};

use itertools::Itertools;
use runnel_catalog::{Catalog, Definition, DroppedOutput, GroupId, Origin, Stream, Task};
use runnel_error::{Error, Result, error};
use runnel_language::{KeyRange, Rows, StreamKind, written_nanos};
use runnel_model::{PartitionId, StreamName, time};
use runnel_partitions::{ReadBatches, ReadLogs, ReadTable};
use runnel_region::{Batch, Log, PageLimits, Progress, RowShape};

use crate::service::DeclaredResources;

/// A table is read no further than this for one check, and is then taken to have old results.
const MAX_PAGES_PER_TABLE: usize = 1_024;

/// The times below which a result may stem from rows that are gone.
#[derive(Debug, Clone, Copy)]
struct Horizon {
    written_nanos: i64,
    event_nanos: i64,
}

impl Horizon {
    const NONE: Self = Self { written_nanos: i64::MIN, event_nanos: i64::MIN };
    const ALL: Self = Self { written_nanos: i64::MAX, event_nanos: i64::MAX };

    fn max(self, other: Self) -> Self {
        Self {
            written_nanos: self.written_nanos.max(other.written_nanos),
            event_nanos: self.event_nanos.max(other.event_nanos),
        }
    }
}

/// Rows of one stream that a definition has read, and that a rebuild could not read again.
struct Gone {
    source: StreamName,
    rows: u64,
    horizon: Horizon,
}

/// The number of rows that a stream or a table keeps, and the least times among them.
struct Contents {
    rows: u64,
    oldest: Horizon,
}

impl DeclaredResources {
    /// The error for a rebuild that drops these outputs of `catalog`, if any of them would lose
    /// history that its Pipeline has not given up. Fails if a region cannot be read.
    pub(crate) async fn refusal_to_drop(
        &self,
        catalog: &Catalog,
        dropped: &[DroppedOutput],
    ) -> Result<Option<Error>> {
        let check = Check { service: self, catalog, dropped };
        let mut losses = Vec::new();
        for output in dropped.iter().filter(|output| !output.discards_history) {
            let Some(loss) = check.loss_of(&output.definition).await? else { continue };
            losses.push(match &output.owner {
                Some(owner) => format!("{loss} (to give that up, set discardHistory: true in {owner})"),
                None => format!(
                    "{loss} (a statement made it: delete it, or adopt it in a Pipeline with discardHistory: true)"
                ),
            });
        }
        Ok((!losses.is_empty()).then(|| {
            error!(
                IncompatibleChange,
                "nothing is rebuilt, since history would be lost: {}",
                losses.join("; ")
            )
        }))
    }
}

/// The check of one rebuild, on the catalog from before it.
struct Check<'a> {
    service: &'a DeclaredResources,
    catalog: &'a Catalog,
    dropped: &'a [DroppedOutput],
}

impl Check<'_> {
    /// Describes what the definition's output would lose, if anything.
    async fn loss_of(&self, definition: &Arc<Definition>) -> Result<Option<String>> {
        let name = &definition.name;
        let Some(output) = self.catalog.streams.find(name).filter(|output| output.is_stored())
        else {
            return Ok(None);
        };
        if definition.is_detached() {
            let rows = self.contents(output).await?.rows;
            return Ok((rows > 0).then(|| {
                format!("{name} has {rows} rows from parents that were deleted or rebuilt since")
            }));
        }
        let (gone, through) = self.gone_rows(definition).await?;
        let Some(horizon) = gone.iter().map(|gone| gone.horizon).reduce(Horizon::max) else {
            return Ok(None);
        };
        if !self.has_results_before(horizon, output, &through).await? {
            return Ok(None);
        }
        let by_source = gone.iter().map(|gone| (&gone.source, gone.rows)).into_grouping_map().sum();
        let mut parts = by_source
            .into_iter()
            .sorted()
            .map(|(source, rows)| format!("{rows} rows that {source} no longer holds"));
        Ok(Some(format!("{name} was computed from {}", parts.join(" and "))))
    }

    fn tasks_of(&self, definition: &Definition) -> Vec<&Task> {
        let stages = definition.binding.iter().flat_map(|binding| binding.streams());
        stages.flat_map(|stage| self.catalog.stage(stage)).collect()
    }

    /// The gone rows behind a definition's output, and the definitions that they came through. A parent that is
    /// rebuilt too gives again what its own parents hold, so the search goes on there.
    async fn gone_rows(
        &self,
        definition: &Arc<Definition>,
    ) -> Result<(Vec<Gone>, Vec<Arc<Definition>>)> {
        let mut gone = Vec::new();
        let mut through = vec![definition.clone()];
        let mut seen = HashSet::from([definition.id]);
        let mut visited = 0;
        while let Some(reader) = through.get(visited).cloned() {
            visited += 1;
            let by_input =
                self.tasks_of(&reader).into_iter().into_group_map_by(|task| task.input.stream.id);
            for (_, tasks) in by_input.into_iter().sorted_by_key(|(id, _)| *id) {
                let input = &tasks[0].input.stream;
                let progress = self.progress_of(&tasks).await?;
                let rows_read = progress.iter().map(|progress| progress.rows_read).sum();
                let all =
                    Gone { source: input.name.clone(), rows: rows_read, horizon: Horizon::ALL };
                let mut writers = self.dropped.iter().map(|dropped| &dropped.definition);
                match (writers.find(|writer| writer.name == input.name), &input.layout.kind) {
                    _ if rows_read == 0 => {}
                    (Some(writer), _)
                        if input.origin == Origin::Pipeline && !writer.is_detached() =>
                    {
                        through.extend(seen.insert(writer.id).then(|| writer.clone()));
                    }
                    (None, StreamKind::Stored) => {
                        for (task, progress) in tasks.iter().zip(&progress) {
                            gone.extend(self.expired_rows(task, progress).await?);
                        }
                    }
                    (None, StreamKind::Table { .. }) => {
                        let mut tasks = through.iter().flat_map(|reader| self.tasks_of(reader));
                        let needs_only_current = input.layout.is_whole_table()
                            && !tasks.any(|task| task.stage.keeps_history());
                        gone.extend(self.past_rows(input, rows_read, needs_only_current).await?);
                    }
                    _ => gone.push(all),
                }
            }
        }
        Ok((gone, through))
    }

    async fn progress_of(&self, tasks: &[&Task]) -> Result<Vec<Arc<Progress>>> {
        let mut progress = Vec::new();
        for task in tasks {
            let state = self.service.regions.current_state(task.input.region).await?;
            progress.push(state.progress(&task.input).unwrap_or_default());
        }
        Ok(progress)
    }

    /// The rows of a stored stream's partition that a task has read, and that have expired since.
    async fn expired_rows(&self, task: &Task, progress: &Progress) -> Result<Option<Gone>> {
        let stream = &task.input.stream;
        let log = self.log(stream, task.input.partition).await?;
        let rows = progress.rows_read_before(log.first_readable());
        if rows == 0 {
            return Ok(None);
        }
        let horizon = match self.first_batches(stream, task.input.partition, log).await?.first() {
            Some(oldest) => times_of(oldest, log),
            None => Horizon {
                written_nanos: log.last_arrival_nanos.saturating_add(1),
                event_nanos: progress.greatest_time.unwrap_or(i64::MAX).saturating_add(1),
            },
        };
        Ok(Some(Gone { source: stream.name.clone(), rows, horizon }))
    }

    /// The rows that a table has had and no longer has. A reader that `needs_only_current` rows has
    /// followed each change, and so depends only on those that expired.
    async fn past_rows(
        &self,
        table: &Stream,
        rows_read: u64,
        needs_only_current: bool,
    ) -> Result<Option<Gone>> {
        if needs_only_current && !self.may_have_expired(table).await? {
            return Ok(None);
        }
        let Contents { rows, oldest } = self.contents(table).await?;
        let horizon = if needs_only_current { oldest } else { Horizon::ALL };
        let gone =
            Gone { source: table.name.clone(), rows: rows_read.saturating_sub(rows), horizon };
        Ok((gone.rows > 0).then_some(gone))
    }

    /// Whether `output`, or the state behind it, has results from before `horizon`.
    async fn has_results_before(
        &self,
        horizon: Horizon,
        output: &Stream,
        through: &[Arc<Definition>],
    ) -> Result<bool> {
        let is_timed = |definition: &Definition| {
            self.tasks_of(definition).iter().any(|task| task.stage.timing().is_some())
        };
        // A window's result is newer than its first rows, and an open one has no result yet.
        let has_windows = through.iter().any(|definition| is_timed(definition));
        if has_windows && !self.may_have_expired(output).await? {
            return Ok(true);
        }
        // Each result of an aggregate without windows stands for all the rows of its key.
        let is_cumulative =
            through.iter().any(|definition| definition.has_aggregate() && !is_timed(definition));
        let Contents { rows, oldest } = self.contents(output).await?;
        let is_old = oldest.written_nanos < horizon.written_nanos
            || oldest.event_nanos < horizon.event_nanos;
        Ok(rows > 0 && (is_cumulative || is_old))
    }

    /// Whether retention can have removed any of a stream's or a table's rows.
    async fn may_have_expired(&self, stream: &Stream) -> Result<bool> {
        let oldest_nanos = stream.oldest_row_nanos(self.service.env.unix_nanos());
        for partition in stream.partitions() {
            let log = self.log(stream, partition).await?;
            // In a table's log of changes, `kept` stays at the first batch.
            let has_expired = match stream.is_table() {
                true => log.end > 0 && log.kept.arrival_nanos < oldest_nanos,
                false => log.first_readable() > 0,
            };
            if has_expired {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn contents(&self, stream: &Stream) -> Result<Contents> {
        if stream.is_table() {
            return self.table_contents(stream).await;
        }
        let mut contents = Contents::EMPTY;
        for partition in stream.partitions() {
            let log = self.log(stream, partition).await?;
            contents.rows += log.end - log.first_readable();
            let batches = self.first_batches(stream, partition, log).await?;
            batches.iter().for_each(|batch| contents.include(times_of(batch, log)));
        }
        Ok(contents)
    }

    async fn table_contents(&self, table: &Stream) -> Result<Contents> {
        let limits = PageLimits::of(RowShape::of(&table.layout.schema), 1);
        let oldest_nanos = table.oldest_row_nanos(self.service.env.unix_nanos());
        let mut contents = Contents::EMPTY;
        let mut to_read =
            table.partitions().map(|partition| (partition, KeyRange::ALL)).collect_vec();
        for _ in 0..MAX_PAGES_PER_TABLE + to_read.len() {
            let Some((partition, keys)) = to_read.pop() else { break };
            let region = self.catalog.region_of(table, partition.index);
            let request = ReadTable { region, partition, keys, oldest_nanos, limits };
            let page = self.service.router.call_leader(GroupId::Region(region), request).await?;
            let values = page.values();
            let rows = Rows::from(table.layout.decode_rows(&values)?);
            for (value, event_nanos) in values.iter().zip(rows.times()) {
                contents.rows += 1;
                contents.include(Horizon {
                    written_nanos: written_nanos(value),
                    event_nanos: *event_nanos,
                });
            }
            to_read.extend(page.rest.map(|rest| (partition, rest)));
        }
        if !to_read.is_empty() {
            contents.include(Horizon::NONE);
        }
        Ok(contents)
    }

    /// A partition's log, once the rows that are due have expired.
    async fn log(&self, stream: &Stream, partition: PartitionId) -> Result<Log> {
        let region = self.catalog.region_of(stream, partition.index);
        let request = ReadLogs { region, partitions: vec![partition] };
        let logs = self.service.router.call_leader(GroupId::Region(region), request).await?;
        Ok(logs.first().map(|(_, log)| *log).unwrap_or_default())
    }

    /// A page of the oldest batches that have not expired.
    async fn first_batches(
        &self,
        stream: &Stream,
        partition: PartitionId,
        log: Log,
    ) -> Result<Vec<Batch>> {
        let region = self.catalog.region_of(stream, partition.index);
        let positions = log.first_readable()..log.end;
        let request = ReadBatches { region, partition, positions, times: time::ALL };
        Ok(self.service.router.call_leader(GroupId::Region(region), request).await?.0)
    }
}

impl Contents {
    const EMPTY: Self = Self { rows: 0, oldest: Horizon::ALL };

    fn include(&mut self, times: Horizon) {
        self.oldest.written_nanos = self.oldest.written_nanos.min(times.written_nanos);
        self.oldest.event_nanos = self.oldest.event_nanos.min(times.event_nanos);
    }
}

/// A block may begin with rows that have expired, so its event time errs on the early side.
fn times_of(batch: &Batch, log: Log) -> Horizon {
    Horizon {
        written_nanos: batch.arrival_nanos.max(log.kept.arrival_nanos),
        event_nanos: *batch.summary.times.start(),
    }
}
