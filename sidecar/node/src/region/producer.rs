//! What a partition remembers of a Kafka producer, to know its retries.

use std::collections::VecDeque;

use runnel_consensus::Verdict;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Clients leave 5 batches unanswered, and a connection's pipeline holds fewer than this too.
const REMEMBERED_BATCHES: usize = 16;

/// Where a batch stands among its producer's. Sequences count rows, from 0 in each epoch.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) writer: Uuid,
    pub(crate) epoch: i16,
    pub(crate) sequence: i32,
    pub(crate) rows: i32,
}

impl Turn {
    pub(crate) fn next_sequence(&self) -> i32 {
        self.sequence.wrapping_add(self.rows) & i32::MAX
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Producer {
    epoch: i16,
    next_sequence: i32,
    /// The sequence, the rows and the position of its last batches.
    recent: VecDeque<(i32, i32, u64)>,
}

impl Producer {
    /// Notes that the batch goes to `position`, or gives the verdict on one that must not be stored.
    pub(super) fn admit(&mut self, turn: Turn, position: u64) -> Result<(), Verdict> {
        let Turn { epoch, sequence, rows, .. } = turn;
        if self.recent.is_empty() || epoch > self.epoch {
            if sequence != 0 {
                return Err(if self.recent.is_empty() {
                    Verdict::Unfounded
                } else {
                    Verdict::Stale
                });
            }
            *self = Self { epoch, ..Self::default() };
        }
        match self.recent.iter().find(|it| (it.0, it.1) == (sequence, rows)) {
            _ if epoch < self.epoch => return Err(Verdict::Stale),
            Some((.., position)) => return Err(Verdict::Placed(*position)),
            None if sequence != self.next_sequence => return Err(Verdict::Stale),
            None => {}
        }
        if self.recent.len() == REMEMBERED_BATCHES {
            self.recent.pop_front();
        }
        self.recent.push_back((sequence, rows, position));
        self.next_sequence = turn.next_sequence();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turn(epoch: i16, sequence: i32, rows: i32) -> Turn {
        Turn { writer: Uuid::nil(), epoch, sequence, rows }
    }

    #[test]
    fn a_retry_gets_its_first_place_and_a_batch_out_of_turn_gets_none() {
        let mut producer = Producer::default();
        assert_eq!(producer.admit(turn(0, 3, 2), 10), Err(Verdict::Unfounded));
        assert_eq!(producer.admit(turn(0, 0, 3), 10), Ok(()));
        assert_eq!(producer.admit(turn(0, 5, 1), 13), Err(Verdict::Stale));
        assert_eq!(producer.admit(turn(0, 3, 2), 13), Ok(()));
        assert_eq!(producer.admit(turn(0, 0, 3), 15), Err(Verdict::Placed(10)));
        assert_eq!(producer.admit(turn(0, 0, 2), 15), Err(Verdict::Stale));
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_shuts_out_the_old() {
        let mut producer = Producer::default();
        assert_eq!(producer.admit(turn(0, 0, 3), 0), Ok(()));
        assert_eq!(producer.admit(turn(1, 3, 1), 3), Err(Verdict::Stale));
        assert_eq!(producer.admit(turn(1, 0, 3), 3), Ok(()));
        assert_eq!(producer.admit(turn(0, 3, 1), 6), Err(Verdict::Stale));
    }

    #[test]
    fn sequences_start_again_after_the_greatest() {
        assert_eq!(turn(0, i32::MAX - 1, 5).next_sequence(), 3);
    }
}
