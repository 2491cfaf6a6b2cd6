//! What each command does.

use runnel_catalog::{Cursor, Extent};
use runnel_consensus::Outcome::{Applied, OutOfSequence, Stale, StoredAt};
use runnel_model::Id;
use runnel_storage::{PayloadKey, RetentionClass};
use uuid::Uuid;

use super::support::{
    BATCH_BYTES, INPUT, OUTPUT, READER, SAMPLES, TestRegion, append, commit, rows, sample,
    sequenced, start, step,
};
use crate::{
    boundary::Boundary,
    clock::Clock,
    command::{Command, Reads},
    kafka_progress::CommittedOffset,
    keys,
    producer::KafkaSequence,
};

/// Expires the rows before `position` in a region from [`TestRegion::with_batches`].
fn expire(position: u64) -> Command {
    let bytes_before = position / 2 * BATCH_BYTES;
    let boundary = Boundary { position, bytes_before, offset: position, arrival_nanos: 10 };
    Command::Expire(vec![(INPUT, boundary)])
}

fn trim(ends: &[u64]) -> Command {
    Command::Trim { partition: INPUT, ends: ends.into() }
}

#[test]
fn a_repeated_sequence_is_acknowledged_and_stored_once() {
    let mut region = TestRegion::new();
    let first = || append(vec![sequenced(INPUT, 1, 0)]);
    assert_eq!(region.apply_together([first(), first()]), [Applied; 2]);
    region.apply(append(vec![sequenced(INPUT, 5, 1)]));
    region.apply(first());
    assert_eq!(region.log(INPUT).end, 2);

    // Each partition tracks the producer for itself.
    region.apply(append(vec![sequenced(OUTPUT, 1, 0)]));
    assert_eq!(region.log(OUTPUT).end, 1);
}

#[test]
fn a_gap_in_one_partition_refuses_the_whole_command_until_it_is_filled() {
    let mut region = TestRegion::new();
    let second = || append(vec![sequenced(OUTPUT, 2, 0), sequenced(INPUT, 2, 1)]);
    assert_eq!(region.try_apply(second()), Stale);
    assert_eq!(region.logs().count(), 0);
    region.apply(append(vec![sequenced(INPUT, 1, 0)]));
    region.apply(second());
    assert_eq!([region.log(INPUT).end, region.log(OUTPUT).end], [2, 1]);
}

#[test]
fn a_producer_is_forgotten_only_if_it_has_not_written_since() {
    let mut region = TestRegion::new();
    region.apply(append(vec![sequenced(INPUT, 1, 0)]));
    for (before_nanos, end) in [(10, 1), (11, 2)] {
        let keys = region.keys(keys::CLIENT_PRODUCERS);
        region.apply(Command::ForgetProducers { before_nanos, keys });
        region.apply(append(vec![sequenced(INPUT, 1, 0)]));
        assert_eq!(region.log(INPUT).end, end);
    }
}

#[test]
fn a_kafka_retry_gets_its_first_position() {
    let mut region = TestRegion::with_batches(1);
    let produce = |sequence| Command::Produce {
        now_nanos: 10,
        kafka_sequence: KafkaSequence { writer: Uuid::nil(), epoch: 0, sequence, rows: 3 },
        append: rows(INPUT, 3),
    };
    let outcomes = [3, 0, 6, 3, 0].map(|sequence| region.try_apply(produce(sequence)));
    assert_eq!(outcomes, [OutOfSequence, StoredAt(2), Stale, StoredAt(5), StoredAt(2)]);
    assert_eq!(region.log(INPUT).end, 8);
}

#[test]
fn arrival_times_clocks_and_the_catalog_version_never_go_back() {
    let mut region = TestRegion::with_batches(4);
    region.apply(Command::Append { now_nanos: 3, appends: vec![rows(INPUT, 1)] });
    assert_eq!((region.log(INPUT).last_arrival_nanos, region.catalog_version), (10, 4));

    for (horizon, released) in [(5, 1), (2, 3)] {
        let clock = Clock { horizon, closed: 0, released };
        region.apply(Command::AdvanceClocks(vec![(OUTPUT, clock)]));
    }
    assert_eq!(region.clock(OUTPUT), Clock { horizon: 5, closed: 0, released: 3 });
    assert!(region.find_log(OUTPUT).is_some(), "only a partition with a log is ever erased");
}

#[test]
fn a_step_applies_whole_and_only_in_order() {
    let mut region = TestRegion::with_batches(3);
    region.apply(step(1, 0..2, "a"));
    for (number, positions) in [(1, 0..2), (1, 2..4), (3, 2..4), (2, 0..2), (2, 4..6)] {
        assert_eq!(region.try_apply(step(number, positions, "stale")), Stale);
    }
    region.apply(step(2, 2..4, "b"));
    region.apply(step(3, 4..4, "c"));

    assert_eq!(region.unread(), [4, 5]);
    assert_eq!(region.table_keys(), ["a", "b", "c"]);
    assert_eq!(region.keys(&keys::state(OUTPUT, &[])), ["a", "b", "c"]);
    assert_eq!((region.log(OUTPUT).end, region.clock(OUTPUT).horizon), (3, 3));
}

#[test]
fn a_table_row_that_was_written_again_is_not_deleted_as_expired() {
    let mut region = TestRegion::new();
    region.apply_together([step(1, 0..0, "old"), step(2, 0..0, "new"), step(3, 0..0, "new")]);
    let keys = region.table_keys();
    region.apply(Command::DeleteExpiredRows { partition: OUTPUT, keys, before_nanos: 3 });
    assert_eq!(region.table_keys(), ["new"]);
}

#[test]
fn a_marker_fixes_what_its_reader_gets_and_a_repeat_does_not_move_it() {
    for (reads, expected) in [
        (Reads::Whole, 0..6),
        (Reads::Kept, 2..6),
        (Reads::Past, 2..4),
        (Reads::Future, 4..6),
        (Reads::Copy { from: 3 }, 3..4),
    ] {
        let mut region = TestRegion::with_batches(2);
        region.apply(expire(2));
        region.apply(start(None, reads, None));
        region.apply(append(vec![rows(INPUT, 2)]));
        region.apply(start(None, reads, None));
        assert_eq!(region.unread(), Vec::from_iter(expected), "{reads:?}");
    }
}

#[test]
fn a_seek_starts_an_epoch_that_ignores_older_commits_and_markers() {
    let mut region = TestRegion::with_batches(2);
    let epoch = Some(Id(20));
    let cursor =
        Cursor { until: None, reader: READER, partition: INPUT, extent: Extent::Whole, epoch };
    region.apply(commit(INPUT, None, 0..4));
    assert!(region.progress(cursor).is_none(), "the epoch has no marker yet");

    region.apply(start(epoch, Reads::Whole, Some(1)));
    region.apply(commit(INPUT, None, 1..3));
    region.apply(start(Some(Id(19)), Reads::Whole, Some(4)));
    assert_eq!(region.unread(), [1, 2, 3]);
    region.apply(commit(INPUT, epoch, 2..3));
    assert_eq!(region.pending(cursor), [1..2, 3..4]);
}

#[test]
fn a_commit_counts_each_row_once_and_none_beyond_the_log() {
    let mut region = TestRegion::with_batches(2);
    region.apply(commit(INPUT, None, 1..3));
    region.apply(commit(INPUT, None, 2..u64::MAX));
    region.apply(append(vec![rows(INPUT, 1)]));
    assert_eq!(region.unread(), [0, 4]);
    assert_eq!(region.find_progress(READER, INPUT).unwrap().rows_read, 3);
}

#[test]
fn a_processors_input_is_held_until_its_samples_are_committed() {
    let mut region = TestRegion::with_batches(2);
    let cursor = Cursor {
        until: None,
        reader: READER,
        partition: INPUT,
        extent: Extent::Whole,
        epoch: None,
    };
    region.apply_together([sample(1, 0..2), sample(2, 2..4)]);
    assert_eq!(region.try_apply(sample(2, 2..4)), Stale);
    assert!(region.unread().is_empty());
    assert_eq!(region.first_needed(cursor), 0);
    region.apply(commit(SAMPLES, None, 0..1));
    assert_eq!(region.first_needed(cursor), 2);

    // A new epoch discards the uncommitted sample, so its input is read again.
    region.apply(start(Some(Id(20)), Reads::Whole, None));
    assert_eq!(region.unread(), [2, 3]);
    assert!(region.find_progress(READER, SAMPLES).is_none());
}

#[test]
fn a_kafka_group_loses_the_rows_that_expire_before_it_commits_them() {
    let mut region = TestRegion::with_batches(4);
    let commit_offset = |position: u64| {
        let offset = position.cast_signed();
        let committed = CommittedOffset { offset, metadata: String::new(), position, nanos: 0 };
        Command::CommitOffsets(vec![(READER, INPUT, committed)])
    };
    region.apply_together([commit_offset(1), expire(4), commit_offset(6)]);
    let progress = region.kafka_progress(READER, INPUT).unwrap();
    assert_eq!((progress.committed_rows, progress.lost_rows(region.log(INPUT))), (3, 3));

    region.apply(commit(INPUT, None, 0..1));
    region.apply(Command::ForgetReaders(vec![(READER, INPUT)]));
    assert_eq!(region.readers().count(), 0);
}

#[test]
fn expiry_hides_rows_for_good_and_removes_none() {
    let mut region = TestRegion::with_batches(3);
    region.apply_together([expire(4), expire(2)]);
    let log = region.log(INPUT);
    assert_eq!((log.first_readable(), log.kept_rows(), log.kept_bytes()), (4, 2, BATCH_BYTES));
    assert_eq!((log.start, log.bytes), (0, 3 * BATCH_BYTES));
}

#[test]
fn a_trim_removes_only_from_the_front_and_leaves_a_gap_for_a_slow_reader() {
    let mut region = TestRegion::with_batches(3);
    region.apply(commit(INPUT, None, 0..1));
    region.apply(trim(&[4]));
    assert_eq!(region.log(INPUT).start, 0);
    region.apply_together([trim(&[2, 4]), trim(&[2, 4])]);

    let log = region.log(INPUT);
    assert_eq!((log.start, log.bytes), (4, BATCH_BYTES));
    let gaps = region.find_progress(READER, INPUT).unwrap().gaps(log);
    assert_eq!(Vec::from_iter(gaps.into_iter().flatten()), [1, 2, 3]);
    let payload =
        |entry| PayloadKey { class: RetentionClass::Lasting, entry, slot: 0, partition: INPUT };
    assert_eq!([1, 2, 3].map(|entry| region.holds(&payload(entry))), [false, false, true]);
}

#[test]
fn a_span_goes_with_its_last_batch() {
    let mut region = TestRegion::with_batches(130);
    let ends = Vec::from_iter((2..=256).step_by(2));
    region.apply(trim(&ends[..127]));
    assert_eq!(region.keys(&keys::spans(INPUT)).len(), 1);
    region.apply(trim(&ends[127..]));
    assert!(region.keys(&keys::spans(INPUT)).is_empty());
}

#[test]
fn an_erased_partition_leaves_no_record_and_spares_the_others() {
    let mut region = TestRegion::with_batches(1);
    region.apply(step(1, 0..2, "a"));
    let keys = region.keys(&keys::contents(OUTPUT));
    region.apply(Command::Erase { partition: OUTPUT, keys, is_last: false });
    assert_eq!(region.log(OUTPUT).start, 1, "a late reader must find the rows removed");

    region.apply(Command::Erase { partition: OUTPUT, keys: Vec::new(), is_last: true });
    region.apply(Command::Expire(vec![(OUTPUT, Boundary::default())]));
    region.apply(Command::Trim { partition: OUTPUT, ends: vec![1] });
    assert!(region.keys(&keys::contents(OUTPUT)).is_empty());
    assert!(region.logs().map(|(partition, _)| partition).eq([INPUT]));
    assert_eq!(region.clock(OUTPUT), Clock::default());
    assert_eq!(region.keys(&keys::batches(INPUT)).len(), 1);
}

#[test]
fn a_trim_ignores_a_batch_that_is_left_over_from_before_an_erase() {
    let mut region = TestRegion::with_batches(1);
    region.apply(Command::Erase { partition: INPUT, keys: Vec::new(), is_last: true });
    region.apply(append(vec![rows(INPUT, 1)]));
    region.apply(trim(&[2]));
    assert_eq!((region.log(INPUT).start, region.log(INPUT).end), (0, 1));
}
