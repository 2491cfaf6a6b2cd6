//! Expires rows by their stream's limits, and trims those that no reader holds.

use std::{ops::Range, time::Duration};

use itertools::Itertools;
use runnel_catalog::{Assignment, Catalog, Extent, Origin};
use runnel_cluster::RegionLeader;
use runnel_error::{Result, blocking};
use runnel_model::{Mode, PartitionId, Retention};
use runnel_region::{Batch, Boundary, Command, Marker, Reads, RegionState};
use runnel_storage::RetentionClass;

use crate::{
    retention::quotas::{Quotas, kept_from},
    service::Partitions,
};

/// How long skipped rows that no stream keeps wait for a grant, and how many of them.
const SKIPPED_ROWS_AGE: Duration = Duration::from_hours(1);
const SKIPPED_BYTES_PER_PARTITION: u64 = 16 << 20;

/// How a limit in bytes treats the batch that lies partly within it.
#[derive(Clone, Copy)]
enum ByteLimit {
    /// That batch goes, because a stream's limit is the most that it keeps. The newest batch always
    /// stays, or a batch larger than the limit could never be read.
    AtMost,
    /// That batch stays, because a topic's limit is the least that it holds.
    AtLeast,
}

impl Partitions {
    /// Expires the rows that are past their stream's limits. Reads call this first, so that rows stop
    /// being readable at once, and not at the next run of maintenance.
    #[tracing::instrument(level = "debug", skip_all, fields(region = leader.index))]
    pub async fn expire(&self, leader: &RegionLeader, partitions: &[PartitionId]) -> Result<()> {
        let local = self.catalog.local();
        let mut ends = self.due_to_expire(leader, &local, partitions).await?;
        if ends.is_empty() {
            return Ok(());
        }
        // Expiring cannot be undone, so this confirms that the limits have not just been raised.
        let catalog = self.catalog.current().await?;
        if catalog.version() != local.version() {
            ends = self.due_to_expire(leader, &catalog, partitions).await?;
        }
        self.record_readers(leader, &catalog, &ends).await?;
        leader.commit(Command::Expire(ends)).await
    }

    /// Removes the rows of the region that have expired, and that no reader holds.
    #[tracing::instrument(level = "debug", skip_all, fields(region = leader.index))]
    pub async fn trim_all(
        &self,
        leader: &RegionLeader,
        state: &RegionState,
        catalog: &Catalog,
    ) -> Result<()> {
        let mut quotas = Quotas::new(&self.regions, catalog);
        let awaited = catalog.awaited_streams();
        let mut ends = Vec::new();
        for (partition, log) in state.logs().collect_vec() {
            let Some(stream) = catalog.streams.get(partition.stream) else { continue };
            // An edit has taken the stream out of the topic, and another may bring it back. The
            // processor would not produce these samples a second time.
            if catalog.holds_samples(partition) && !catalog.has_readers(partition) {
                continue;
            }
            // A definition that waits for another parent has no marker here yet, but needs the rows.
            if awaited.contains(&stream.id)
                && partition.copy_for.is_none()
                && stream.retention_class() == RetentionClass::Transient
            {
                continue;
            }
            let kept = kept_from(stream, partition, log);
            let mut end = kept.position;
            let mut readers = catalog.readers_of(partition);
            while end > log.start
                && let Some(assignment) = &readers.next()
            {
                end = self.hold_skipped(leader, state, assignment, end).await?;
                let needed = state.first_needed(assignment)..end;
                if needed.is_empty() {
                    continue;
                }
                let mut limits = retention_for_reader(catalog, assignment, self.env.unix_nanos());
                limits.bytes = quotas.of_reader(assignment, state, limits.bytes).await;
                if limits == Retention::UNLIMITED {
                    end = needed.start;
                } else if let Some(first_held) = self
                    .first_within(leader, limits, ByteLimit::AtLeast, partition, needed, kept)
                    .await?
                {
                    end = first_held.position;
                }
            }
            ends.extend((end > log.start).then_some((partition, end)));
        }
        self.record_readers(leader, catalog, &ends).await?;
        for (partition, end) in ends {
            self.trim(leader, partition, end).await?;
        }
        Ok(())
    }

    /// Moves `end` back to spare the rows that were skipped for want of a grant. It matters only for
    /// tables and for streams that store nothing, whose rows would be trimmed at once.
    async fn hold_skipped(
        &self,
        leader: &RegionLeader,
        state: &RegionState,
        assignment: &Assignment,
        end: u64,
    ) -> Result<u64> {
        let partition = assignment.partition;
        let log = state.log(partition);
        let skipped = state
            .progress(assignment)
            .and_then(|progress| progress.skipped_runs(log).first().cloned());
        let Some(skipped) = skipped.filter(|run| run.start < end) else { return Ok(end) };
        let limits = Retention {
            ms: Some(SKIPPED_ROWS_AGE.as_millis() as u64),
            // A part of a table's copy would be of no use.
            bytes: partition.copy_for.is_none().then_some(SKIPPED_BYTES_PER_PARTITION),
        };
        let first_held = self.first_within(
            leader,
            limits,
            ByteLimit::AtLeast,
            partition,
            skipped.start..end,
            log.end_boundary(),
        );
        Ok(first_held.await?.map_or(end, |first| first.position))
    }

    /// The new start of the kept rows, for each partition in which it moves.
    async fn due_to_expire(
        &self,
        leader: &RegionLeader,
        catalog: &Catalog,
        partitions: &[PartitionId],
    ) -> Result<Vec<(PartitionId, Boundary)>> {
        let state = leader.state();
        let mut quotas = Quotas::new(&self.regions, catalog);
        let mut ends = Vec::new();
        for partition in partitions.iter().copied().filter(|partition| partition.copy_for.is_none())
        {
            let Some(stream) =
                catalog.streams.get(partition.stream).filter(|stream| !stream.is_table())
            else {
                continue;
            };
            let log = state.log(partition);
            let limits =
                Retention { bytes: quotas.of_stream(stream, log).await, ..stream.retention };
            let is_young = log.kept.arrival_nanos >= limits.oldest_nanos(self.env.unix_nanos());
            if log.kept.position == log.end || is_young && limits.bytes.is_none() {
                continue;
            }
            let end = log.end_boundary();
            let positions = log.kept.position..log.end;
            let first_kept =
                self.first_within(leader, limits, ByteLimit::AtMost, partition, positions, end);
            let kept = first_kept.await?.unwrap_or(end);
            ends.extend((kept.position > log.kept.position).then_some((partition, kept)));
        }
        Ok(ends)
    }

    /// The start of the first batch at `positions` that is within `limits`, counting bytes back from
    /// `newest`.
    async fn first_within(
        &self,
        leader: &RegionLeader,
        limits: Retention,
        byte_limit: ByteLimit,
        partition: PartitionId,
        positions: Range<u64>,
        newest: Boundary,
    ) -> Result<Option<Boundary>> {
        let leader = leader.clone();
        let oldest_nanos = limits.oldest_nanos(self.env.unix_nanos());
        let is_within = move |batch: &Batch| {
            let bytes_after =
                newest.bytes_before - batch.boundary().bytes_before - batch.summary.bytes;
            let fits = |limit| match byte_limit {
                ByteLimit::AtMost => bytes_after == 0 || bytes_after + batch.summary.bytes <= limit,
                ByteLimit::AtLeast => bytes_after < limit,
            };
            batch.arrival_nanos >= oldest_nanos && limits.bytes.is_none_or(fits)
        };
        blocking(&self.env, move || {
            Ok(leader.search(partition, positions, is_within)?.as_ref().map(Batch::boundary))
        })
        .await
    }

    /// Stores a progress record for each reader of these partitions that has none.
    /// A reader that needs no marker has no
    /// record until it reads. It must have one before any row is removed, or an edit of its topic
    /// would start it afresh, and hide the rows that it has missed.
    pub(super) async fn record_readers<T: Sync>(
        &self,
        leader: &RegionLeader,
        catalog: &Catalog,
        ends: &[(PartitionId, T)],
    ) -> Result<()> {
        let state = leader.state();
        let readers = ends.iter().flat_map(|(partition, _)| catalog.readers_of(*partition));
        let unrecorded = readers.filter(|assignment| {
            assignment.extent == Extent::Whole
                && assignment.seek.is_none()
                && state.find_progress(assignment.reader, assignment.partition).is_none()
        });
        let marker = |Assignment { reader, partition, .. }| Marker {
            reader,
            partition,
            epoch: None,
            reads: Reads::Whole,
            seek: None,
        };
        match unrecorded.map(marker).collect_vec() {
            markers if markers.is_empty() => Ok(()),
            markers => leader.commit(Command::Start(markers)).await,
        }
    }

    /// Removes the batches before `end`, in as many commands as that takes.
    async fn trim(&self, leader: &RegionLeader, partition: PartitionId, end: u64) -> Result<()> {
        loop {
            let replica = leader.clone();
            match blocking(&self.env, move || replica.next_trim(partition, end)).await? {
                Some(trim) => leader.commit(trim).await?,
                None => return Ok(()),
            }
        }
    }
}

/// The limits on the expired rows that are held for this reader.
fn retention_for_reader(catalog: &Catalog, assignment: &Assignment, now_nanos: i64) -> Retention {
    // Anyone who may write can fill `_rejected`, so its limits must hold however slow a reader is.
    if assignment.stream.origin == Origin::Rejected && assignment.partition.copy_for.is_none() {
        return Retention::NOTHING;
    }
    let all_unless =
        |is_inactive| if is_inactive { Retention::NOTHING } else { Retention::UNLIMITED };
    let Some((subscription, topic)) =
        catalog.subscriptions.get(assignment.reader).zip(catalog.topic_of(assignment.reader))
    else {
        let definition = catalog
            .streams
            .get(assignment.reader)
            .and_then(|output| catalog.definitions.find(&output.name));
        let is_stored = assignment.stream.retention_class() != RetentionClass::Transient;
        return all_unless(definition.is_some_and(|definition| {
            definition.is_stopped && is_stored || definition.has_lost_input()
        }));
    };
    match topic.settings.mode() {
        Mode::Snapshot => all_unless(subscription.is_abandoned(now_nanos)),
        // The topic's limits are for expired rows. A copy or a sample is made from rows that its stream
        // may well still keep.
        _ if assignment.partition.copy_for.is_some() => Retention::UNLIMITED,
        Mode::Incremental | Mode::Live => topic.settings.retention(),
    }
}
