//! One look at all the topics of a poll, and leasing what the regions offer.

use std::{sync::Arc, time::Instant};

use runnel_proto::Reason;

use super::{
    Poll,
    claims::Claimed,
    leases::{Hold, Lease, Leases},
    offers::{AwaitRows, Budget, Offered, Offers},
    sampling::Sample,
};
use crate::{
    Error,
    access::Rights,
    catalog::{Catalog, Subscription, Topic},
    error::Result,
    region::Commit,
};

/// One topic of a poll.
pub(super) struct Source {
    pub(super) topic: Arc<Topic>,
    pub(super) subscription: Arc<Subscription>,
}

/// What one round of a poll has found, and may still find.
pub(super) struct Round {
    pub(super) catalog: Arc<Catalog>,
    pub(super) rights: Rights,
    pub(super) claimed: Claimed,
    /// Rows outside the topic's times or the user's grants, which are committed with no consumer's help.
    pub(super) passed_over: Vec<Commit>,
    /// Whether the round has done something that may give the next one rows.
    pub(super) has_prepared: bool,
    pub(super) budget: Budget,
    /// Of a region that did not answer, and may have rows.
    pub(super) failure: Option<Error>,
    /// What makes another round worth while: rows in a region, or a change to a source's leases.
    pub(super) awaited: Vec<AwaitRows>,
    pub(super) lease_changes: Vec<(Source, u64)>,
}

impl Round {
    /// Takes what the budget allows, and returns the work that would give the empty regions more.
    pub(super) fn lease(
        &mut self,
        poll: &Poll,
        Source { subscription, .. }: &Source,
        leases: &mut Leases,
        answers: impl Iterator<Item = (Offers, Result<Offered>)>,
    ) -> Vec<Sample> {
        if !leases.enter(subscription.epoch()) {
            (self.has_prepared, self.claimed.has_ended) = (true, false);
            return Vec::new();
        }
        let (instance, now) = (poll.member.instance, Instant::now());
        let until = now + self.catalog.delivery_for(&poll.member.group).redeliver_after;
        let lease =
            |is_gap| Lease { hold: Hold::Member { instance, poll: poll.number, is_gap }, until };
        let (mut samples, mut has_any, mut has_new) = (Vec::new(), false, false);
        for (Offers { region, wants, .. }, answer) in answers {
            let offered = match answer {
                Ok(offered) => offered,
                Err(error) => {
                    self.fail(error);
                    continue;
                }
            };
            if offered.claims.is_empty() && !offered.unsampled.is_empty() {
                let (subscription, catalog_version) = (subscription.id, self.catalog.version());
                samples.push(Sample {
                    region,
                    subscription,
                    partitions: offered.unsampled,
                    catalog_version,
                });
            }
            offered.gaps.iter().for_each(|gap| leases.grant(gap, lease(true)));
            self.claimed.gaps.extend(offered.gaps);
            self.passed_over.extend(offered.skips);
            for claim in offered.claims {
                if self.budget.is_spent() {
                    break;
                }
                self.budget.spend(&claim);
                has_any = true;
                claim
                    .runs()
                    .for_each(|run| has_new |= leases.take(claim.partition, run, lease(false)));
                match claim.bytes() {
                    0 => self.passed_over.push(claim.passed_over()),
                    _ => self.claimed.claims.push(claim),
                }
            }
            self.claimed.has_ended &= wants.iter().zip(offered.pending).all(|(want, pending)| {
                pending
                    .is_some_and(|pending| leases.holds_all(want.tap.partition, &pending, instance))
            });
            self.claimed.catalog_version =
                self.claimed.catalog_version.max(offered.catalog_version);
            // An open file is looked at again after a while, and not for every row that it gains.
            match offered.has_open_file {
                true => self.claimed.more_soon = true,
                false => {
                    self.awaited.push(AwaitRows { region, wants, applied_end: offered.applied_end })
                }
            }
        }
        if has_new || !has_any {
            self.has_prepared |= leases.end_turn(now);
        }
        samples
    }

    /// Rows that retention took while a region read them are a gap at the next look.
    pub(super) fn fail(&mut self, error: Error) {
        self.claimed.has_ended = false;
        match error.reason {
            Reason::NotFound => self.has_prepared = true,
            _ => self.failure = Some(error),
        }
    }
}
