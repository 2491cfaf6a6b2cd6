//! How a target that is to get each row once tells the rows that it has.
//!
//! A Sink's group is ordered, so the rows of a log come in order, and one mark for each log is enough. The
//! target stores it together with the rows.

use serde::{Deserialize, Serialize};

use super::part::Part;

/// How far a target has got in one log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) next_position: u64,
    /// A cluster that is restored from a backup uses positions again, but for rows that arrive later.
    pub(crate) arrival_nanos: i64,
}

impl Mark {
    /// Moves the mark past `part`, and returns the rows that it had not passed yet.
    pub(crate) fn take_new(&mut self, part: &Part) -> Option<Part> {
        let is_known = |position: &u64| {
            part.arrival_nanos <= self.arrival_nanos && *position < self.next_position
        };
        let (_, new) = part.split(part.positions.partition_point(is_known));
        *self =
            Self { next_position: new.positions.last()? + 1, arrival_nanos: part.arrival_nanos };
        Some(new)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sink::part::tests::part;

    #[test]
    fn positions_that_are_used_again_after_a_restore_are_new() {
        let mut mark = Mark { next_position: 100, arrival_nanos: 5 };
        assert!(mark.take_new(&part(40..50, 4)).is_none());
        assert_eq!(mark.take_new(&part(50..60, 6)).unwrap().row_count(), 10);
        assert_eq!(mark.take_new(&part(60..70, 6)).unwrap().row_count(), 10);
    }

    proptest! {
        #[test]
        fn each_row_is_new_once_however_often_delivery_goes_back(
            steps in prop::collection::vec((0..30_u64, 1..20_u64), 1..30),
        ) {
            let mut mark = Mark::default();
            let mut taken = Vec::new();
            for (back, count) in steps {
                let start = mark.next_position.saturating_sub(back);
                // A message never spans two batches, which here have ten rows each.
                let end = (start + count).min(start / 10 * 10 + 10);
                let new = mark.take_new(&part(start..end, (start / 10).cast_signed()));
                taken.extend(new.iter().flat_map(|part| part.positions.to_vec()));
            }
            prop_assert_eq!(taken, Vec::from_iter(0..mark.next_position));
        }
    }
}
