//! A region's part in a poll: it lists the next batches that are *free*, which means neither
//! committed nor leased, or waits until there are some.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    iter::Peekable,
    ops::{Range, RangeInclusive},
    time::Duration,
};

use itertools::Itertools;
use rangemap::RangeSet;
use runnel_catalog::{Cursor, Epoch};
use runnel_cluster::{Handler, Rpc};
use runnel_error::{Result, blocking, error};
use runnel_leases::Counts;
use runnel_model::{Format, PartitionId, time};
use runnel_region::{Batch, Commit, PAGE_CELLS, RegionReplica, RegionState};
use serde::{Deserialize, Serialize};

use crate::{
    acquired::{AcquiredBatch, Part},
    service::ConsumerGroups,
};

/// The most runs that go into the TsFiles of one [`AcquiredBatch`]. This bounds the size of a
/// receipt, and of the stored progress after commits out of order.
pub(crate) const MAX_RUNS_PER_BATCH: usize = 8_192;
/// A TsFile is closed and delivered once its stored batches take this much before compression.
const FULL_FILE_BYTES: u64 = 8 << 20;
/// A TsFile that is not full is closed once its first row is this old.
pub(crate) const MAX_OPEN_FILE_AGE: Duration = Duration::from_secs(3);
/// A column that a batch was written without is sent as nulls. Its estimated size is this much for
/// each row, plus `NULL_COLUMN_BYTES` for the column.
const NULL_BYTES: u64 = 8;
const NULL_COLUMN_BYTES: u64 = 100;
/// A partition's newest batch is sent along with its record up to this size. That spares a consumer
/// that keeps up a second read.
const MAX_ATTACHED_BYTES: u64 = 8 << 10;
/// How often a replica on which a poll waits checks that it still keeps up with its leader.
const LAG_CHECK_HEARTBEATS: u32 = 2;

/// How much more a poll may acquire. The batch that exceeds the budget is still acquired, so a poll
/// gets a batch of any size.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Budget {
    pub(crate) bytes: u64,
    pub(crate) batches: usize,
}

impl Budget {
    pub(crate) fn is_spent(&self) -> bool {
        self.bytes == 0 || self.batches == 0
    }

    pub(crate) fn spend(&mut self, acquired: &AcquiredBatch) {
        self.batches = self.batches.saturating_sub(acquired.parts.len());
        self.bytes = self.bytes.saturating_sub(acquired.bytes());
    }
}

/// What a poll asks of one partition of its subscription.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FetchRequest {
    pub(crate) cursor: Cursor,
    /// The stream's number of columns, on which the size of a message depends.
    pub(crate) columns: usize,
    /// The positions that may not be delivered now.
    pub(crate) leased: RangeSet<u64>,
    /// If the topic's processor reads this partition, the partition in which it stores its output.
    pub(crate) sampled_into: Option<PartitionId>,
    /// Whether the poll's user lacks the privilege to read the stream.
    pub(crate) is_forbidden: bool,
    /// Whether the coordinator has yet to learn the stored counts of failed deliveries.
    #[serde(default)]
    pub(crate) needs_failures: bool,
}

impl FetchRequest {
    fn unleased<'a>(&'a self, runs: &'a [Range<u64>]) -> impl Iterator<Item = Range<u64>> {
        runs.iter().flat_map(|run| self.leased.gaps(run))
    }

    /// The rows that were skipped, and that the user may now read.
    fn regained(&self, state: &RegionState) -> Vec<Range<u64>> {
        let progress = state.progress(self.cursor).filter(|_| !self.is_forbidden);
        progress
            .map(|progress| progress.skipped_runs(state.log(self.cursor.partition)))
            .unwrap_or_default()
    }

    fn has_free_rows(&self, state: &RegionState) -> bool {
        self.unleased(&state.pending(self.cursor)).next().is_some()
    }
}

/// Asks a region's leader for the next free batches of one subscription.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ListCandidates {
    pub(crate) region: usize,
    pub(crate) fetches: Vec<FetchRequest>,
    pub(crate) epoch: Epoch,
    /// The event times that the topic shows.
    pub(crate) times: RangeInclusive<i64>,
    pub(crate) format: Format,
    pub(crate) budget: Budget,
    pub(crate) is_snapshot: bool,
}

/// What a region could deliver to a poll. None of it is leased yet.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Candidates {
    /// In order of arrival, so that the coordinator may lease any prefix.
    pub(crate) batches: Vec<AcquiredBatch>,
    /// Rows that retention removed before the group had read them.
    pub(crate) gaps: Vec<Commit>,
    /// The commits that skip the rows which the user may not read, or take that back after a grant.
    pub(crate) skips: Vec<Commit>,
    /// The output partitions for which the topic's processor has input still to process.
    pub(crate) unsampled: Vec<PartitionId>,
    /// Whether rows are kept back for a file that has not closed.
    pub(crate) has_open_file: bool,
    /// For a snapshot, the uncommitted rows of each fetch. The coordinator uses them to tell
    /// whether the snapshot has ended. An entry is `None` if the reader has not started, or the
    /// processor still holds rows back.
    pub(crate) pending: Vec<Option<Vec<Range<u64>>>>,
    /// The stored counts of failed deliveries, for each fetch that needs them.
    #[serde(default)]
    pub(crate) failures: Vec<(PartitionId, Counts)>,
    /// How much of the region's Raft log the leader had applied.
    pub(crate) applied_end: u64,
    pub(crate) catalog_version: u64,
}

impl Rpc for ListCandidates {
    const NAME: &str = "ListCandidates";
    type Response = Candidates;
}

impl Handler<ListCandidates> for ConsumerGroups {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: ListCandidates) -> Result<Candidates> {
        let leader = self.regions.leader(request.region).await?;
        // In this order, the state is at least as new as `applied_end`.
        let applied_end = leader.applied_end();
        let state = leader.state();
        let now_nanos = self.env.unix_nanos();
        let mut candidates = request.without_batches(&state, applied_end);
        // A woken poll asks every region, and most have nothing to read from the store.
        if !request.fetches.iter().any(|fetch| fetch.has_free_rows(&state)) {
            return Ok(candidates);
        }
        blocking(&self.env, move || {
            let added = request.add_batches(&leader, &state, now_nanos, &mut candidates);
            // On a follower, a snapshot could replace the records while they are being read.
            leader.leadership.check()?;
            added.map(|()| candidates)
        })
        .await
    }
}

impl ListCandidates {
    /// All that follows from the state alone.
    fn without_batches(&self, state: &RegionState, applied_end: u64) -> Candidates {
        let holds_rows_back = |fetch: &FetchRequest| {
            fetch.cursor.until.is_none()
                && state
                    .progress(fetch.cursor)
                    .is_some_and(|progress| progress.sampling.must_release(self.is_snapshot))
        };
        // Rows that were delivered before the topic had a processor must be committed or released
        // before it runs, or they would be delivered twice.
        let unsampled = |fetch: &FetchRequest| {
            let samples = fetch.sampled_into?;
            let pending = state.pending(fetch.cursor);
            let is_due = !pending.is_empty() || holds_rows_back(fetch);
            (is_due && !pending.iter().any(|run| fetch.leased.overlaps(run))).then_some(samples)
        };
        let pending = |fetch: &FetchRequest| {
            let progress = state.progress(fetch.cursor).filter(|_| {
                fetch.cursor.until.is_none()
                    && !holds_rows_back(fetch)
                    && fetch.regained(state).is_empty()
            })?;
            Some(progress.pending(state.log(fetch.cursor.partition)))
        };
        let mut candidates = Candidates {
            unsampled: self.fetches.iter().filter_map(unsampled).unique().collect(),
            pending: self.fetches.iter().filter(|_| self.is_snapshot).map(pending).collect(),
            applied_end,
            catalog_version: state.catalog_version,
            ..Candidates::default()
        };
        for fetch in &self.fetches {
            if fetch.needs_failures
                && let Some(progress) = state.progress(fetch.cursor)
            {
                let counts = progress.failed_deliveries.clone().into_iter().collect();
                candidates.failures.push((fetch.cursor.partition, counts));
            }
            match fetch.is_forbidden {
                true => candidates.skips.extend(self.skip(fetch, state)),
                false => candidates.gaps.extend(self.gap(fetch, state)),
            }
            let regained = fetch.regained(state);
            if !regained.is_empty() {
                let Cursor { reader, partition, .. } = fetch.cursor;
                candidates
                    .skips
                    .push(Commit { regained, ..Commit::empty(reader, partition, self.epoch) });
            }
        }
        candidates
    }

    fn gap(&self, fetch: &FetchRequest, state: &RegionState) -> Option<Commit> {
        let Cursor { reader, partition, .. } = fetch.cursor;
        let lost =
            fetch.unleased(&state.progress(fetch.cursor)?.gaps(state.log(partition))).collect_vec();
        (!lost.is_empty()).then(|| Commit { lost, ..Commit::empty(reader, partition, self.epoch) })
    }

    /// The commit that skips a partition which the user may not read. It includes any gap, since
    /// reporting that would reveal the stream's name. A processor's input is not skipped, only its
    /// output, so that its state is right if the user is granted access later.
    fn skip(&self, fetch: &FetchRequest, state: &RegionState) -> Option<Commit> {
        let Cursor { reader, partition, .. } = fetch.cursor;
        let mut commit =
            self.gap(fetch, state).unwrap_or_else(|| Commit::empty(reader, partition, self.epoch));
        if fetch.sampled_into.is_none() {
            commit.skipped = fetch.unleased(&state.pending(fetch.cursor)).collect();
        }
        (commit.runs().count() > 0).then_some(commit)
    }

    /// Merges the free rows of the partitions in order of arrival, until the budget is spent.
    fn add_batches(
        &self,
        replica: &RegionReplica,
        state: &RegionState,
        now_nanos: i64,
        candidates: &mut Candidates,
    ) -> Result<()> {
        // The next part of each partition, by its arrival.
        let mut heads = BTreeMap::new();
        let mut budget = self.budget;
        // A poll reads the whole of each block that it takes a batch from, so those have a budget too.
        let mut blocks = HashSet::new();
        let mut block_bytes = 0;
        // Regained rows come first, so nothing is delivered until the next round has them.
        if self.fetches.iter().any(|fetch| !fetch.regained(state).is_empty()) {
            return Ok(());
        }
        for fetch in
            self.fetches.iter().filter(|fetch| fetch.sampled_into.is_none() && !fetch.is_forbidden)
        {
            let free = fetch.unleased(&state.pending(fetch.cursor)).collect();
            let mut rows =
                FreeRows { replica, fetch, times: &self.times, free, rest_of_block: None };
            heads.extend(rows.next_part()?.map(|part| (part.batch.arrival, (part, rows))));
        }
        while !budget.is_spent()
            && let Some((_, (part, mut rows))) = heads.pop_first()
        {
            let Cursor { reader, partition, .. } = rows.fetch.cursor;
            if part.batch.is_repacked() && blocks.insert(part.batch.payload_key(partition)) {
                if block_bytes >= self.budget.bytes {
                    break;
                }
                block_bytes += part.batch.summary.stored_bytes;
            }
            let mut parts = vec![part];
            if self.format == Format::TsFile {
                let is_full = rows.fill_file(&mut parts)?;
                let can_grow = (!self.is_snapshot || !candidates.unsampled.is_empty())
                    && parts
                        .iter()
                        .flat_map(|part| &part.runs)
                        .any(|run| run.end == state.log(partition).end);
                let age = Duration::from_nanos(now_nanos.abs_diff(parts[0].batch.arrival_nanos));
                if !is_full && can_grow && age < MAX_OPEN_FILE_AGE {
                    candidates.has_open_file = true;
                    continue;
                }
            }
            let Self { region, epoch, .. } = *self;
            let acquired = AcquiredBatch { region, reader, partition, epoch, parts, failures: 0 };
            budget.spend(&acquired);
            candidates.batches.push(acquired);
            heads.extend(rows.next_part()?.map(|part| (part.batch.arrival, (part, rows))));
        }
        Ok(())
    }
}

/// Iterates over the rows of one partition that are neither committed nor leased.
struct FreeRows<'a> {
    replica: &'a RegionReplica,
    fetch: &'a FetchRequest,
    times: &'a RangeInclusive<i64>,
    free: VecDeque<Range<u64>>,
    /// The last batch that was read, and those after it in its block.
    rest_of_block: Option<Peekable<Box<dyn Iterator<Item = Batch>>>>,
}

impl FreeRows<'_> {
    /// The next free rows. If their batch overlaps the topic's times, they are as many of its rows
    /// as make a message of bounded size. Otherwise they are all the rows up to the next batch that
    /// may overlap those times, and will be committed without being read.
    fn next_part(&mut self) -> Result<Option<Part>> {
        let Some(start) = self.free.front().map(|run| run.start) else { return Ok(None) };
        let batch = self.batch_at(start)?;
        let missing = self.fetch.columns.saturating_sub(batch.summary.columns) as u64;
        let is_shown = time::overlap(&batch.summary.times, self.times);
        let end = match is_shown {
            true => batch.positions().end.min(start + PAGE_CELLS as u64 / missing.max(1)),
            false => self.replica.skip_outside_times(
                self.fetch.cursor.partition,
                batch.positions().end,
                self.times,
            )?,
        };
        let mut runs = Vec::new();
        while let Some(run) = self.free.pop_front_if(|run| run.start < end) {
            runs.push(run.start..run.end.min(end));
            if run.end > end {
                self.free.push_front(end..run.end);
            }
        }
        let bytes =
            batch.summary.bytes + missing * (NULL_COLUMN_BYTES + (end - start) * NULL_BYTES);
        let is_at_hand =
            is_shown && self.free.is_empty() && bytes <= MAX_ATTACHED_BYTES && !batch.is_repacked();
        // If this read fails, the poll's node tries its own replica.
        let read = || self.replica.payload(&batch.payload_key(self.fetch.cursor.partition)).ok();
        let payload = is_at_hand.then(read).flatten();
        Ok(Some(Part { bytes: if is_shown { bytes } else { 0 }, batch, runs, payload }))
    }

    /// The batch that holds `position`, which must never fall.
    fn batch_at(&mut self, position: u64) -> Result<Batch> {
        if let Some(rest) = &mut self.rest_of_block {
            while rest.next_if(|batch| batch.positions().end <= position).is_some() {}
            if let Some(batch) = rest.peek() {
                return Ok(batch.clone());
            }
        }
        let stored = self.replica.stored_at(self.fetch.cursor.partition, position)?;
        let batches: Box<dyn Iterator<Item = Batch>> = Box::new(stored.written_from(position));
        let first = self.rest_of_block.insert(batches.peekable()).peek().cloned();
        first.ok_or_else(|| error!(Damaged, "a block lists fewer rows than it has"))
    }

    /// Adds to `parts` until they fill a file, and returns whether they do.
    fn fill_file(&mut self, parts: &mut Vec<Part>) -> Result<bool> {
        let mut bytes = 0;
        let mut runs = 0;
        while let Some(last) = parts.last() {
            bytes += last.bytes;
            runs += last.runs.len();
            if bytes >= FULL_FILE_BYTES || runs >= MAX_RUNS_PER_BATCH {
                return Ok(true);
            }
            let Some(next) = self.next_part()? else { break };
            parts.push(next);
        }
        Ok(false)
    }
}

/// Returns when a region may have new candidates. Any replica that keeps up with its leader may serve it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WaitForRows {
    pub(crate) region: usize,
    pub(crate) fetches: Vec<FetchRequest>,
    /// The `applied_end` of the [`Candidates`] that had no rows. A follower that had applied less
    /// could mistake committed rows for free ones.
    pub(crate) applied_end: u64,
}

impl Rpc for WaitForRows {
    const NAME: &str = "WaitForRows";
    type Response = ();
}

impl Handler<WaitForRows> for ConsumerGroups {
    #[tracing::instrument(level = "debug", skip_all, fields(region = region))]
    async fn handle(
        &self,
        WaitForRows { region, fetches, applied_end }: WaitForRows,
    ) -> Result<()> {
        let replica = || self.regions.following_replica(region);
        let behind = || error!(Unavailable, "it has no replica here that keeps up");
        let following = replica().ok_or_else(behind)?;
        let arrived = async {
            following.wait_applied(applied_end + 1).await;
            let mut states = following.watch();
            let _ = states
                .wait_for(|state| fetches.iter().any(|fetch| fetch.has_free_rows(state)))
                .await;
        };
        let fell_behind = async {
            while replica().is_some_and(|current| current.id() == following.id()) {
                tokio::time::sleep(self.timing.heartbeats(LAG_CHECK_HEARTBEATS)).await;
            }
        };
        tokio::select! {
            () = arrived => Ok(()),
            () = fell_behind => Err(behind()),
        }
    }
}
