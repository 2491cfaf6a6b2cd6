//! The buffer as a state machine, on a real store and with no cluster.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures::future::try_join_all;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use runnel_error::Result;
use runnel_proto::{Reason, Selection};
use runnel_storage::{Folder, Liveness, Options, Store};
use tempfile::TempDir;
use uuid::Uuid;

use crate::{
    buffer::{Buffer, ENTRY_OVERHEAD_BYTES, NewBatch},
    producers::MAX_CACHED_PRODUCERS,
    records::{Entry, PRODUCERS, Sent, payload_key},
};

/// Every batch of these tests has one row of eight bytes.
const BATCH_BYTES: u64 = 8 + ENTRY_OVERHEAD_BYTES;
const ALL: Selection = Selection { ids: Vec::new(), all: true };

fn only(ids: &[u64]) -> Selection {
    Selection { ids: ids.into(), all: false }
}

fn batch(writer: u128, sequence: u64, value: u64) -> NewBatch {
    NewBatch {
        writer: Uuid::from_u128(writer),
        sequence,
        stream: "db.rows".parse().unwrap(),
        row_count: 1,
        rows: Bytes::copy_from_slice(&value.to_be_bytes()),
    }
}

struct Fixture {
    buffer: Arc<Buffer>,
    limit_batches: u64,
    folder: TempDir,
}

impl Fixture {
    fn new(limit_batches: u64) -> Self {
        Self::open(tempfile::tempdir().unwrap(), limit_batches)
    }

    fn open(folder: TempDir, limit_batches: u64) -> Self {
        let store = Store::open(Folder::open(folder.path()).unwrap(), Options::default()).unwrap();
        let buffer = Buffer::open(store, limit_batches * BATCH_BYTES).unwrap().into();
        Self { buffer, limit_batches, folder }
    }

    fn reopen(self) -> Self {
        drop(self.buffer);
        Self::open(self.folder, self.limit_batches)
    }

    async fn append(&self, writer: u128, sequence: u64, value: u64) -> Result<()> {
        self.buffer.append(batch(writer, sequence, value)).await?.await
    }

    fn entries(&self) -> Vec<Entry> {
        self.buffer.waiting(0, u64::MAX).map(Result::unwrap).collect()
    }

    fn value(&self, entry: &Entry) -> u64 {
        u64::from_be_bytes(self.buffer.rows(entry).unwrap()[..].try_into().unwrap())
    }

    fn waiting(&self) -> Vec<u64> {
        self.entries().iter().map(|entry| self.value(entry)).collect()
    }

    async fn set_aside(&self) -> Vec<u64> {
        let listed = self.buffer.list_set_aside(0).await.unwrap();
        listed.iter().map(|refused| self.value(&refused.entry)).collect()
    }

    async fn forward_first(&self) {
        self.buffer.record_forwarded(&self.entries()[..1]).await.unwrap();
    }

    /// Sets the first waiting batch aside, and returns its id.
    async fn refuse_first(&self) -> u64 {
        let entry = self.entries().remove(0);
        let id = entry.sequence;
        self.buffer.set_aside(entry, "refused".into(), Sent::default()).await.unwrap();
        id
    }
}

#[tokio::test]
async fn random_steps_agree_with_a_model() {
    const LIMIT_BATCHES: usize = 6;
    let mut random = SmallRng::seed_from_u64(1);
    let mut fixture = Fixture::new(LIMIT_BATCHES as u64);
    let mut last_sequences = HashMap::new();
    let mut waiting = Vec::new();
    let mut set_aside = Vec::new();
    let mut forwarded_rows = 0;
    for value in 0..200 {
        match random.random_range(0..40) {
            0..22 => {
                let writer = random.random_range(0..3);
                let last: &mut u64 = last_sequences.entry(writer).or_default();
                let sequence = (*last + 1).saturating_sub(random.random_range(0..3) / 2).max(1);
                let outcome = fixture.append(writer, sequence, value).await;
                if sequence <= *last {
                    outcome.unwrap();
                } else if waiting.len() + set_aside.len() == LIMIT_BATCHES {
                    assert_eq!(outcome.unwrap_err().reason, Reason::DiskFull);
                } else {
                    outcome.unwrap();
                    *last = sequence;
                    waiting.push(value);
                }
            }
            22..29 if !waiting.is_empty() => {
                fixture.forward_first().await;
                waiting.remove(0);
                forwarded_rows += 1;
            }
            29..35 if !waiting.is_empty() => {
                fixture.refuse_first().await;
                set_aside.push(waiting.remove(0));
            }
            35..37 => {
                let resent = fixture.buffer.clone().resend(ALL).await.unwrap();
                assert_eq!(resent.rows, set_aside.len() as u64);
                waiting.append(&mut set_aside);
            }
            37..39 => {
                let discarded = fixture.buffer.clone().discard(ALL).await.unwrap();
                assert_eq!(discarded.rows, set_aside.len() as u64);
                set_aside.clear();
            }
            39 => fixture = fixture.reopen(),
            _ => {}
        }
        assert_eq!(fixture.waiting(), waiting);
        assert_eq!(fixture.set_aside().await, set_aside);
        let figures = fixture.buffer.figures().await.unwrap();
        assert_eq!(figures.waiting.unwrap().bytes, waiting.len() as u64 * BATCH_BYTES);
        assert_eq!(figures.set_aside.unwrap().bytes, set_aside.len() as u64 * BATCH_BYTES);
        assert_eq!(figures.forwarded.unwrap().rows, forwarded_rows);
        assert_eq!(figures.oldest_nanos.is_some(), !waiting.is_empty());
    }
}

#[tokio::test]
async fn a_repeat_is_taken_once_while_in_flight_and_after_reopening() {
    let fixture = Fixture::new(10);
    try_join_all((0..8).map(|_| fixture.append(1, 1, 1))).await.unwrap();
    let fixture = fixture.reopen();
    fixture.append(1, 1, 1).await.unwrap();
    fixture.append(1, 2, 2).await.unwrap();
    fixture.append(2, 1, 3).await.unwrap();
    assert_eq!(fixture.waiting(), [1, 2, 3]);
}

#[tokio::test]
async fn a_repeat_is_known_after_its_writer_has_left_the_cache() {
    let writers = MAX_CACHED_PRODUCERS as u64 + 1;
    let fixture = Fixture::new(writers + 1);
    fixture.append(0, 1, 0).await.unwrap();
    for writer in 1..writers {
        drop(fixture.buffer.append(batch(writer.into(), 1, writer)).await.unwrap());
    }
    fixture.append(0, 1, 0).await.unwrap();
    assert_eq!(fixture.buffer.committed().unwrap().waiting.batches, writers);
}

#[tokio::test]
async fn a_full_buffer_refuses_writes_until_it_has_drained() {
    let fixture = Fixture::new(1);
    let too_large = NewBatch { rows: vec![0; 9].into(), ..batch(1, 1, 0) };
    assert_eq!(fixture.buffer.append(too_large).await.err().unwrap().reason, Reason::Invalid);

    let large = NewBatch { row_count: 30_000, ..batch(1, 1, 1) };
    fixture.buffer.append(large).await.unwrap().await.unwrap();
    let refusal = fixture.append(1, 2, 2).await.unwrap_err();
    assert_eq!(refusal.reason, Reason::DiskFull);
    assert!(refusal.message.contains("30000 rows waiting"), "{refusal}");

    fixture.forward_first().await;
    fixture.append(1, 2, 2).await.unwrap();
    assert_eq!(fixture.waiting(), [2]);
}

#[tokio::test]
async fn a_closed_buffer_acknowledges_repeats_and_refuses_new_batches() {
    let fixture = Fixture::new(10);
    fixture.append(1, 1, 1).await.unwrap();
    fixture.buffer.close();
    fixture.append(1, 1, 1).await.unwrap();
    assert_eq!(fixture.append(1, 2, 2).await.unwrap_err().reason, Reason::Unavailable);
}

#[tokio::test]
async fn a_mistaken_selection_changes_nothing_and_a_resent_batch_gets_a_new_sequence() {
    let fixture = Fixture::new(10);
    for value in 1..=3 {
        fixture.append(1, value, value).await.unwrap();
    }
    let first = fixture.refuse_first().await;
    let second = fixture.refuse_first().await;
    let discard = |selection| fixture.buffer.clone().discard(selection);
    assert_eq!(discard(only(&[first, 5])).await.unwrap_err().reason, Reason::NotFound);
    assert_eq!(discard(only(&[])).await.unwrap_err().reason, Reason::Invalid);
    assert_eq!(fixture.set_aside().await, [1, 2]);
    assert_eq!(fixture.buffer.list_set_aside(first).await.unwrap().len(), 1);

    assert_eq!(discard(only(&[second, second])).await.unwrap().batches, 1);
    fixture.buffer.clone().resend(only(&[first])).await.unwrap();
    assert_eq!(fixture.waiting(), [3, 1]);
    assert!(fixture.entries()[1].sequence > second);
}

#[tokio::test]
async fn only_a_batch_that_an_earlier_call_sent_may_be_stored() {
    let fixture = Fixture::new(10);
    fixture.append(1, 1, 1).await.unwrap();
    fixture.append(1, 2, 2).await.unwrap();
    let entries = fixture.entries();
    let sent = Sent { end: entries[1].sequence, since_nanos: 7 };
    fixture.buffer.record_sent(sent).await.unwrap();

    let fixture = fixture.reopen();
    let sent = fixture.buffer.committed().unwrap().sent;
    assert_eq!(sent.since_nanos, 7);
    for entry in entries {
        fixture.buffer.set_aside(entry, "é".repeat(1_000), sent).await.unwrap();
    }
    let listed = fixture.buffer.list_set_aside(0).await.unwrap();
    assert!(listed[0].entry.may_be_stored && !listed[1].entry.may_be_stored);
    assert_eq!(listed[0].refusal, "é".repeat(512));
}

#[tokio::test]
async fn only_the_rows_of_forwarded_batches_are_reclaimed() {
    let fixture = Fixture::new(10);
    for value in 1..=3 {
        fixture.append(1, value, value).await.unwrap();
    }
    let entries = fixture.entries();
    fixture.refuse_first().await;
    fixture.forward_first().await;
    let head = fixture.buffer.committed().unwrap().head;
    let liveness = |entry: &Entry| fixture.buffer.liveness(&payload_key(entry.sequence), head);
    assert_eq!(
        Vec::from_iter(entries.iter().map(liveness)),
        [Liveness::Live, Liveness::Dead, Liveness::Pinned]
    );
}

#[tokio::test]
async fn the_last_writer_can_be_forgotten_but_only_once_it_is_old() {
    let fixture = Fixture::new(10);
    let producers = || fixture.buffer.records.scan(PRODUCERS, ..).count();
    fixture.append(1, 1, 1).await.unwrap();
    fixture.buffer.forget(&[Uuid::from_u128(1)], 0).await.unwrap();
    assert_eq!(producers(), 1);

    fixture.buffer.expire_producers(i64::MAX).await.unwrap();
    assert_eq!(producers(), 0);
    fixture.append(1, 1, 2).await.unwrap();
    assert_eq!(fixture.waiting(), [1, 2]);
}
