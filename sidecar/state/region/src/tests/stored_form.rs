//! What the region stores.

use std::cell::RefCell;

use proptest::{collection::vec, prelude::*};
use runnel_model::Id;
use runnel_storage::codec;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::support::{
    INPUT, OUTPUT, READER, SAMPLES, TestRegion, append, commit, count_failures, reject, repack,
    rows, sample, sequenced, start, step,
};
use crate::{
    boundary::Boundary,
    clock::Clock,
    command::{Command, Reads, Writer},
    kafka_progress::CommittedOffset,
    keys,
    producer::KafkaSequence,
};

/// The kinds of command that [`command`] makes.
const KINDS: u8 = 21;

/// Makes a command from two small numbers. It is often stale or out of range, as a late one is.
fn command(region: &TestRegion, (kind, first, second): (u8, u64, u64)) -> Command {
    let partition = [INPUT, INPUT, OUTPUT, SAMPLES][second as usize % 4];
    let epoch = (second > 3).then_some(Id(second));
    let progress = region.find_progress(READER, INPUT).unwrap_or_default();
    let next = progress.first_pending(region.log(INPUT));
    let before_nanos = first.cast_signed() * 3;
    match kind {
        0 | 1 => append(vec![rows(partition, first % 3 + 1)]),
        2 => append(vec![sequenced(partition, first, first / 2)]),
        3 => {
            let sequence = first as i32 % 3;
            let kafka_sequence = KafkaSequence { writer: Uuid::max(), epoch: 0, sequence, rows: 1 };
            Command::Produce { now_nanos: 10, kafka_sequence, append: rows(partition, 1) }
        }
        4 => step(progress.steps + first % 2, next..next + second, "key"),
        5 => sample(progress.sampling.number + first % 2, next..next + second),
        6 => {
            let copy = Reads::Copy { from: second };
            let reads = [Reads::Whole, Reads::Kept, Reads::Past, Reads::Future, copy];
            start(epoch, reads[first as usize % 5], (first > 2).then_some(first - first / 2))
        }
        7 => commit(partition, epoch, first..second),
        8 => {
            let offset =
                CommittedOffset { offset: 0, metadata: "m".into(), position: first, nanos: 0 };
            Command::CommitOffsets(vec![(READER, partition, offset)])
        }
        9 => {
            Command::AdvanceClocks(vec![(partition, Clock { released: first, ..Clock::default() })])
        }
        10 => {
            Command::Expire(vec![(partition, Boundary { position: first, ..Boundary::default() })])
        }
        11 => Command::Trim { partition, ends: (0..first * 2).collect() },
        12 => {
            let keys = region.keys(&keys::contents(partition)).into_iter().skip(first as usize / 2);
            Command::Erase { partition, keys: keys.collect(), is_last: first % 2 == 0 }
        }
        13 => Command::ForgetReaders(vec![(READER, partition)]),
        14 => Command::ForgetProducers { before_nanos, keys: region.keys(keys::CLIENT_PRODUCERS) },
        15 => reject(epoch, first..second),
        17 | 18 => repack(region, partition, first as usize + 1, second % 3 > 0),
        19 => Command::TrimBlock { partition, block_end: first + second, end: first },
        16 => count_failures(epoch, first..second, first as u32 % 3),
        _ => Command::DeleteExpiredRows { partition, keys: region.table_keys(), before_nanos },
    }
}

/// `apply_together` makes the comparison. The commands must also trip none of the assertions.
#[test]
fn after_any_commands_the_stored_records_load_as_the_state_in_memory() {
    let region = RefCell::new(TestRegion::new());
    proptest!(|(batches in vec(vec((0..KINDS, 0..8_u64, 0..8_u64), 1..4), 1..25))| {
        let mut region = region.borrow_mut();
        region.reset();
        for batch in batches {
            let commands = Vec::from_iter(batch.into_iter().map(|seed| command(&region, seed)));
            region.apply_together(commands);
        }
    });
}

/// The names of an enum's variants, which serde lists when it meets an unknown one.
fn variant_names<T: DeserializeOwned>() -> String {
    let error = codec::decode::<T>(&codec::encode(&"?").unwrap()).err().unwrap().to_string();
    let (_, expected) = error.split_once("expected").unwrap();
    itertools::join(expected.split('`').skip(1).step_by(2), " ")
}

/// A renamed variant needs a new format version and a migration. A new one needs a feature version.
#[test]
fn the_stored_variant_names_do_not_change() {
    assert_eq!(
        variant_names::<Command>(),
        "Append Step Sample AdvanceClocks DeleteExpiredRows Start Commit Produce CommitOffsets \
         Expire Trim Erase ForgetReaders ForgetProducers Reject CountFailures Repack TrimBlock \
         SwapCursor Seal MoveDevices GuardIntegers"
    );
    assert_eq!(variant_names::<Writer>(), "Client Stage");
    assert_eq!(variant_names::<Reads>(), "Whole Kept Past Future Copy From");
}
