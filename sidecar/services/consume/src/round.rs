//! A round is one pass of a poll over its topics. This is its bookkeeping, which does no I/O: it
//! leases the regions' candidates, and collects what to commit and what to wait for.

use std::{iter, num::NonZeroU32, sync::Arc};

use runnel_catalog::{Catalog, Rights, Subscription, Topic};
use runnel_env::Instant;
use runnel_error::{Error, Result};
use runnel_leases::{Lease, Leases};
use runnel_proto::Reason;
use runnel_region::Commit;
use serde::{Deserialize, Serialize};

use crate::{
    acquired::AcquiredBatch,
    candidates::{Budget, Candidates, ListCandidates, WaitForRows},
    gates::Gates,
    request::Poll,
    sampling::Sample,
    set_aside::{Cause, SetAside},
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
    /// Why streams are held back: their topic's filter does not fit them.
    #[serde(default)]
    pub(crate) warnings: Vec<String>,
}

/// The state of one round.
pub(crate) struct Round {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) rights: Rights,
    pub(crate) budget: Budget,
    pub(crate) acquired: Acquired,
    /// Rows outside the topic's times or the user's grants, which the coordinator commits itself.
    pub(crate) auto_commits: Vec<Commit>,
    /// Rows that have been delivered as often as their group allows, by partition.
    pub(crate) exhausted: Vec<SetAside>,
    /// Whether rows that another member had are waiting for their next delivery.
    pub(crate) has_backoff: bool,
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
            exhausted: Vec::new(),
            has_backoff: false,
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
        let delivery = self.catalog.delivery_for(&poll.member.group);
        let limit = delivery.max_deliveries.map(NonZeroU32::get);
        let until = now + delivery.redeliver_after;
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
                    gates: Gates::default(),
                    catalog_version: self.catalog.version(),
                });
            }
            candidates.gaps.iter().for_each(|gap| leases.grant(gap, lease(true)));
            self.acquired.gaps.extend(candidates.gaps);
            self.auto_commits.extend(candidates.skips);
            for (partition, stored) in candidates.failures {
                leases.failures.load(partition, stored);
            }
            let batches = candidates.batches.into_iter();
            let batches: Vec<_> =
                batches.flat_map(|batch| batch.split_by(&leases.failures)).collect();
            for batch in batches {
                if self.budget.is_spent() {
                    break;
                }
                has_rows = true;
                has_new_rows |= match limit.filter(|_| batch.failures > 0 && batch.bytes() > 0) {
                    Some(limit) => self.lease_within(limit, batch, lease(false), leases),
                    None => self.lease_batch(batch, lease(false), leases),
                };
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
        self.has_backoff |= leases.has_backoff_from_another(instance);
        samples
    }

    /// Like [`Self::lease_batch`], for rows that have failed in a group with a `limit` on that.
    fn lease_within(
        &mut self,
        limit: u32,
        batch: AcquiredBatch,
        lease: Lease,
        leases: &mut Leases,
    ) -> bool {
        match limit.saturating_sub(batch.failures) {
            0 => self.exhaust(limit, &batch),
            // A last delivery has a poll to itself. A message that kills its consumer would
            // otherwise take the others of each poll with it.
            1 => {
                if self.acquired.batches.is_empty() {
                    self.lease_batch(batch, lease, leases);
                }
                self.budget.batches = 0;
            }
            _ => return self.lease_batch(batch, lease, leases),
        }
        false
    }

    fn exhaust(&mut self, limit: u32, batch: &AcquiredBatch) {
        self.budget.spend(batch);
        match self.exhausted.iter_mut().find(|request| request.rows.partition == batch.partition) {
            Some(request) => request.rows.passed.extend(batch.runs()),
            None => self.exhausted.push(SetAside {
                region: batch.region,
                rows: batch.commit_as_passed(),
                cause: Cause::MaxDeliveries(limit),
                catalog_version: self.catalog.version(),
            }),
        }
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
