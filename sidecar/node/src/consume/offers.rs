//! A region's part in a poll: naming the next batches that are neither committed nor leased.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::{Range, RangeInclusive},
    time::Duration,
};

use itertools::Itertools;
use rangemap::RangeSet;
use runnel_model::{Format, PartitionId, time};
use serde::{Deserialize, Serialize};

use super::claim::{Claim, Part};
use crate::{
    Node,
    catalog::{Epoch, Tap},
    cluster::Ask,
    error::{Result, error},
    region::{Commit, PAGE_CELLS, RegionReplica, State},
};

/// Bounds the size of a receipt, and of the progress that out-of-order commits leave.
pub(super) const RUNS_PER_CLAIM: usize = 8_192;
/// A file closes once its rows take so much in the store, or the first of them is so old.
const FILE_BYTES: u64 = 8 << 20;
const FILE_AGE: Duration = Duration::from_secs(3);
const NULL_BYTES: u64 = 8;
const NULL_COLUMN_BYTES: u64 = 100;

/// What a poll may still take. The claim that overdraws it is taken too.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Budget {
    pub(super) bytes: u64,
    pub(super) batches: usize,
}

impl Budget {
    pub(super) fn is_spent(&self) -> bool {
        self.bytes == 0 || self.batches == 0
    }

    pub(super) fn spend(&mut self, claim: &Claim) {
        self.batches = self.batches.saturating_sub(claim.parts.len());
        self.bytes = self.bytes.saturating_sub(claim.bytes());
    }
}

/// One partition of a subscription.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Want {
    pub(super) tap: Tap,
    /// The stream's width, on which the size of a message depends.
    pub(super) columns: usize,
    pub(super) taken: RangeSet<u64>,
    /// As in its feed.
    pub(super) sampled_into: Option<PartitionId>,
    /// Whether the poll's user may not read it.
    pub(super) is_withheld: bool,
}

impl Want {
    fn untaken<'a>(&'a self, runs: &'a [Range<u64>]) -> impl Iterator<Item = Range<u64>> {
        runs.iter().flat_map(|run| self.taken.gaps(run))
    }

    fn has_free_rows(&self, state: &State) -> bool {
        self.untaken(&state.pending(self.tap)).next().is_some()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Offers {
    pub(super) region: usize,
    pub(super) wants: Vec<Want>,
    pub(super) epoch: Epoch,
    pub(super) times: RangeInclusive<i64>,
    pub(super) format: Format,
    pub(super) budget: Budget,
    pub(super) is_snapshot: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Offered {
    /// In the order in which their batches arrived, so that any first few may be taken.
    pub(super) claims: Vec<Claim>,
    pub(super) gaps: Vec<Commit>,
    /// All that is free in the withheld partitions.
    pub(super) skips: Vec<Commit>,
    /// Partitions of samples to which the processor could add.
    pub(super) unsampled: Vec<PartitionId>,
    /// Whether rows are kept back for a file that has not closed.
    pub(super) has_open_file: bool,
    /// For each want of a snapshot, to tell its end. None if there is more than can be named yet.
    pub(super) pending: Vec<Option<Vec<Range<u64>>>>,
    pub(super) applied_end: u64,
    pub(super) catalog_version: u64,
}

impl Ask for Offers {
    type Answer = Offered;

    async fn answer(self, node: &Node) -> Result<Offered> {
        node.read_as_leader(self.region, move |replica| self.read(replica)).await
    }
}

impl Offers {
    fn read(&self, replica: &RegionReplica) -> Result<Offered> {
        let (applied_end, state) = (replica.applied_end(), replica.state());
        let holds_rows_back = |want: &Want| {
            state.progress(want.tap).is_some_and(|it| it.sampling.must_release(self.is_snapshot))
        };
        // Rows that went out before the topic had its processor must first be settled, or come back.
        let unsampled = |want: &Want| {
            let (samples, pending) = (want.sampled_into?, state.pending(want.tap));
            let is_due = !pending.is_empty() || holds_rows_back(want);
            (is_due && !pending.iter().any(|run| want.taken.overlaps(run))).then_some(samples)
        };
        let pending = |want: &Want| {
            let progress = state.progress(want.tap).filter(|_| !holds_rows_back(want))?;
            Some(progress.pending(state.log(want.tap.partition)))
        };
        let mut offered = Offered {
            unsampled: self.wants.iter().filter_map(unsampled).unique().collect(),
            pending: self.wants.iter().filter(|_| self.is_snapshot).map(pending).collect(),
            applied_end,
            catalog_version: state.catalog_version,
            ..Offered::default()
        };
        for want in &self.wants {
            match want.is_withheld {
                true => offered.skips.extend(self.skip(want, &state)),
                false => offered.gaps.extend(self.gap(want, &state)),
            }
        }
        self.add_claims(replica, &state, &mut offered)?;
        Ok(offered)
    }

    fn gap(&self, want: &Want, state: &State) -> Option<Commit> {
        let Tap { reader, partition, .. } = want.tap;
        let lost =
            want.untaken(&state.progress(want.tap)?.gaps(state.log(partition))).collect_vec();
        (!lost.is_empty())
            .then(|| Commit { lost, ..Commit::of_nothing(reader, partition, self.epoch) })
    }

    /// A gap goes with it unreported, as it would name the stream. A processor still reads its
    /// input, so that it is right if the grant comes, and what it keeps is skipped.
    fn skip(&self, want: &Want, state: &State) -> Option<Commit> {
        let Tap { reader, partition, .. } = want.tap;
        let mut commit = self
            .gap(want, state)
            .unwrap_or_else(|| Commit::of_nothing(reader, partition, self.epoch));
        if want.sampled_into.is_none() {
            commit.skipped = want.untaken(&state.pending(want.tap)).collect();
        }
        (commit.runs().count() > 0).then_some(commit)
    }

    fn add_claims(
        &self,
        replica: &RegionReplica,
        state: &State,
        offered: &mut Offered,
    ) -> Result<()> {
        let (mut heads, mut budget) = (BTreeMap::new(), self.budget);
        for want in
            self.wants.iter().filter(|want| want.sampled_into.is_none() && !want.is_withheld)
        {
            let free = want.untaken(&state.pending(want.tap)).collect();
            let mut cursor = Cursor { replica, want, times: &self.times, free };
            heads.extend(cursor.next_part()?.map(|part| (part.batch.arrival, (part, cursor))));
        }
        while !budget.is_spent()
            && let Some((_, (part, mut cursor))) = heads.pop_first()
        {
            let (Tap { reader, partition, .. }, mut parts) = (cursor.want.tap, vec![part]);
            if self.format == Format::TsFile {
                let is_full = cursor.fill_file(&mut parts)?;
                let can_grow = (!self.is_snapshot || !offered.unsampled.is_empty())
                    && parts
                        .iter()
                        .flat_map(|part| &part.runs)
                        .any(|run| run.end == state.log(partition).end);
                let age = Duration::from_nanos(time::now().abs_diff(parts[0].batch.arrival_nanos));
                if !is_full && can_grow && age < FILE_AGE {
                    offered.has_open_file = true;
                    continue;
                }
            }
            let claim = Claim { region: self.region, reader, partition, epoch: self.epoch, parts };
            budget.spend(&claim);
            offered.claims.push(claim);
            heads.extend(cursor.next_part()?.map(|part| (part.batch.arrival, (part, cursor))));
        }
        Ok(())
    }
}

/// Goes through the free rows of one partition.
struct Cursor<'a> {
    replica: &'a RegionReplica,
    want: &'a Want,
    times: &'a RangeInclusive<i64>,
    free: VecDeque<Range<u64>>,
}

impl Cursor<'_> {
    /// As many of the next rows as lie in one batch and make a message of bounded size, or as the
    /// topic surely does not show.
    fn next_part(&mut self) -> Result<Option<Part>> {
        let Some(start) = self.free.front().map(|run| run.start) else { return Ok(None) };
        let batch = self.replica.batch_at(self.want.tap.partition, start)?;
        let missing = self.want.columns.saturating_sub(batch.summary.columns) as u64;
        let is_shown = time::overlap(&batch.summary.times, self.times);
        let end = match is_shown {
            true => batch.positions().end.min(start + PAGE_CELLS as u64 / missing.max(1)),
            false => self.replica.pass_over(
                self.want.tap.partition,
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
        Ok(Some(Part { bytes: if is_shown { bytes } else { 0 }, batch, runs }))
    }

    /// Adds to `parts` until they fill a file, and says whether they do.
    fn fill_file(&mut self, parts: &mut Vec<Part>) -> Result<bool> {
        let (mut bytes, mut runs) = (0, 0);
        while let Some(last) = parts.last() {
            (bytes, runs) = (bytes + last.bytes, runs + last.runs.len());
            if bytes >= FILE_BYTES || runs >= RUNS_PER_CLAIM {
                return Ok(true);
            }
            let Some(next) = self.next_part()? else { break };
            parts.push(next);
        }
        Ok(false)
    }
}

/// Ends when a later offer may have something. Any replica that keeps up may answer.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AwaitRows {
    pub(super) region: usize,
    pub(super) wants: Vec<Want>,
    /// Of the offer that had nothing. A follower behind that could take committed rows for free ones.
    pub(super) applied_end: u64,
}

impl Ask for AwaitRows {
    type Answer = ();

    async fn answer(self, node: &Node) -> Result<()> {
        let replica =
            || node.regions.get(self.region).and_then(|region| region.following_replica());
        let behind = || error!(Unavailable, "it has no replica here that keeps up");
        let following = replica().ok_or_else(behind)?;
        let arrived = async {
            following.reach(self.applied_end + 1).await;
            let mut states = following.watch();
            let _ =
                states.wait_for(|it| self.wants.iter().any(|want| want.has_free_rows(it))).await;
        };
        let fell_behind = async {
            while replica().is_some_and(|it| it.seat() == following.seat()) {
                tokio::time::sleep(node.pace().beats(2)).await;
            }
        };
        tokio::select! {
            () = arrived => Ok(()),
            () = fell_behind => Err(behind()),
        }
    }
}
