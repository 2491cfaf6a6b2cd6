//! The coordinator's part in a poll: it lists each region's candidates, leases them, and waits if
//! there are none.

use std::{iter, mem, pin::pin, time::Duration};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use itertools::Itertools;
use runnel_catalog::{Assignment, Catalog, GroupId, Rights};
use runnel_cluster::{Handler, Rpc};
use runnel_error::Result;
use runnel_leases::Leases;
use runnel_model::{IfNoPrivileges, Label, Mode, Privilege};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::{
    candidates::{FetchRequest, ListCandidates, WaitForRows},
    coordinator::Coordinator,
    gates::Gates,
    request::{MAX_OVERTIME, MemberId, Poll},
    round::{Acquired, Round, SubscribedTopic},
    sampling::Sample,
    service::ConsumerGroups,
    set_aside::is_overtaken,
};

/// Leases and sessions expire without an event, so a waiting poll checks them this often.
const RECHECK_INTERVAL: Duration = Duration::from_millis(200);
/// A subscription with this many uncommitted runs of rows delivers no more, which bounds its memory.
const MAX_LEASES_PER_SUBSCRIPTION: usize = 16_384;
/// How long a region that does not respond may delay the rows of the others.
const REGION_TIMEOUT_HEARTBEATS: u32 = 3;

/// Bounds the warnings in a response. The Topic's status counts all the streams that are held back.
const MAX_WARNINGS: usize = 8;

/// Asks the coordinator to lease rows to a poll.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Acquire {
    pub(crate) poll: Poll,
    /// False when a poll asks again because its topics filtered out all that it had acquired.
    pub(crate) is_first: bool,
}

impl Rpc for Acquire {
    const NAME: &str = "Acquire";
    /// The router retries only the outer error, which means that this node is not the coordinator,
    /// or no longer is. The inner error is the poll's own, and goes to the consumer.
    type Response = Result<Acquired>;
}

impl Handler<Acquire> for ConsumerGroups {
    async fn handle(&self, Acquire { poll, is_first }: Acquire) -> Result<Result<Acquired>> {
        let coordinator = self.coordinator().await?;
        Ok(coordinator.leadership.unless_ended(coordinator.acquire(&poll, is_first)).await?)
    }
}

impl Coordinator {
    /// Runs rounds until one has something to deliver, or the poll's wait is over.
    #[tracing::instrument(level = "debug", skip_all, fields(group = %poll.member.group))]
    async fn acquire(&self, poll: &Poll, is_first: bool) -> Result<Acquired> {
        let deadline = self.now() + poll.wait;
        let topics = self.begin_poll(poll, is_first)?;
        loop {
            let mut round = self.run_round(poll, &topics).await?;
            round.made_progress |= !round.auto_commits.is_empty();
            self.commit_in_regions(mem::take(&mut round.auto_commits)).await?;
            let Acquired { batches, gaps, has_ended, warnings, .. } = &round.acquired;
            let must_warn = poll.number == 1 && !warnings.is_empty();
            if !batches.is_empty() || !gaps.is_empty() || *has_ended || must_warn {
                return Ok(round.acquired);
            }
            if round.made_progress {
                if self.now() < deadline + MAX_OVERTIME {
                    continue;
                }
                return Ok(Acquired { more_soon: true, ..round.acquired });
            }
            let wait = deadline.saturating_duration_since(self.now());
            if !wait.is_zero()
                && let Ok(changed) = timeout(wait, self.wait_for_change(poll, &round)).await
            {
                changed?;
                continue;
            }
            round.acquired.more_soon |= round.has_backoff;
            return round.failure.map_or(Ok(round.acquired), Err);
        }
    }

    /// Makes this the member's current poll, and returns the member's topics. If the consumer is
    /// retrying a poll, the earlier response was lost, so the rows in it are released.
    fn begin_poll(&self, poll: &Poll, is_first: bool) -> Result<Vec<Label>> {
        let catalog = self.service.catalog.local();
        poll.member.rights(&catalog)?;
        let topics = self.state.members.lock().begin_poll(poll, is_first, self.now())?;
        for subscribed in subscribed_topics(&catalog, &poll.member, &topics)? {
            let state = self.state.subscription(subscribed.subscription.id);
            state.leases.lock().release_poll(poll.member.instance, poll.number);
        }
        Ok(topics)
    }

    async fn run_round(&self, poll: &Poll, topics: &[Label]) -> Result<Round> {
        let catalog = self.service.catalog.local();
        let mut topics = subscribed_topics(&catalog, &poll.member, topics)?;
        let rights = poll.member.rights(&catalog)?;
        topics.iter().try_for_each(|subscribed| check_readable(&catalog, subscribed, &rights))?;
        let mut round = Round::new(catalog, rights, poll.max_bytes);
        round.acquired.has_ended = !topics.is_empty();

        // The call's random id picks the topic and the region that go first, so that none starves.
        let rotation = poll.call.id.as_fields().0 as usize;
        let topic_count = topics.len().max(1);
        topics.rotate_left(rotation % topic_count);
        for subscribed in topics {
            if round.budget.is_spent() {
                round.acquired.has_ended = false;
                break;
            }
            self.acquire_from(poll, subscribed, rotation / topic_count, &mut round).await?;
        }
        Ok(round)
    }

    #[tracing::instrument(level = "debug", skip_all, fields(topic = %subscribed.topic.name))]
    async fn acquire_from(
        &self,
        poll: &Poll,
        subscribed: SubscribedTopic,
        region_rotation: usize,
        round: &mut Round,
    ) -> Result<()> {
        let SubscribedTopic { topic, subscription } = &subscribed;
        let state = self.state.subscription(subscription.id);
        // Until the previous coordinator's members have reported what they hold, any row may be theirs.
        if self.state.members.lock().is_any_awaited(&poll.member.group, &topic.name, self.now()) {
            round.acquired.more_soon = true;
            round.acquired.has_ended = false;
            return Ok(());
        }

        add_warnings(&subscribed, round);

        // A commit ends its lease only after its region has applied it. So a row is free if it is
        // not leased when the requests are built, and is still pending when the region responds.
        let mut gates = state.acquiring.lock().await;
        if let Err(error) = self.service.open_gates(&mut gates, &round.catalog, subscription).await
        {
            round.record_failure(error);
        }
        let (mut requests, leases_version) =
            self.state.with_live_leases(subscription, &topic.name, self.now(), |leases, _| {
                (candidate_requests(poll, &subscribed, round, leases, &gates), leases.version())
            });
        let region_count = requests.len().max(1);
        requests.rotate_left(region_rotation % region_count);
        let router = &self.service.router;
        let responses = join_all(requests.iter().map(|request| {
            router.call_region_within(REGION_TIMEOUT_HEARTBEATS, request.region, request)
        }))
        .await;
        let version = responses.iter().flatten().map(|candidates| candidates.catalog_version).max();
        if self
            .service
            .has_missed_a_gate(&gates, &round.catalog, subscription, version.unwrap_or(0))
            .await?
        {
            round.made_progress = true;
            round.acquired.has_ended = false;
            return Ok(());
        }
        self.state.members.lock().check_poll(&poll.member, poll.call, self.now())?;

        round.acquired.has_ended &= topic.settings.mode() == Mode::Snapshot;
        let responses = iter::zip(requests, responses);
        let samples =
            round.lease(poll, subscription, &mut state.leases.lock(), self.now(), responses);
        let samples = samples
            .into_iter()
            .map(|request| Sample { gates: gates.clone(), ..request })
            .collect_vec();
        let outcomes = join_all(samples.iter().map(|request| {
            router.call_region_within(REGION_TIMEOUT_HEARTBEATS, request.region, request)
        }));
        for outcome in outcomes.await {
            match outcome {
                Ok(()) => round.made_progress = true,
                Err(error) => round.record_failure(error),
            }
        }
        self.set_aside_exhausted(round).await;
        self.save_failures([subscription.id]).await;
        round.leases_versions.push((subscribed, leases_version));
        Ok(())
    }

    /// Sets aside one page for each partition. A later round finds any rows that remain.
    async fn set_aside_exhausted(&self, round: &mut Round) {
        let requests = mem::take(&mut round.exhausted);
        let router = &self.service.router;
        let outcomes = join_all(requests.iter().map(|request| {
            router.call_region_within(REGION_TIMEOUT_HEARTBEATS, request.region, request)
        }));
        for (request, outcome) in iter::zip(&requests, outcomes.await) {
            match outcome {
                Ok(done) => {
                    self.release_page(&request.rows, done);
                    round.made_progress = true;
                }
                Err(error) if is_overtaken(&error) => round.acquired.more_soon = true,
                Err(error) => round.record_failure(error),
            }
        }
    }

    /// Returns when another round may find rows. Fails if the poll is superseded meanwhile, or its
    /// member's session times out.
    async fn wait_for_change(&self, poll: &Poll, round: &Round) -> Result<()> {
        let mut new_rows: FuturesUnordered<_> =
            round.row_waits.iter().map(|request| self.wait_for_rows(request)).collect();
        let mut catalogs = self.service.catalog.watch();
        let mut catalog_changed =
            pin!(catalogs.wait_for(|catalog| catalog.version() > round.catalog.version()));
        // Nothing wakes the poll when a region is back, a TsFile is old enough to close, or an
        // awaited member has timed out. In those cases it runs another round on a timer.
        let must_retry = round.failure.is_some() || round.acquired.more_soon;
        let waker = self.state.waker_of(&poll.member.group);
        loop {
            // Created before the checks, so that a release after them is not missed.
            let rows_released = waker.notified();
            self.state.members.lock().check_poll(&poll.member, poll.call, self.now())?;
            if self.have_leases_changed(round) {
                return Ok(());
            }
            tokio::select! {
                Some(()) = new_rows.next() => return Ok(()),
                _ = &mut catalog_changed => return Ok(()),
                () = rows_released => {}
                () = sleep(RECHECK_INTERVAL) => if must_retry { return Ok(()) },
            }
        }
    }

    fn have_leases_changed(&self, round: &Round) -> bool {
        round.leases_versions.iter().any(|(SubscribedTopic { topic, subscription }, version)| {
            self.state.with_live_leases(subscription, &topic.name, self.now(), |leases, _| {
                leases.version() != *version
            })
        })
    }

    /// Waits on this node's replica of the region if it can, and otherwise on the region's leader.
    async fn wait_for_rows(&self, request: &WaitForRows) {
        let region = GroupId::Region(request.region);
        if self.service.handle(request.clone()).await.is_err()
            && self.service.router.call_leader_once(region, request).await.is_err()
        {
            sleep(RECHECK_INTERVAL).await;
        }
    }
}

/// Tells of the streams that the topic's filter holds back, if the user may read them.
fn add_warnings(SubscribedTopic { topic, .. }: &SubscribedTopic, round: &mut Round) {
    if topic.settings.filter().is_none() {
        return;
    }
    let streams = round.catalog.streams_covered_by(topic);
    let readable =
        streams.iter().filter(|stream| round.rights.has(Privilege::Select, &stream.name));
    let problems = readable.filter_map(|stream| round.catalog.filter_for(topic, stream).err());
    let room = MAX_WARNINGS - round.acquired.warnings.len();
    round.acquired.warnings.extend(problems.take(room).map(|problem| problem.message));
}

/// One request for each region that has partitions of the subscription.
fn candidate_requests(
    poll: &Poll,
    SubscribedTopic { topic, subscription }: &SubscribedTopic,
    round: &Round,
    leases: &Leases,
    gates: &Gates,
) -> Vec<ListCandidates> {
    let is_ordered = round.catalog.delivery_for(&poll.member.group).is_ordered;
    let is_at_limit = leases.count() >= MAX_LEASES_PER_SUBSCRIPTION;
    let fetch_request = |assignment: &Assignment| {
        let Assignment { partition, sampled_into, reader, .. } = *assignment;
        let delivered_from = sampled_into.unwrap_or(partition);
        let is_forbidden = !round.rights.has(Privilege::Select, &assignment.stream.name);
        // Forbidden rows are skipped without being read, unless they are a processor's input.
        let is_filtered = !is_forbidden || sampled_into.is_some();
        let is_blocked = is_at_limit
            || is_filtered && round.catalog.filter_for(topic, &assignment.stream).is_err()
            || is_ordered
                && leases.is_held_by_another(delivered_from, reader, poll.member.instance);
        let leased =
            if is_blocked { iter::once(0..u64::MAX).collect() } else { leases.leased(partition) };
        FetchRequest {
            cursor: assignment.into(),
            columns: assignment.stream.subscribed_schema().columns().len(),
            leased,
            sampled_into,
            is_forbidden,
            needs_failures: !leases.failures.is_loaded(partition),
        }
    };
    let assignments =
        round.catalog.assignments(subscription).map(|assignment| gates.limit(assignment));
    let fetches = assignments.map(|assignment| (assignment.region, fetch_request(&assignment)));
    let by_region = fetches.into_group_map().into_iter().sorted_by_key(|(region, _)| *region);
    by_region
        .map(|(region, fetches)| ListCandidates {
            region,
            fetches,
            epoch: subscription.epoch(),
            times: topic.settings.times().clone(),
            format: topic.settings.format(),
            budget: round.budget,
            is_snapshot: topic.settings.mode() == Mode::Snapshot,
        })
        .collect()
}

fn subscribed_topics(
    catalog: &Catalog,
    member: &MemberId,
    names: &[Label],
) -> Result<Vec<SubscribedTopic>> {
    let look_up = |name| {
        let (topic, subscription) = catalog.subscription(&member.group, name)?;
        Ok(SubscribedTopic { topic: topic.clone(), subscription: subscription.clone() })
    };
    names.iter().map(look_up).collect()
}

/// Fails if the topic covers a stream that the user may not read, unless it is set to skip those.
fn check_readable(catalog: &Catalog, subscribed: &SubscribedTopic, rights: &Rights) -> Result<()> {
    match subscribed.topic.settings.if_no_privileges() {
        IfNoPrivileges::Skip => Ok(()),
        IfNoPrivileges::Report => catalog
            .readings(&subscribed.subscription)
            .iter()
            .try_for_each(|reading| rights.require(Privilege::Select, &reading.stream.name)),
    }
}
