//! A round is one pass of a poll over its topics. This is its bookkeeping, which does no I/O: it
//! leases the regions' candidates, and collects what to commit and what to wait for.

use std::{iter, sync::Arc};

use runnel_catalog::{Catalog, Rights, Subscription, Topic};
use runnel_env::Instant;
use runnel_error::{Error, Result};
use runnel_proto::Reason;
use runnel_region::Commit;
use serde::{Deserialize, Serialize};

use crate::{
    acquired::AcquiredBatch,
    candidates::{Budget, Candidates, ListCandidates, WaitForRows},
    leases::{Lease, Leases},
    request::Poll,
    sampling::Sample,
};

/// Bounds the stored batches that one round goes through, whether or not the topic shows their rows.
const MAX_BATCHES_PER_ROUND: usize = 4_096;

/// One topic of a poll, with the group's subscription to it.
pub(crate) struct SubscribedTopic {
    pub(crate) topic: Arc<Topic>,
    pub(crate) subscription: Arc<Subscription>,
}

/// What the coordinator has leased to a poll.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Acquired {
    pub(crate) batches: Vec<AcquiredBatch>,
    /// Rows that retention removed before the group had read them.
    pub(crate) gaps: Vec<Commit>,
    /// A catalog of at least this version has every stream and column of the batches.
    pub(crate) catalog_version: u64,
    /// Whether all the topics are snapshots, and each of their rows is committed or held by this member.
    pub(crate) has_ended: bool,
    /// Whether there may be rows that could not be delivered yet.
    pub(crate) more_soon: bool,
}

/// The state of one round.
pub(crate) struct Round {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) rights: Rights,
    pub(crate) budget: Budget,
    pub(crate) acquired: Acquired,
    /// Rows outside the topic's times or the user's grants, which the coordinator commits itself.
    pub(crate) auto_commits: Vec<Commit>,
    /// Whether this round has changed something, so that the next may find rows without waiting.
    pub(crate) made_progress: bool,
    /// The error of a region that did not respond, and may have rows.
    pub(crate) failure: Option<Error>,
    /// The requests that tell a waiting poll of new rows in a region.
    pub(crate) row_waits: Vec<WaitForRows>,
    /// The [`Leases::version`] that this round saw for each topic. A waiting poll watches for a newer one.
    pub(crate) leases_versions: Vec<(SubscribedTopic, u64)>,
}

impl Round {
    pub(crate) fn new(catalog: Arc<Catalog>, rights: Rights, max_bytes: u64) -> Self {
        Self {
            acquired: Acquired { catalog_version: catalog.version(), ..Acquired::default() },
            catalog,
            rights,
            budget: Budget { bytes: max_bytes, batches: MAX_BATCHES_PER_ROUND },
            auto_commits: Vec::new(),
            made_progress: false,
            failure: None,
            row_waits: Vec::new(),
            leases_versions: Vec::new(),
        }
    }

    /// Leases as many of the regions' candidates as the budget allows. Returns a request to run the
    /// topic's processor for each region that had no candidates, but has input for the processor.
    pub(crate) fn lease(
        &mut self,
        poll: &Poll,
        subscription: &Subscription,
        leases: &mut Leases,
        now: Instant,
        responses: impl IntoIterator<Item = (ListCandidates, Result<Candidates>)>,
    ) -> Vec<Sample> {
        if !leases.enter_epoch(subscription.epoch()) {
            // A seek has made the candidates stale. The next round starts from the new position.
            self.made_progress = true;
            self.acquired.has_ended = false;
            return Vec::new();
        }
        let instance = poll.member.instance;
        let until = now + self.catalog.delivery_for(&poll.member.group).redeliver_after;
        let lease = |is_gap| Lease::held(instance, poll.number, is_gap, until);
        let mut samples = Vec::new();
        let mut has_rows = false;
        let mut has_new_rows = false;
        for (ListCandidates { region, fetches, .. }, response) in responses {
            let candidates = match response {
                Ok(candidates) => candidates,
                Err(error) => {
                    self.record_failure(error);
                    continue;
                }
            };
            if candidates.batches.is_empty() && !candidates.unsampled.is_empty() {
                samples.push(Sample {
                    region,
                    subscription: subscription.id,
                    partitions: candidates.unsampled,
                    catalog_version: self.catalog.version(),
                });
            }
            candidates.gaps.iter().for_each(|gap| leases.grant(gap, lease(true)));
            self.acquired.gaps.extend(candidates.gaps);
            self.auto_commits.extend(candidates.skips);
            for batch in candidates.batches {
                if self.budget.is_spent() {
                    break;
                }
                has_rows = true;
                has_new_rows |= self.lease_batch(batch, lease(false), leases);
            }
            self.acquired.has_ended &=
                iter::zip(&fetches, candidates.pending).all(|(fetch, pending)| {
                    let partition = fetch.cursor.partition;
                    pending.is_some_and(|pending| leases.holds_all(partition, &pending, instance))
                });
            self.acquired.catalog_version =
                self.acquired.catalog_version.max(candidates.catalog_version);
            if candidates.has_open_file {
                // An open file is checked again on a timer, and not for every row that it gains.
                self.acquired.more_soon = true;
            } else {
                let applied_end = candidates.applied_end;
                self.row_waits.push(WaitForRows { region, fetches, applied_end });
            }
        }
        // Nacked rows wait for newer rows to go first. Those have now gone, or there are none.
        if has_new_rows || !has_rows {
            self.made_progress |= leases.stop_yielding(now);
        }
        samples
    }

    /// Returns whether any of the batch's rows are delivered for the first time.
    fn lease_batch(&mut self, batch: AcquiredBatch, lease: Lease, leases: &mut Leases) -> bool {
        self.budget.spend(&batch);
        let mut has_new_rows = false;
        for run in batch.runs() {
            has_new_rows |= leases.deliver(batch.partition, run, lease);
        }
        match batch.bytes() {
            0 => self.auto_commits.push(batch.commit_as_passed()),
            _ => self.acquired.batches.push(batch),
        }
        has_new_rows
    }

    /// Records the error of one region. `NotFound` is no failure: retention removed rows while the
    /// region read them, and the next round reports them as a gap.
    pub(crate) fn record_failure(&mut self, error: Error) {
        self.acquired.has_ended = false;
        match error.reason {
            Reason::NotFound => self.made_progress = true,
            _ => self.failure = Some(error),
        }
    }
}
