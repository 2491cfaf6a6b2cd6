//! Shorthands for the values that tests pass in.

use std::{ops::Range, time::Duration};

use runnel_catalog::{Caller, Epoch, Registration};
use runnel_env::{Env, Instant};
use runnel_model::{Id, Label, PartitionId};
use runnel_region::Commit;
use uuid::Uuid;

use crate::request::{MemberId, Poll, PollCall};

pub(super) const SUBSCRIPTION: Id = Id(9);
pub(super) const PARTITION: PartitionId = PartitionId { stream: Id(1), index: 0, copy_for: None };
pub(super) const MILLISECOND: Duration = Duration::from_millis(1);

pub(super) fn any_instant() -> Instant {
    Env::system().now()
}

pub(super) fn label(text: &str) -> Label {
    text.parse().unwrap()
}

/// A member of the group `g`.
pub(super) fn member(name: &str, instance: u128) -> MemberId {
    MemberId {
        group: label("g"),
        consumer: label(name),
        instance: Uuid::from_u128(instance),
        caller: Caller::trusted(),
    }
}

/// A registration for the topic `t`.
pub(super) fn registration(member: &MemberId, timeout: Duration) -> Registration {
    Registration {
        instance: member.instance,
        topics: vec![label("t")],
        timeout,
        is_connector: false,
    }
}

/// A new call, which does not wait.
pub(super) fn new_poll(member: &MemberId, number: u64) -> Poll {
    Poll {
        member: member.clone(),
        wait: Duration::ZERO,
        max_bytes: 1 << 20,
        number,
        sequence: 0,
        call: PollCall::new(&Env::system()),
    }
}

/// The commit of one run of [`PARTITION`].
pub(super) fn delivered(run: Range<u64>, epoch: Epoch) -> Commit {
    Commit { delivered: vec![run], ..Commit::empty(SUBSCRIPTION, PARTITION, epoch) }
}

pub(super) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    itertools::sorted(items).collect()
}
