//! Three members take random steps against [`Members`] and [`Leases`]. A model that knows only what
//! each member was told checks that no row is leased to two of them, and that none is lost.

use std::{mem, ops::Range, time::Duration};

use itertools::Itertools;
use proptest::prelude::*;
use rangemap::RangeSet;
use runnel_catalog::Epoch;
use runnel_env::Instant;
use runnel_leases::{Lease, Leases, MAX_BACKOFF, UNNUMBERED_POLL};
use runnel_model::Id;

use super::values::*;
use crate::{
    members::{MAX_REJOIN_WAIT, Members},
    request::MemberId,
};

const SESSION_TIMEOUT: Duration = Duration::from_secs(20);
const REDELIVER_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
enum Step {
    Write(u64),
    Poll(u64),
    RetryPoll(u64),
    Commit(usize),
    Nack(usize),
    /// Another instance takes over the member's name.
    Replace,
    Seek,
    FailOver,
    Wait(Duration),
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (1..20_u64).prop_map(Step::Write),
        10 => (1..10_u64).prop_map(Step::Poll),
        2 => (1..10_u64).prop_map(Step::RetryPoll),
        4 => any::<usize>().prop_map(Step::Commit),
        3 => any::<usize>().prop_map(Step::Nack),
        1 => Just(Step::Replace),
        1 => Just(Step::Seek),
        1 => Just(Step::FailOver),
        4 => (0..12_000_u64).prop_map(|ms| Step::Wait(Duration::from_millis(ms))),
    ]
}

struct Message {
    run: Range<u64>,
    epoch: Epoch,
    poll_number: u64,
    /// Until then no other member may get the rows, as long as the session lasts.
    exclusive_until: Instant,
}

struct Consumer {
    id: MemberId,
    session_end: Instant,
    poll_number: u64,
    messages: Vec<Message>,
}

struct World {
    now: Instant,
    members: Members,
    leases: Leases,
    is_ordered: bool,
    consumers: Vec<Consumer>,
    epoch: Epoch,
    end: u64,
    uncommitted: RangeSet<u64>,
    last_id: u64,
}

impl World {
    fn new(is_ordered: bool) -> Self {
        let mut world = Self {
            now: any_instant(),
            members: Members::default(),
            leases: Leases::default(),
            is_ordered,
            consumers: Vec::new(),
            epoch: None,
            end: 0,
            uncommitted: RangeSet::new(),
            last_id: 0,
        };
        world.consumers = (0..3).map(|who| world.join(who)).collect();
        world
    }

    fn join(&mut self, who: usize) -> Consumer {
        self.last_id += 1;
        let id = member(&format!("c{who}"), self.last_id.into());
        self.members.join(&id, registration(&id, SESSION_TIMEOUT), false, self.now).unwrap();
        Consumer {
            id,
            session_end: self.now + SESSION_TIMEOUT,
            poll_number: 0,
            messages: Vec::new(),
        }
    }

    fn take(&mut self, who: usize, step: Step) {
        match step {
            Step::Write(rows) => {
                self.uncommitted.insert(self.end..self.end + rows);
                self.end += rows;
            }
            Step::Poll(max_rows) => {
                self.consumers[who].poll_number += 1;
                self.poll(who, max_rows);
            }
            Step::RetryPoll(max_rows) => {
                let Consumer { messages, poll_number, .. } = &mut self.consumers[who];
                messages.retain(|message| message.poll_number != *poll_number);
                *poll_number = (*poll_number).max(1);
                self.poll(who, max_rows);
            }
            Step::Commit(index) => {
                let Some(Message { run, epoch, .. }) = self.remove_message(who, index) else {
                    return;
                };
                self.leases.release_committed(&delivered(run.clone(), epoch));
                if epoch == self.epoch {
                    self.uncommitted.remove(run);
                }
            }
            Step::Nack(index) => {
                let Some(Message { run, epoch, .. }) = self.remove_message(who, index) else {
                    return;
                };
                let consumer = &mut self.consumers[who];
                self.leases.nack(&delivered(run.clone(), epoch), consumer.id.instance, self.now);
                // A receipt names rows, so this also nacks a later delivery of them to the same member.
                consumer.messages.retain(|message| !overlap(&message.run, &run));
            }
            Step::Replace => self.consumers[who] = self.join(who),
            Step::Seek => {
                self.last_id += 1;
                self.epoch = Some(Id(self.last_id));
                self.uncommitted.extend((self.end > 0).then_some(0..self.end));
            }
            Step::FailOver => {
                let recorded = self.members.registrations(&label("g"), self.now);
                self.members = Members::awaiting([(label("g"), recorded)], self.now);
                self.leases = Leases::default();
                for consumer in &mut self.consumers {
                    if consumer.session_end > self.now {
                        consumer.session_end = self.now + MAX_REJOIN_WAIT;
                    }
                }
            }
            Step::Wait(duration) => self.now += duration,
        }
    }

    /// Sends a heartbeat and, like a client, rejoins with its receipts if that is refused.
    fn renew_session(&mut self, who: usize) {
        let Consumer { id, session_end, messages, .. } = &mut self.consumers[who];
        if mem::replace(session_end, self.now + SESSION_TIMEOUT) <= self.now {
            messages.clear();
        }
        if self.members.heartbeat(id, self.now).is_ok() {
            return;
        }
        if self.members.is_awaited(id, self.now) {
            for message in messages.iter().filter(|message| message.exclusive_until > self.now) {
                let lease =
                    Lease::held(id.instance, UNNUMBERED_POLL, false, message.exclusive_until);
                self.leases.grant(&delivered(message.run.clone(), message.epoch), lease);
            }
        }
        self.members.join(id, registration(id, SESSION_TIMEOUT), true, self.now).unwrap();
    }

    fn remove_message(&mut self, who: usize, index: usize) -> Option<Message> {
        self.renew_session(who);
        let messages = &mut self.consumers[who].messages;
        Some(messages.swap_remove(index.checked_rem(messages.len())?))
    }

    fn poll(&mut self, who: usize, max_rows: u64) {
        self.renew_session(who);
        let Consumer { id, poll_number, .. } = &self.consumers[who];
        let instance = id.instance;
        let poll_number = *poll_number;
        self.members.begin_poll(&new_poll(id, poll_number), true, self.now).unwrap();
        self.leases.release_poll(instance, poll_number);
        if self.members.is_any_awaited(&label("g"), &label("t"), self.now) {
            return;
        }
        let live = self.members.consuming(&label("g"), &label("t"), self.now);
        self.leases.enter_epoch(self.epoch);
        self.leases.expire(&live.into_iter().map(|(_, instance)| instance).collect_vec(), self.now);

        let is_blocked =
            self.is_ordered && self.leases.is_held_by_another(PARTITION, SUBSCRIPTION, instance);
        let leased = self.leases.leased(PARTITION);
        let free = self.uncommitted.iter().flat_map(|run| leased.gaps(run)).next();
        let Some(free) = free.filter(|_| !is_blocked) else {
            self.leases.stop_yielding(self.now);
            return;
        };
        let run = free.start..free.end.min(free.start + max_rows);
        self.check_exclusive(who, &run);
        let exclusive_until = self.now + REDELIVER_AFTER;
        let lease = Lease::held(instance, poll_number, false, exclusive_until);
        if self.leases.deliver(PARTITION, run.clone(), lease) {
            self.leases.stop_yielding(self.now);
        }
        let message = Message { run, epoch: self.epoch, poll_number, exclusive_until };
        self.consumers[who].messages.push(message);
    }

    fn check_exclusive(&self, who: usize, run: &Range<u64>) {
        let consumers = self.consumers.iter().enumerate();
        for (holder, consumer) in consumers.filter(|(_, consumer)| consumer.session_end > self.now)
        {
            for message in &consumer.messages {
                if message.epoch != self.epoch || message.exclusive_until <= self.now {
                    continue;
                }
                assert!(!overlap(&message.run, run), "{holder} holds some of {run:?}");
                let is_pending = self.uncommitted.overlaps(&message.run);
                assert!(
                    !(self.is_ordered && holder != who && is_pending),
                    "{holder} holds the partition"
                );
            }
        }
    }

    /// Once the other members have timed out, one new member must get every uncommitted row.
    fn check_nothing_is_lost(mut self) {
        self.now += SESSION_TIMEOUT;
        self.leases.expire(&[], self.now);
        self.now += MAX_BACKOFF;
        self.take(0, Step::Replace);
        // A poll that gets nothing lets nacked rows through for the next one.
        for _ in 0..self.end + 2 {
            self.take(0, Step::Poll(self.end.max(1)));
        }
        let received = self.consumers[0].messages.iter().map(|message| message.run.clone());
        assert_eq!(received.collect::<RangeSet<_>>(), self.uncommitted);
    }
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

proptest! {
    #[test]
    fn no_row_is_leased_to_two_members_and_none_is_lost(
        is_ordered: bool,
        steps in prop::collection::vec((0..3_usize, any_step()), 0..120),
    ) {
        let mut world = World::new(is_ordered);
        for (who, step) in steps {
            world.take(who, step);
        }
        world.check_nothing_is_lost();
    }
}
