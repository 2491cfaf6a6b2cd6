//! Start markers. A reader is created or moved in the catalog, but where it begins in a partition is
//! fixed by a *marker* command in the region's log, which orders it among the writes. Whoever changes a
//! reader waits for its markers before responding, and maintenance adds any that a crash left out.
//!
//! Ids rise and are never reused. So a stream with a greater id than its reader was created later, and
//! is read from its first row with no marker. A table's rows are copied at the marker, because fjall's
//! snapshots do not survive a restart.

use std::iter;

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_catalog::{Assignment, Catalog, Cursor, Definition, Extent, GroupId, Task, Topic};
use runnel_cluster::{Handler, RegionLeader, Rpc};
use runnel_error::{Result, blocking};
use runnel_language::KeyRange;
use runnel_model::{Id, Label, Mode, PartitionId, Position};
use runnel_region::{AppendBuilder, Command, Marker, PageLimits, Reads, RegionState, RowShape};
use runnel_storage::Fullness;
use serde::{Deserialize, Serialize};

use crate::service::Partitions;

impl Partitions {
    /// Returns once each of the assignments has its marker, on whichever node leads its region.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn start_readers(
        &self,
        assignments: impl IntoIterator<Item = Assignment>,
    ) -> Result<()> {
        let catalog_version = self.catalog.local().version();
        // A marker that this node's replica has is committed, so its leader need not be asked.
        let state_of =
            |region| self.regions.following_replica(region).map(|replica| replica.state());
        let states = (0..self.regions.count())
            .map(|region| state_of(region).unwrap_or_default())
            .collect_vec();
        let may_need_marker =
            |assignment: &Assignment| needs_marker(&states[assignment.region], assignment);
        let by_region = assignments
            .into_iter()
            .filter(may_need_marker)
            .map(|assignment| (assignment.region, assignment.reader))
            .unique()
            .into_group_map();
        let calls = by_region.into_iter().sorted().map(|(region, readers)| {
            self.router.call_leader(
                GroupId::Region(region),
                StartReaders { region, readers, catalog_version },
            )
        });
        try_join_all(calls).await.map(drop)
    }

    /// Commits the markers that a topic's subscriptions need after an edit of the topic, or a seek.
    pub async fn start_subscriptions(&self, topic: &Label) -> Result<()> {
        let catalog = self.catalog.local();
        let Some(topic) = catalog.find_topic(topic) else { return Ok(()) };
        let readers = catalog
            .subscriptions
            .of_topic(topic.id)
            .map(|subscription| catalog.assignments(subscription));
        self.start_readers(readers.collect_vec().into_iter().flatten()).await
    }

    /// Starts the definitions that `is_selected` accepts. Also starts all whose output is newer than
    /// `before`, since one change can unblock definitions of other resources that waited for a parent.
    pub async fn start_definitions(
        &self,
        before: &Catalog,
        is_selected: impl Fn(&Definition) -> bool,
    ) -> Result<()> {
        let catalog = self.catalog.local();
        let is_new = |task: &Task| before.streams.get(task.output.id).is_none();
        let tasks =
            catalog.tasks().iter().filter(|task| is_new(task) || is_selected(&task.definition));
        self.start_readers(tasks.map(|task| task.input.clone()).collect_vec()).await
    }
}

/// Asks a region's leader to commit the missing markers of these readers.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StartReaders {
    region: usize,
    readers: Vec<Id>,
    catalog_version: u64,
}

impl Rpc for StartReaders {
    const NAME: &str = "StartReaders";
    type Response = ();
}

impl Handler<StartReaders> for Partitions {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: StartReaders) -> Result<()> {
        let StartReaders { region, readers, catalog_version } = request;
        let leader = self.regions.leader(region).await?;
        let catalog = self.catalog.at_least(catalog_version).await?;
        let assignments = readers.iter().flat_map(|reader| catalog.assignments_of_reader(*reader));
        let in_region = assignments.filter(|assignment| assignment.region == region).collect_vec();
        self.start(&leader, in_region).await
    }
}

impl Partitions {
    /// Commits the missing markers of these assignments, which must all be in `leader`'s region.
    #[tracing::instrument(level = "debug", skip_all, fields(region = leader.index))]
    pub async fn start(
        &self,
        leader: &RegionLeader,
        assignments: impl IntoIterator<Item = Assignment>,
    ) -> Result<()> {
        let state = leader.state();
        let assignments = assignments
            .into_iter()
            .filter(|assignment| needs_marker(&state, assignment))
            .collect_vec();
        if assignments.is_empty() {
            return Ok(());
        }
        // Pipelines are paused, so that a table's copy ends exactly where the marker in its changes is.
        let _pipelines_paused = leader.hold_steps().await?;
        // A cancelled attempt may still have commands in flight. This empty one is a barrier: once it
        // is applied, so are they.
        leader.commit(Command::Start(Vec::new())).await?;
        let state = leader.state();
        let unstarted =
            assignments.iter().filter(|assignment| needs_marker(&state, assignment)).collect_vec();
        // A new reader must not start at rows that are due to expire.
        let partitions = unstarted.iter().map(|assignment| assignment.partition).unique();
        self.expire(leader, &partitions.collect_vec()).await?;
        let mut markers = Vec::new();
        for assignment in unstarted {
            markers.push(self.marker(leader, assignment).await?);
        }
        leader.commit(Command::Start(markers)).await
    }

    /// Decides where a reader starts. If it starts with a table's rows, this copies them.
    async fn marker(&self, leader: &RegionLeader, assignment: &Assignment) -> Result<Marker> {
        let Cursor { reader, partition, extent, epoch, .. } = assignment.into();
        let state = leader.state();
        let topic = self.catalog.local().topic_of(reader).cloned();
        let seek_on_topic =
            topic.and_then(|topic| Some((due_seek(assignment, &topic, &state)?, topic)));
        let reads = match (extent, partition.copy_for) {
            (_, Some(_)) if matches!(seek_on_topic, Some((Position::Latest, _))) => {
                Reads::Copy { from: state.log(partition).end }
            }
            (_, Some(_)) => Reads::Copy { from: self.copy_table(leader, assignment).await? },
            (Extent::Whole, None) => Reads::Whole,
            (Extent::Kept | Extent::Since(_), None) => Reads::Kept,
            (Extent::Past, None) => Reads::Past,
            (Extent::Future, None) => Reads::Future,
            (Extent::From(first), None) => Reads::From(first),
        };
        let seek = match seek_on_topic.filter(|_| partition.copy_for.is_none()) {
            Some((to, topic)) => Some(self.seek_position(leader, assignment, to, &topic).await?),
            None if let Extent::Since(nanos) = extent => {
                Some(self.first_since(leader, partition, nanos).await?)
            }
            None => None,
        };
        Ok(Marker { reader, partition, epoch, reads, seek })
    }

    /// The position that a seek moves the assignment to.
    async fn seek_position(
        &self,
        leader: &RegionLeader,
        assignment: &Assignment,
        to: Position,
        topic: &Topic,
    ) -> Result<u64> {
        let state = leader.state();
        let partition = assignment.partition;
        let log = state.log(partition);
        let position = match to {
            Position::Earliest => 0,
            Position::Latest => log.end,
            Position::Arrival(nanos) => self.first_since(leader, partition, nanos).await?,
        };
        let unread = || {
            state.find_progress(assignment.reader, partition).unwrap_or_default().first_pending(log)
        };
        Ok(match (assignment.stream.is_table(), topic.settings.mode()) {
            (false, _) => position,
            // A table's changes are trimmed once they are committed, so a seek cannot go back to them.
            (true, Mode::Incremental) => position.max(unread()),
            // The table is copied again, and the new copy includes every change so far, even a lost one.
            (true, _) => u64::MAX,
        })
    }

    /// The position of the first batch that arrived at or after `nanos`, or else the partition's end.
    async fn first_since(
        &self,
        leader: &RegionLeader,
        partition: PartitionId,
        nanos: i64,
    ) -> Result<u64> {
        let log = leader.state().log(partition);
        let leader = leader.clone();
        let search = move || {
            leader.search(partition, log.start..log.end, |batch| batch.arrival_nanos >= nanos)
        };
        Ok(blocking(&self.env, search).await?.map_or(log.end, |batch| batch.start))
    }

    /// Appends a table's rows to the assignment's partition, and returns the position of the first.
    /// Anything before that position is left over from an interrupted attempt.
    async fn copy_table(&self, leader: &RegionLeader, assignment: &Assignment) -> Result<u64> {
        let state = leader.state();
        // The table may have gained columns since the assignment was made. Its rows cannot change
        // while pipelines are paused.
        let catalog = self.catalog.at_least(state.catalog_version).await?;
        let table = catalog.streams.get(assignment.stream.id).unwrap_or(&assignment.stream);
        let oldest_nanos = table.oldest_row_nanos(self.env.unix_nanos());
        let mut remaining_keys = Some(KeyRange::ALL);
        while let Some(keys) = remaining_keys {
            let replica = leader.clone();
            let copied = assignment.clone();
            let table = table.clone();
            let page;
            (page, remaining_keys) = blocking(&self.env, move || {
                let schema = &table.layout.schema;
                let mut page = AppendBuilder::default();
                let limits = PageLimits::of(RowShape::of(schema), 1);
                let stored =
                    replica.table(original(&copied), Some(oldest_nanos)).page(&keys, limits)?;
                let rows = table.layout.copy_rows(&stored.values())?;
                page.add(copied.partition, table.retention_class(), None, &rows, None)?;
                Ok((page, stored.rest))
            })
            .await?;
            if !page.appends.is_empty() {
                self.catalog.check_space(iter::once(leader.index), Fullness::ForWrites).await?;
                leader.commit(page.into_proposal(self.env.unix_nanos())).await?;
            }
        }
        Ok(state.log(assignment.partition).end)
    }
}

/// Where a seek moves the assignment. A seek does not apply to a stream that a later edit added to
/// the topic.
fn due_seek(assignment: &Assignment, topic: &Topic, state: &RegionState) -> Option<Position> {
    let has_begun = assignment.extent == Extent::Whole
        || state.find_progress(assignment.reader, original(assignment)).is_some();
    assignment.seek.filter(|seek| has_begun || topic.edited < seek.id).map(|seek| seek.to)
}

fn needs_marker(state: &RegionState, assignment: &Assignment) -> bool {
    // A reader that is already following a table's changes has no use for a copy.
    let changes = Cursor { partition: original(assignment), ..assignment.into() };
    state.progress(assignment).is_none() && state.progress(changes).is_none()
}

/// The stream's own partition, of which the assignment may read a copy.
fn original(assignment: &Assignment) -> PartitionId {
    PartitionId { copy_for: None, ..assignment.partition }
}
