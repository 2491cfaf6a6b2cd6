//! The rows that a target is given.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::{
    array::{AsArray, BooleanArray, RecordBatch},
    buffer::ScalarBuffer,
};
use itertools::Itertools;
use runnel_client::Message;
use runnel_model::DELETED;
use runnel_proto::SubscribedStream;

/// Consecutive rows of one message. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) stream: Arc<SubscribedStream>,
    pub(crate) partition: u32,
    pub(crate) rows: RecordBatch,
    /// The log that the rows lie in. Its name has only digits and dashes.
    pub(crate) log: Arc<str>,
    /// Each row's position in that log. They rise.
    pub(crate) positions: ScalarBuffer<u64>,
    pub(crate) arrival_nanos: i64,
    /// The index of the message in its batch, and that of the first row in the message.
    pub(crate) origin: (usize, usize),
}

impl Part {
    pub(crate) fn new(
        index: usize,
        message: &Message,
        stream: Arc<SubscribedStream>,
    ) -> Result<Self> {
        let place = message.place();
        let rows = message.rows().context("a message has no rows")?.clone();
        let positions: ScalarBuffer<u64> =
            place.runs.iter().tuples().flat_map(|(start, end)| *start..*end).collect();
        let is_plain = place.log.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        ensure!(
            is_plain && positions.len() == rows.num_rows(),
            "a message does not say where its rows lie"
        );
        Ok(Self {
            stream,
            partition: message.partition,
            rows,
            log: place.log.as_str().into(),
            positions,
            arrival_nanos: place.arrival_nanos,
            origin: (index, 0),
        })
    }

    pub(crate) fn row_count(&self) -> usize {
        self.positions.len()
    }

    /// Its first `count` rows, and the others.
    pub(crate) fn split(&self, count: usize) -> (Self, Self) {
        let slice = |start, count| Self {
            rows: self.rows.slice(start, count),
            positions: self.positions.slice(start, count),
            origin: (self.origin.0, self.origin.1 + start),
            ..self.clone()
        };
        (slice(0, count), slice(count, self.row_count() - count))
    }

    /// For a table, which rows delete their key.
    pub(crate) fn deletions(&self) -> Option<&BooleanArray> {
        let flags = self.rows.column_by_name(DELETED)?.as_boolean_opt();
        flags.filter(|_| self.stream.is_table && self.stream.has_deletions)
    }
}

pub(crate) fn row_count(parts: &[Part]) -> usize {
    parts.iter().map(Part::row_count).sum()
}

/// The first `count` rows of `parts`, and the others.
pub(crate) fn split(parts: Vec<Part>, mut count: usize) -> (Vec<Part>, Vec<Part>) {
    let mut first = Vec::new();
    let mut rest = Vec::new();
    for part in parts {
        let (head, tail) = part.split(count.min(part.row_count()));
        count -= head.row_count();
        first.extend((head.row_count() > 0).then_some(head));
        rest.extend((tail.row_count() > 0).then_some(tail));
    }
    (first, rest)
}

#[cfg(test)]
pub(crate) mod tests {
    use std::ops::Range;

    use arrow::array::{Int64Array, TimestampNanosecondArray};
    use runnel_model::{ColumnType, EVENT_TIME};

    use super::*;

    /// Each row has its position as its time, and in the column `n`.
    pub(crate) fn part(positions: Range<u64>, arrival_nanos: i64) -> Part {
        let values = || positions.clone().map(u64::cast_signed);
        let times = TimestampNanosecondArray::from_iter_values(values())
            .with_data_type(ColumnType::Timestamp.arrow());
        let columns = [
            (EVENT_TIME, Arc::new(times) as _),
            ("n", Arc::new(Int64Array::from_iter_values(values())) as _),
        ];
        Part {
            stream: Arc::new(SubscribedStream { name: "plant.rows".into(), ..Default::default() }),
            partition: 0,
            rows: RecordBatch::try_from_iter(columns).unwrap(),
            log: "1-0-0-0".into(),
            positions: positions.collect(),
            arrival_nanos,
            origin: (0, 0),
        }
    }

    #[test]
    fn a_row_that_is_split_off_knows_its_place_in_its_message() {
        let (_, rest) = split(vec![part(0..2, 0), part(10..15, 0)], 5);
        let (alone, _) = split(rest, 1);
        assert_eq!((alone.len(), &alone[0].positions[..], alone[0].origin.1), (1, &[13][..], 3));
    }
}
