//! What a partition remembers of an idempotent Kafka producer, to recognise its retries.

use std::collections::VecDeque;

use runnel_consensus::Outcome;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// How many of a producer's last batches are remembered. A retry of one of them is answered with
/// the position at which it was stored. Kafka clients have at most 5 batches in flight, and the
/// gateway also has fewer than this under way for one connection.
const REMEMBERED_BATCHES: usize = 16;

/// A batch's place among those of its Kafka producer. Sequences count rows, from 0 in each of the
/// producer's epochs. Those are Kafka's, and have nothing to do with a subscription's epoch.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct KafkaSequence {
    pub writer: Uuid,
    pub epoch: i16,
    pub sequence: i32,
    pub rows: i32,
}

impl KafkaSequence {
    /// The sequence of the following batch. After `i32::MAX` it wraps to 0, as in Kafka.
    pub fn next_sequence(&self) -> i32 {
        self.sequence.wrapping_add(self.rows) & i32::MAX
    }
}

/// One Kafka producer's state in one partition.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct KafkaProducer {
    epoch: i16,
    next_sequence: i32,
    /// The sequence, the rows and the position of its last batches.
    recent: VecDeque<(i32, i32, u64)>,
}

impl KafkaProducer {
    /// Records that the batch is stored at `position`. If it must not be stored, because it is a
    /// retry or out of sequence, the error is the outcome to report.
    pub(crate) fn admit(
        &mut self,
        kafka_sequence: KafkaSequence,
        position: u64,
    ) -> Result<(), Outcome> {
        let KafkaSequence { epoch, sequence, rows, .. } = kafka_sequence;
        if self.recent.is_empty() || epoch > self.epoch {
            if sequence != 0 {
                return Err(if self.recent.is_empty() {
                    Outcome::OutOfSequence
                } else {
                    Outcome::Stale
                });
            }
            *self = Self { epoch, ..Self::default() };
        }
        match self.recent.iter().find(|batch| (batch.0, batch.1) == (sequence, rows)) {
            _ if epoch < self.epoch => return Err(Outcome::Stale),
            Some((.., position)) => return Err(Outcome::StoredAt(*position)),
            None if sequence != self.next_sequence => return Err(Outcome::Stale),
            None => {}
        }
        if self.recent.len() == REMEMBERED_BATCHES {
            self.recent.pop_front();
        }
        self.recent.push_back((sequence, rows, position));
        self.next_sequence = kafka_sequence.next_sequence();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kafka_sequence(epoch: i16, sequence: i32, rows: i32) -> KafkaSequence {
        KafkaSequence { writer: Uuid::nil(), epoch, sequence, rows }
    }

    #[test]
    fn a_retry_gets_its_first_position_and_a_batch_out_of_sequence_gets_none() {
        let mut producer = KafkaProducer::default();
        assert_eq!(producer.admit(kafka_sequence(0, 3, 2), 10), Err(Outcome::OutOfSequence));
        assert_eq!(producer.admit(kafka_sequence(0, 0, 3), 10), Ok(()));
        assert_eq!(producer.admit(kafka_sequence(0, 5, 1), 13), Err(Outcome::Stale));
        assert_eq!(producer.admit(kafka_sequence(0, 3, 2), 13), Ok(()));
        assert_eq!(producer.admit(kafka_sequence(0, 0, 3), 15), Err(Outcome::StoredAt(10)));
        assert_eq!(producer.admit(kafka_sequence(0, 0, 2), 15), Err(Outcome::Stale));
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old() {
        let mut producer = KafkaProducer::default();
        assert_eq!(producer.admit(kafka_sequence(0, 0, 3), 0), Ok(()));
        assert_eq!(producer.admit(kafka_sequence(1, 3, 1), 3), Err(Outcome::Stale));
        assert_eq!(producer.admit(kafka_sequence(1, 0, 3), 3), Ok(()));
        assert_eq!(producer.admit(kafka_sequence(0, 3, 1), 6), Err(Outcome::Stale));
    }

    #[test]
    fn sequences_start_again_after_the_greatest() {
        assert_eq!(kafka_sequence(0, i32::MAX - 1, 5).next_sequence(), 3);
    }
}
