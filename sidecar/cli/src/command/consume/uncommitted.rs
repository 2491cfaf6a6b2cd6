//! The messages that are in an unfinished file.
//!
//! The group hands each out again after `redeliverAfter`. A repeat is known by its receipt. Offsets
//! would not do: a table's current rows and its changes are each counted from 0.

use std::hash::Hash;

use indexmap::IndexMap;
use runnel_client::Receipt;

/// A subscription hands out nothing once 16,384 runs are uncommitted, which would look like the end
/// of the topic. The rest is room for the group's other members.
const MAX_RUNS: usize = 15_000;
/// Bounds the memory that receipts take.
const MAX_MESSAGES: usize = 1_000_000;

pub(super) struct Uncommitted<R = Receipt> {
    /// Each with the `progress` at which it last came. They stay in order, since commits out of
    /// order fragment the group's progress.
    receipts: IndexMap<R, u64>,
    runs: usize,
    /// Counts the polls that brought new rows, or showed that there are none.
    progress: u64,
    is_going_in_circles: bool,
}

impl<R> Default for Uncommitted<R> {
    fn default() -> Self {
        Self { receipts: IndexMap::new(), runs: 0, progress: 0, is_going_in_circles: false }
    }
}

impl<R: Hash + Eq> Uncommitted<R> {
    pub(super) fn is_empty(&self) -> bool {
        self.receipts.is_empty()
    }

    /// Says whether the file has this message already.
    pub(super) fn note_if_repeat(&mut self, receipt: &R) -> bool {
        let Some(last_came) = self.receipts.get_mut(receipt) else { return false };
        self.is_going_in_circles |= *last_came == self.progress;
        *last_came = self.progress;
        true
    }

    /// Adds a poll's new messages. Those of one partition make one run.
    pub(super) fn end_poll(
        &mut self,
        written: impl IntoIterator<Item = R>,
        partitions: usize,
        was_empty: bool,
    ) {
        self.receipts.extend(written.into_iter().map(|receipt| (receipt, self.progress)));
        self.runs += partitions;
        if partitions > 0 || was_empty {
            self.progress += 1;
            self.is_going_in_circles = false;
        }
    }

    /// Why further polls would get nowhere, with what to do.
    pub(super) fn reason_to_commit(&self) -> Option<&'static str> {
        if self.is_going_in_circles {
            Some(
                "its rows are redelivered faster than they can be passed over; run the command again for any others, or raise the group's redeliverAfter",
            )
        } else if self.runs >= MAX_RUNS || self.receipts.len() >= MAX_MESSAGES {
            Some("no more messages can stay uncommitted; run the command again for the rest")
        } else {
            None
        }
    }

    pub(super) fn into_receipts(self) -> Vec<R> {
        self.receipts.into_keys().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each message is from a partition of its own. Returns the new ones.
    fn poll(uncommitted: &mut Uncommitted<usize>, messages: &[usize]) -> Vec<usize> {
        let mut new = messages.to_vec();
        new.retain(|receipt| !uncommitted.note_if_repeat(receipt));
        uncommitted.end_poll(new.clone(), new.len(), messages.is_empty());
        new
    }

    #[test]
    fn repeats_are_passed_over_for_as_long_as_polls_get_past_them() {
        let mut uncommitted = Uncommitted::default();
        let polls = [&[2, 1][..], &[2], &[1], &[], &[2, 1], &[2, 3], &[1, 2, 3]];
        let mut written = Vec::new();
        for messages in polls {
            written.extend(poll(&mut uncommitted, messages));
            assert_eq!(uncommitted.reason_to_commit(), None);
        }
        assert_eq!(written, [2, 1, 3]);

        poll(&mut uncommitted, &[1]);
        assert!(uncommitted.reason_to_commit().unwrap().contains("redeliverAfter"));
        assert_eq!(uncommitted.into_receipts(), written);
    }

    #[test]
    fn the_file_ends_before_the_subscription_stops_handing_out_rows() {
        let mut uncommitted = Uncommitted::default();
        poll(&mut uncommitted, &Vec::from_iter(1..MAX_RUNS));
        assert_eq!(uncommitted.reason_to_commit(), None);
        poll(&mut uncommitted, &[0]);
        assert!(uncommitted.reason_to_commit().unwrap().contains("run the command again"));
    }
}
