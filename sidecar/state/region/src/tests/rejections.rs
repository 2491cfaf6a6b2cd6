//! Rejected rows, and the counts of failed deliveries.

use runnel_consensus::Outcome;
use runnel_model::Id;

use super::support::{INPUT, OUTPUT, READER, TestRegion, commit, count_failures, reject, start};
use crate::command::Reads;

#[test]
fn a_row_is_rejected_once_and_never_after_its_commit_or_a_seek() {
    let mut region = TestRegion::with_batches(3);
    region.apply(reject(None, 1..2));
    region.apply(commit(INPUT, None, 3..4));
    for positions in [1..2, 0..2, 2..4] {
        assert_eq!(region.try_apply(reject(None, positions)), Outcome::Stale);
    }
    assert_eq!((region.unread(), region.log(OUTPUT).end), (vec![0, 2, 4, 5], 1));

    region.apply(start(Some(Id(9)), Reads::Whole, Some(0)));
    assert_eq!(region.try_apply(reject(None, 0..1)), Outcome::Stale);
    assert_eq!(region.find_progress(READER, INPUT).unwrap().rejected_rows, 1);
}

#[test]
fn failures_never_fall_and_are_kept_only_for_unfinished_rows_of_the_epoch() {
    let counts = |region: &TestRegion| {
        let progress = region.find_progress(READER, INPUT).unwrap();
        Vec::from_iter(progress.failed_deliveries.clone())
    };
    let mut region = TestRegion::with_batches(3);
    region.apply(count_failures(None, 2..4, 3));
    region.apply(commit(INPUT, None, 0..3));
    region.apply(count_failures(None, 0..99, 1));
    assert_eq!(counts(&region), [(3..4, 3), (4..6, 1)]);

    region.apply(start(Some(Id(9)), Reads::Whole, Some(0)));
    region.apply(count_failures(None, 0..2, 1));
    assert_eq!(counts(&region), []);
}
