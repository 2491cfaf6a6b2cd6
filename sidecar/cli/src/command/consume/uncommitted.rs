//! Tracks the messages that are in an unfinished file.
//!
//! They are not committed yet, so the group delivers each again after `redeliverAfter`. A
//! redelivery is recognized by its receipt. Offsets would not do, because a table's current rows
//! and its changes are each numbered from 0.

use std::hash::Hash;

use indexmap::IndexMap;
use runnel_client::Receipt;

/// A subscription delivers nothing once 16,384 ranges of rows are uncommitted, which would look
/// like the end of the topic. This stays below that, and leaves some for the group's other members.
const MAX_RANGES: usize = 15_000;
/// Bounds the memory that receipts take.
const MAX_MESSAGES: usize = 1_000_000;

pub(super) struct Uncommitted<R = Receipt> {
    /// Each receipt, with the value of `progress` when it was last delivered. They are kept in
    /// order, since commits out of order fragment the group's progress.
    receipts: IndexMap<R, u64>,
    ranges: usize,
    /// Counts the polls that brought new rows, or showed that there are none.
    progress: u64,
    /// Whether a message was delivered twice with no progress in between.
    is_stalled: bool,
}

impl<R> Default for Uncommitted<R> {
    fn default() -> Self {
        Self { receipts: IndexMap::new(), ranges: 0, progress: 0, is_stalled: false }
    }
}

impl<R: Hash + Eq> Uncommitted<R> {
    pub(super) fn is_empty(&self) -> bool {
        self.receipts.is_empty()
    }

    /// Returns whether the file already has this message, and if so records the redelivery.
    pub(super) fn note_if_repeat(&mut self, receipt: &R) -> bool {
        let Some(last_came) = self.receipts.get_mut(receipt) else { return false };
        self.is_stalled |= *last_came == self.progress;
        *last_came = self.progress;
        true
    }

    /// Adds a poll's new messages. Those of one partition count as one range.
    pub(super) fn end_poll(
        &mut self,
        written: impl IntoIterator<Item = R>,
        partitions: usize,
        was_empty: bool,
    ) {
        self.receipts.extend(written.into_iter().map(|receipt| (receipt, self.progress)));
        self.ranges += partitions;
        if partitions > 0 || was_empty {
            self.progress += 1;
            self.is_stalled = false;
        }
    }

    /// If further polls could make no progress, returns why, and what the user can do.
    pub(super) fn reason_to_commit(&self) -> Option<&'static str> {
        if self.is_stalled {
            Some(
                "its rows are redelivered faster than they can be passed over; run the command again for any others, or raise the group's redeliverAfter",
            )
        } else if self.ranges >= MAX_RANGES || self.receipts.len() >= MAX_MESSAGES {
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

    /// Simulates a poll in which each message is from a different partition, and returns the new
    /// ones.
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
        poll(&mut uncommitted, &Vec::from_iter(1..MAX_RANGES));
        assert_eq!(uncommitted.reason_to_commit(), None);
        poll(&mut uncommitted, &[0]);
        assert!(uncommitted.reason_to_commit().unwrap().contains("run the command again"));
    }
}
