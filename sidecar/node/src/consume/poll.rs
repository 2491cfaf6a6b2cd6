use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::select_all};

use runnel_model::{Label, Mode};
use runnel_proto::{Message, PollResponse};
use uuid::Uuid;

use super::{
    MemberId,
    dispatch::{Budget, Dispatch},
    leases::Lease,
    message::Claim,
};
use crate::{
    Node,
    catalog::{Catalog, Subscription, Topic},
    error::{Result, blocking, error},
    region::Commit,
};

/// Leases and members run out with no event, so a waiting poll looks again this often.
const RECHECK: Duration = Duration::from_millis(200);
/// Bounds the batches that one round looks at, shown or not.
const CLAIMS_PER_ROUND: usize = 4_096;

#[derive(Debug, Clone)]
pub(crate) struct Poll {
    pub(crate) member: MemberId,
    pub(crate) wait: Duration,
    pub(crate) max_bytes: u64,
    pub(crate) number: u64,
    /// Tells this call from a repeat of it, which has the same number.
    pub(crate) call: Uuid,
}

/// One topic of a poll.
struct Source {
    topic: Arc<Topic>,
    subscription: Arc<Subscription>,
}

/// What one round of a poll has found, and may still find.
struct Round {
    messages: Vec<Message>,
    /// By region: rows that the topic does not show, which are committed with no consumer's help.
    passed_over: Vec<(usize, Commit)>,
    budget: Budget,
    has_ended: bool,
}

impl Node {
    pub(crate) async fn poll(&self, poll: Poll) -> Result<PollResponse> {
        let deadline = Instant::now() + poll.wait;
        let topics: Arc<[Label]> = self
            .consumers
            .members
            .lock()
            .begin_poll(&poll.member, poll.call, Instant::now())?
            .into();
        self.free_lost_answer(&poll, &topics)?;
        loop {
            let mut changes: Vec<_> = self.regions.iter().map(|region| region.watch()).collect();
            let freed = self.consumers.freed.notified();

            let (node, request, topics) = (self.clone(), poll.clone(), topics.clone());
            let round = blocking(move || node.round(&request, &topics)).await?;
            let has_passed_over = !round.passed_over.is_empty();
            self.commit_in_regions(round.passed_over).await?;

            let (messages, ended) = (round.messages, round.has_ended);
            let wait = deadline.saturating_duration_since(Instant::now());
            // Having passed rows over is no proof that there is no data, however long it took.
            if !messages.is_empty() || ended || (wait.is_zero() && !has_passed_over) {
                return Ok(PollResponse { ended: ended && messages.is_empty(), messages });
            }
            tokio::select! {
                _ = select_all(changes.iter_mut().map(|states| states.changed().boxed())) => {}
                () = freed => {}
                () = tokio::time::sleep(wait.min(RECHECK)) => {}
                () = self.stopping.cancelled() => return Err(error!(Unavailable, "the node is stopping")),
            }
        }
    }

    fn free_lost_answer(&self, poll: &Poll, topics: &[Label]) -> Result<()> {
        let lost = (Some(poll.member.instance), poll.number);
        for source in sources(&self.catalog.state(), &poll.member, topics)? {
            let leases = self.consumers.leases(source.subscription.id);
            leases
                .lock()
                .free_where(|lease| poll.number != 0 && (lease.holder, lease.poll) == lost);
        }
        Ok(())
    }

    /// Blocks. The call's random id picks the topic and region that go first, so that none starves.
    fn round(&self, poll: &Poll, topics: &[Label]) -> Result<Round> {
        let mut sources = sources(&self.catalog.state(), &poll.member, topics)?;
        let mut round = Round {
            messages: Vec::new(),
            passed_over: Vec::new(),
            budget: Budget { bytes: poll.max_bytes, claims: CLAIMS_PER_ROUND },
            has_ended: !sources.is_empty(),
        };
        let turn = poll.call.as_fields().0 as usize;
        let topic_count = sources.len().max(1);
        sources.rotate_left(turn % topic_count);
        for source in &sources {
            for claim in self.claim(poll, source, turn / topic_count, &mut round)? {
                let (region, schema) = (claim.feed.region, &claim.feed.stream.layout.schema);
                let shown = source.topic.settings.columns_of(schema);
                match claim.read(&self.regions[region], &source.topic, &shown)? {
                    Some(message) => round.messages.push(message),
                    None => round.passed_over.push((region, claim.receipt(Vec::new()))),
                }
            }
        }
        Ok(round)
    }

    fn claim(
        &self,
        poll: &Poll,
        source: &Source,
        turn: usize,
        round: &mut Round,
    ) -> Result<Vec<Claim>> {
        let (member, now) = (&poll.member, Instant::now());
        let leases = self.consumers.leases(source.subscription.id);
        let mut leases = leases.lock();
        self.consumers.members.lock().check_poll(member, poll.call, now)?;
        self.consumers.expire(&mut leases, &member.group, &source.topic.name, now);
        // Taken under the lock: a commit ends its lease only after it shows in the region's state,
        // so an older view could take committed rows for free ones.
        let view = self.view();

        let delivery = view.catalog.delivery_for(&member.group);
        let mut dispatch = Dispatch {
            regions: &self.regions,
            states: &view.regions,
            feeds: &view.catalog.feeds(&source.subscription),
            times: source.topic.settings.times(),
            is_ordered: delivery.is_ordered,
            leases: &mut leases,
            lease: Lease {
                holder: Some(member.instance),
                poll: poll.number,
                until: now + delivery.redeliver_after,
            },
        };
        let claims = dispatch.claim(turn, &mut round.budget)?;
        round.has_ended &=
            source.topic.settings.mode() == Mode::Snapshot && dispatch.holds_the_rest();
        Ok(claims)
    }
}

fn sources(catalog: &Catalog, member: &MemberId, topics: &[Label]) -> Result<Vec<Source>> {
    let source = |name| {
        let topic = catalog.topic_for(&member.group, name)?.clone();
        let subscription = catalog.subscriptions.of_group(topic.id, &member.group).cloned();
        let dropped =
            || error!(Stale, "the subscription of {:?} to {name:?} was dropped", member.group);
        Ok(Source { subscription: subscription.ok_or_else(dropped)?, topic })
    };
    topics.iter().map(source).collect()
}
