//! The coordinator's part in a poll: asking the regions what they have, leasing it, and waiting.

use std::{
    iter, mem,
    pin::pin,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use itertools::Itertools;
use runnel_model::{IfNoPrivileges, Label, Mode, Privilege};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{
    MemberId, Poll,
    claim::Claim,
    coordinator::Coordinator,
    leases::Leases,
    offers::{AwaitRows, Budget, Offers, Want},
    poll::OVERTIME,
    round::{Round, Source},
};
use crate::{
    Node,
    access::Rights,
    catalog::{Catalog, Feed, GroupId},
    cluster::Ask,
    error::Result,
    region::Commit,
};

/// Leases and members run out with no event, so a waiting poll looks again this often.
const RECHECK: Duration = Duration::from_millis(200);
/// Bounds the batches that one round looks at, shown or not.
const BATCHES_PER_ROUND: usize = 4_096;
/// With this many runs of rows uncommitted, a subscription hands out no more.
const LEASES_PER_SUBSCRIPTION: usize = 16_384;
/// How long a region that does not answer may hold up the rows of the others.
const OFFER_BEATS: u32 = 3;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Claims {
    pub(super) poll: Poll,
    /// A poll asks again if the topic showed nothing of what it got.
    pub(super) is_first: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Claimed {
    pub(super) claims: Vec<Claim>,
    pub(super) gaps: Vec<Commit>,
    /// Explains all the claims.
    pub(super) catalog_version: u64,
    pub(super) has_ended: bool,
    /// As in the answer to a poll.
    pub(super) more_soon: bool,
}

impl Ask for Claims {
    /// The inner error is the coordinator's last word, which is no reason to look for another.
    type Answer = Result<Claimed>;

    async fn answer(self, node: &Node) -> Result<Self::Answer> {
        let coordinator = node.coordinator().await?;
        Ok(coordinator.leadership.unless_ended(coordinator.claim(&self)).await?)
    }
}

impl Coordinator {
    async fn claim(&self, Claims { poll, is_first }: &Claims) -> Result<Claimed> {
        let deadline = Instant::now() + poll.wait;
        let topics = self.begin(poll, *is_first)?;
        loop {
            let mut round = self.round(poll, &topics).await?;
            round.has_prepared |= !round.passed_over.is_empty();
            self.commit_in_regions(mem::take(&mut round.passed_over)).await?;
            let Claimed { claims, gaps, has_ended, .. } = &round.claimed;
            if !claims.is_empty() || !gaps.is_empty() || *has_ended {
                return Ok(round.claimed);
            }
            if round.has_prepared {
                match Instant::now() < deadline + OVERTIME {
                    true => continue,
                    false => return Ok(Claimed { more_soon: true, ..round.claimed }),
                }
            }
            let wait = deadline.saturating_duration_since(Instant::now());
            if wait.is_zero()
                || timeout(wait, self.await_change(poll, &round)).await.ok().transpose()?.is_none()
            {
                return round.failure.map_or(Ok(round.claimed), Err);
            }
        }
    }

    /// Frees what an earlier call of the same number took, since its answer was lost.
    fn begin(&self, poll: &Poll, is_first: bool) -> Result<Vec<Label>> {
        let catalog = self.node.catalog.state();
        poll.member.rights(&catalog)?;
        let topics = self.consumers.members.lock().begin_poll(poll, is_first, Instant::now())?;

        for source in sources(&catalog, &poll.member, &topics)? {
            let shared = self.consumers.subscription(source.subscription.id);
            shared
                .leases
                .lock()
                .free_where(|lease| lease.is_from_poll(poll.member.instance, poll.number));
        }
        Ok(topics)
    }

    /// The call's random id picks the topic and region that go first, so that none starves.
    async fn round(&self, poll: &Poll, topics: &[Label]) -> Result<Round> {
        let catalog = self.node.catalog.state();
        let mut sources = sources(&catalog, &poll.member, topics)?;
        let rights = poll.member.rights(&catalog)?;
        sources.iter().try_for_each(|source| report_unreadable(&catalog, source, &rights))?;
        let mut round = Round {
            claimed: Claimed {
                catalog_version: catalog.version(),
                has_ended: !sources.is_empty(),
                ..Claimed::default()
            },
            catalog,
            rights,
            passed_over: Vec::new(),
            has_prepared: false,
            budget: Budget { bytes: poll.max_bytes, batches: BATCHES_PER_ROUND },
            failure: None,
            awaited: Vec::new(),
            lease_changes: Vec::new(),
        };
        let (turn, topic_count) = (poll.call.id.as_fields().0 as usize, sources.len().max(1));
        sources.rotate_left(turn % topic_count);
        for source in sources {
            if round.budget.is_spent() {
                round.claimed.has_ended = false;
                break;
            }
            self.claim_from(poll, source, turn / topic_count, &mut round).await?;
        }
        Ok(round)
    }

    async fn claim_from(
        &self,
        poll: &Poll,
        source: Source,
        turn: usize,
        round: &mut Round,
    ) -> Result<()> {
        let (shared, member) = (self.consumers.subscription(source.subscription.id), &poll.member);
        if self.consumers.members.lock().is_any_awaited(
            &member.group,
            &source.topic.name,
            Instant::now(),
        ) {
            (round.claimed.more_soon, round.claimed.has_ended) = (true, false);
            return Ok(());
        }
        // A commit ends its lease only once its region has it. So rows that are not leased when the
        // asks are made, and are pending when they are answered, are free.
        let _claiming = shared.claiming.lock().await;
        let (mut asks, changes) = self.asks(poll, &source, round);
        let region_count = asks.len().max(1);
        asks.rotate_left(turn % region_count);
        let answers = join_all(
            asks.iter().map(|ask| self.node.ask_region_within(OFFER_BEATS, ask.region, ask)),
        )
        .await;
        self.consumers.members.lock().check_poll(member, poll.call, Instant::now())?;

        round.claimed.has_ended &= source.topic.settings.mode() == Mode::Snapshot;
        let samples =
            round.lease(poll, &source, &mut shared.leases.lock(), asks.into_iter().zip(answers));
        for outcome in join_all(
            samples.iter().map(|ask| self.node.ask_region_within(OFFER_BEATS, ask.region, ask)),
        )
        .await
        {
            match outcome {
                Ok(()) => round.has_prepared = true,
                Err(error) => round.fail(error),
            }
        }
        round.lease_changes.push((source, changes));
        Ok(())
    }

    /// What to ask of each region, and how often the leases had changed by then.
    fn asks(&self, poll: &Poll, source: &Source, round: &Round) -> (Vec<Offers>, u64) {
        self.consumers.with_live_leases(&source.subscription, &source.topic.name, |leases, _| {
            (Self::offers(poll, source, round, leases), leases.changes)
        })
    }

    fn offers(poll: &Poll, source: &Source, round: &Round, leases: &Leases) -> Vec<Offers> {
        let (Source { topic, subscription }, member) = (source, &poll.member);
        let is_ordered = round.catalog.delivery_for(&member.group).is_ordered;
        let is_at_limit = leases.count() >= LEASES_PER_SUBSCRIPTION;
        let want = |feed: &Feed| {
            let Feed { partition, sampled_into, .. } = *feed;
            let is_barred = is_at_limit
                || is_ordered
                    && leases.is_held_by_another(
                        sampled_into.unwrap_or(partition),
                        feed.reader,
                        member.instance,
                    );
            let taken =
                if is_barred { iter::once(0..u64::MAX).collect() } else { leases.taken(partition) };
            let columns = feed.stream.layout.schema.columns().len();
            let is_withheld = !round.rights.has(Privilege::Select, &feed.stream.name);
            (feed.region, Want { tap: feed.into(), columns, taken, sampled_into, is_withheld })
        };
        let by_region = round.catalog.feeds(subscription).iter().map(want).into_group_map();
        let asks =
            by_region.into_iter().sorted_by_key(|(region, _)| *region).map(|(region, wants)| {
                Offers {
                    region,
                    wants,
                    epoch: subscription.epoch(),
                    times: topic.settings.times().clone(),
                    format: topic.settings.format(),
                    budget: round.budget,
                    is_snapshot: topic.settings.mode() == Mode::Snapshot,
                }
            });
        asks.collect()
    }

    async fn await_change(&self, poll: &Poll, round: &Round) -> Result<()> {
        let mut rows: FuturesUnordered<_> =
            round.awaited.iter().map(|ask| self.await_rows(ask)).collect();
        let mut catalogs = self.node.catalog.watch();
        let mut redefined = pin!(catalogs.wait_for(|it| it.version() > round.catalog.version()));
        loop {
            let freed = self.consumers.freed.notified();
            self.consumers.members.lock().check_poll(&poll.member, poll.call, Instant::now())?;
            for (Source { topic, subscription }, changes) in &round.lease_changes {
                let has_changed = |leases: &Leases, _| leases.changes != *changes;
                if self.consumers.with_live_leases(subscription, &topic.name, has_changed) {
                    return Ok(());
                }
            }
            tokio::select! {
                Some(()) = rows.next() => return Ok(()),
                _ = &mut redefined => return Ok(()),
                () = freed => {}
                () = sleep(RECHECK) => if round.failure.is_some() || round.claimed.more_soon { return Ok(()) },
            }
        }
    }

    async fn await_rows(&self, ask: &AwaitRows) {
        let node = &self.node;
        if ask.clone().answer(node).await.is_err()
            && node.ask_leader_once(GroupId::Region(ask.region), ask).await.is_err()
        {
            sleep(RECHECK).await;
        }
    }
}

fn sources(catalog: &Catalog, member: &MemberId, topics: &[Label]) -> Result<Vec<Source>> {
    let source = |name| {
        let (topic, subscription) = catalog.subscription(&member.group, name)?;
        Ok(Source { topic: topic.clone(), subscription: subscription.clone() })
    };
    topics.iter().map(source).collect()
}

fn report_unreadable(catalog: &Catalog, source: &Source, rights: &Rights) -> Result<()> {
    match source.topic.settings.if_no_privileges() {
        IfNoPrivileges::Skip => Ok(()),
        IfNoPrivileges::Report => catalog
            .feeds(&source.subscription)
            .iter()
            .try_for_each(|feed| rights.require(Privilege::Select, &feed.stream.name)),
    }
}
