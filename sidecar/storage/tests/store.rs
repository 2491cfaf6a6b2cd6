#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{
    fs, io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use runnel_model::{Id, PartitionId};
use runnel_storage::{
    Changes, Disk, Durability, Error, Folder, Liveness, Namespace, Options, PayloadKey,
    RetentionClass::{self, Expiring, Lasting},
    Side, Space, Store,
};
use tokio::sync::oneshot;

const NAMESPACE: Namespace = Namespace(1);
const STATE: Space = Space::State(Side::Left);

fn open(folder: &Path) -> Result<Store, Error> {
    Store::open(Folder::open(folder)?, Options { segment_bytes: 10_000, ..Options::default() })
}

fn key(entry: u64) -> PayloadKey {
    let partition = PartitionId::new(Id(7), 0);
    PayloadKey { class: Lasting, entry, slot: 0, partition }
}

fn rows(fill: u64) -> Bytes {
    vec![fill as u8; 4_000].into()
}

async fn append(store: &Store, entry: u64, rows: Bytes) {
    let mut changes = Changes::new(NAMESPACE, Space::Log);
    changes.put_payload(key(entry), rows);
    store.write(changes, Durability::Synced).await.unwrap();
}

#[tokio::test]
async fn payloads_in_many_segments_survive_reopening() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    for entry in 0..10 {
        append(&store, entry, rows(entry)).await;
    }
    drop(store);

    let store = open(folder.path()).unwrap();
    for entry in 0..10 {
        assert_eq!(store.find_payload(NAMESPACE, &key(entry)).unwrap(), Some(rows(entry)));
    }
    assert_eq!(store.find_payload(NAMESPACE, &key(10)).unwrap(), None);
}

#[tokio::test]
async fn an_entry_written_again_hides_its_first_payload() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    for entry in 0..5 {
        append(&store, entry, rows(entry)).await;
    }
    append(&store, 1, rows(99)).await;
    assert_eq!(store.find_payload(NAMESPACE, &key(1)).unwrap(), Some(rows(99)));
    assert_eq!(store.find_payload(NAMESPACE, &key(2)).unwrap(), Some(rows(2)));
}

/// Opens a store and writes `count` payloads, of which three fill a segment.
async fn with_payloads(folder: &Path, class: RetentionClass, count: u64) -> Store {
    let store = open(folder).unwrap();
    for entry in 0..count {
        let mut changes = Changes::new(NAMESPACE, Space::Log);
        changes.put_payload(PayloadKey { class, ..key(entry) }, rows(entry));
        store.write(changes, Durability::Synced).await.unwrap();
    }
    store
}

fn reclaim_all(store: &Store, liveness: impl Fn(u64) -> Liveness) {
    while store.reclaim(|_, key| liveness(key.entry)).unwrap() > 0 {}
}

fn dead_if(is_dead: impl Fn(u64) -> bool) -> impl Fn(u64) -> Liveness {
    move |entry| if is_dead(entry) { Liveness::Dead } else { Liveness::Live }
}

fn stored(store: &Store, class: RetentionClass) -> Vec<u64> {
    let found = |entry| store.find_payload(NAMESPACE, &PayloadKey { class, ..key(entry) }).unwrap();
    (0..20)
        .filter(|entry| {
            found(*entry).inspect(|payload| assert_eq!(payload, &rows(*entry))).is_some()
        })
        .collect()
}

#[tokio::test]
async fn live_payloads_are_copied_out_of_partly_dead_segments_and_the_active_one() {
    let folder = tempfile::tempdir().unwrap();
    drop(with_payloads(folder.path(), Lasting, 8).await);
    let store = open(folder.path()).unwrap();

    reclaim_all(&store, dead_if(|entry| [1, 3, 4, 5, 7].contains(&entry)));
    assert_eq!(stored(&store, Lasting), [0, 2, 6]);
    drop(store);
    assert_eq!(stored(&open(folder.path()).unwrap(), Lasting), [0, 2, 6]);
}

#[tokio::test]
async fn a_pinned_payload_keeps_its_segment() {
    let folder = tempfile::tempdir().unwrap();
    let store = with_payloads(folder.path(), Lasting, 7).await;

    reclaim_all(&store, |entry| if entry == 4 { Liveness::Pinned } else { Liveness::Dead });
    assert_eq!(stored(&store, Lasting), [3, 4, 5]);
}

#[tokio::test]
async fn a_snapshot_keeps_only_the_payloads_that_it_refers_to() {
    let folder = tempfile::tempdir().unwrap();
    let store = with_payloads(folder.path(), Lasting, 8).await;
    let snapshot = store.snapshot(&store.records(NAMESPACE, STATE), Box::new(|key| key.entry == 4));
    reclaim_all(&store, |_| Liveness::Dead);
    assert_eq!(stored(&store, Lasting), [4]);
    drop(snapshot);
    reclaim_all(&store, |_| Liveness::Dead);
    assert_eq!(stored(&store, Lasting), [0; 0]);
}

#[tokio::test]
async fn a_copy_never_brings_back_a_payload_that_was_replaced() {
    for dead in [0, 3] {
        let folder = tempfile::tempdir().unwrap();
        let store = open(folder.path()).unwrap();
        for (entry, fill) in [(0, 0), (1, 99), (2, 2), (1, 1), (3, 3), (4, 4)] {
            append(&store, entry, rows(fill)).await;
        }
        reclaim_all(&store, dead_if(|entry| entry == dead));
        assert_eq!(
            stored(&store, Lasting),
            (0..5).filter(|entry| *entry != dead).collect::<Vec<_>>()
        );
    }
}

#[tokio::test]
async fn rows_that_expire_in_their_order_are_not_copied() {
    let folder = tempfile::tempdir().unwrap();
    let store = with_payloads(folder.path(), Expiring, 12).await;
    let written = *store.written_bytes().borrow();

    for end in [1, 4, 8] {
        reclaim_all(&store, dead_if(|entry| entry < end));
    }
    assert_eq!(stored(&store, Expiring), [6, 7, 8, 9, 10, 11]);
    assert!(*store.written_bytes().borrow() - written < 1_000);

    reclaim_all(&store, dead_if(|entry| entry != 8 && entry != 11));
    assert!(stored(&store, Expiring).len() < 6, "but those that outlive their neighbours are");
}

#[tokio::test]
async fn a_scan_stays_within_its_namespace_and_prefix() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    for namespace in [Namespace(0), NAMESPACE, Namespace(2)] {
        let mut changes = Changes::new(namespace, STATE);
        for key in [&b"a9"[..], b"b1", b"b2", b"b\xff", b"c0"] {
            changes.put(key, Bytes::new());
        }
        store.write(changes, Durability::Visible).await.unwrap();
    }
    let found = store.records(NAMESPACE, STATE).scan(b"b", b"2".to_vec()..);
    assert_eq!(found.map(|record| record.unwrap().0).collect::<Vec<_>>(), [&b"2"[..], b"\xff"]);
}

#[tokio::test]
async fn clearing_removes_many_pages_of_one_space_only() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let other = Space::State(Side::Right);
    for (space, count) in [(STATE, 5_000_u32), (other, 3)] {
        let mut changes = Changes::new(NAMESPACE, space);
        (0..count).for_each(|key| changes.put(key.to_be_bytes(), Bytes::new()));
        store.write(changes, Durability::Visible).await.unwrap();
    }
    store.clear(NAMESPACE, STATE).await.unwrap();
    assert_eq!(store.records(NAMESPACE, STATE).scan(&[], ..).count(), 0);
    assert_eq!(store.records(NAMESPACE, other).scan(&[], ..).count(), 3);
}

#[test]
fn a_folder_in_use_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let _first = open(folder.path()).unwrap();
    assert!(matches!(open(folder.path()), Err(Error::Locked(_))));
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("format"), "3\n").unwrap();
    assert!(matches!(open(folder.path()), Err(Error::NewerFormat { found: 3, .. })));
    assert!(!folder.path().join("fjall").exists());
    assert_eq!(fs::read_to_string(folder.path().join("format")).unwrap(), "3\n");
}

#[test]
fn an_older_format_opens_and_stays_until_it_is_raised() {
    let folder = tempfile::tempdir().unwrap();
    let format_file = folder.path().join("format");
    assert_eq!(open(folder.path()).unwrap().folder().format(), 2);
    fs::write(&format_file, "1\n").unwrap();
    let store = open(folder.path()).unwrap();
    assert_eq!(store.folder().format(), 1);
    assert_eq!(fs::read_to_string(&format_file).unwrap(), "1\n");

    store.folder().set_format(2).unwrap();
    assert_eq!(store.folder().format(), 2);
    drop(store);
    assert_eq!(fs::read_to_string(&format_file).unwrap(), "2\n");

    fs::write(&format_file, "0\n").unwrap();
    assert!(matches!(open(folder.path()), Err(Error::Damaged(_))));
}

#[test]
fn a_note_of_damage_goes_with_the_data() {
    let path = tempfile::tempdir().unwrap();
    fs::write(path.path().join("damage"), "a bad block").unwrap();
    let folder = Folder::open(path.path()).unwrap();
    folder.discard_data().unwrap();
    assert_eq!(folder.take_earlier_damage().unwrap(), None);
}

#[test]
fn a_creation_that_was_cut_short_starts_again() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("fjall.new")).unwrap();
    fs::write(folder.path().join("fjall.new/0.jnl"), "").unwrap();
    assert!(open(folder.path()).is_ok());
}

#[tokio::test]
async fn a_journal_that_lost_synced_commits_is_refused() {
    let overwrite = |journal: fs::File| journal.write_all_at(&[0xee], 0);
    let truncate = |journal: fs::File| journal.set_len(6_000);
    for damage in [overwrite, truncate] {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(Folder::open(folder.path()).unwrap(), Options::default()).unwrap();
        for entry in 0..3 {
            append(&store, entry, rows(entry)).await;
        }
        drop(store);

        let journal = fs::File::options().write(true).open(folder.path().join("fjall/0.jnl"));
        damage(journal.unwrap()).unwrap();
        assert!(matches!(open(folder.path()), Err(Error::Damaged(_))));
    }
}

#[tokio::test]
async fn the_scrub_finds_a_damaged_payload_which_is_never_returned_and_can_be_mended() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    for entry in 0..4 {
        append(&store, entry, rows(entry)).await;
    }
    // The first segment has been rolled, and is being flushed. Closing the store waits for that.
    let keyspaces = || {
        fs::read_dir(folder.path().join("fjall/keyspaces"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let blobs =
        |keyspace: PathBuf| Some(fs::read_dir(keyspace.join("blobs")).ok()?.next()?.ok()?.path());
    while keyspaces().find_map(blobs).is_none() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    drop(store);

    let file = fs::File::options().write(true).open(keyspaces().find_map(blobs).unwrap()).unwrap();
    file.write_all_at(&[0xee], 1_000).unwrap();
    let store = open(folder.path()).unwrap();
    while store.last_scrub_nanos().is_none() {
        store.scrub_page().unwrap();
    }
    let [bad] = &store.bad_payloads().borrow().clone()[..] else {
        panic!("one payload is damaged")
    };
    assert!(matches!(store.payload(NAMESPACE, &key(0)), Err(Error::Damaged(_))));
    store.mend(bad, rows(0)).await.unwrap();
    assert_eq!(store.damage(), None);
    assert_eq!(stored(&store, Lasting), [0, 1, 2, 3]);
}

#[tokio::test]
async fn an_emptied_file_of_the_database_counts_as_damage() {
    for file in ["fjall/version", "fjall/keyspaces/0/current"] {
        let folder = tempfile::tempdir().unwrap();
        append(&open(folder.path()).unwrap(), 0, rows(0)).await;
        fs::File::options().write(true).open(folder.path().join(file)).unwrap().set_len(0).unwrap();
        assert!(matches!(open(folder.path()), Err(Error::Damaged(_))), "{file}");
    }
}

#[derive(Debug, Default)]
struct TestDisk {
    is_broken: AtomicBool,
    syncs: AtomicU32,
    /// No sync ends while this is locked.
    gate: tokio::sync::Mutex<()>,
}

impl Disk for TestDisk {
    fn synced(&self) -> io::Result<()> {
        self.syncs.fetch_add(1, Ordering::Relaxed);
        drop(self.gate.blocking_lock());
        match self.is_broken.load(Ordering::Relaxed) {
            true => Err(io::Error::other("the test broke it")),
            false => Ok(()),
        }
    }
}

fn open_on(disk: &Arc<TestDisk>, folder: &Path) -> Store {
    let options = Options { memtable_bytes: 1_000, disk: Some(disk.clone()), ..Options::default() };
    Store::open(Folder::open(folder).unwrap(), options).unwrap()
}

fn put(key: u32, value: Bytes) -> Changes {
    let mut changes = Changes::new(NAMESPACE, STATE);
    changes.put(key.to_be_bytes(), value);
    changes
}

#[tokio::test]
async fn after_a_failed_sync_no_write_succeeds() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::<TestDisk>::default();
    let store = open_on(&disk, folder.path());
    for is_broken in [true, false] {
        disk.is_broken.store(is_broken, Ordering::Relaxed);
        assert!(store.write(put(1, Bytes::new()), Durability::Synced).await.is_err());
    }
}

/// Submits a synced write. The result is an error if its callback is dropped.
fn submit(store: &Store, changes: Changes) -> oneshot::Receiver<Result<(), Error>> {
    let (done, outcome) = oneshot::channel();
    store.submit(changes, Durability::Synced, |result| drop(done.send(result))).unwrap();
    outcome
}

#[tokio::test]
async fn a_write_is_told_of_a_failed_sync_though_it_has_caused_a_flush() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::<TestDisk>::default();
    let store = open_on(&disk, folder.path());
    disk.is_broken.store(true, Ordering::Relaxed);
    for outcome in [1, 2].map(|key| submit(&store, put(key, rows(1)))) {
        assert!(outcome.await.unwrap().unwrap_err().to_string().contains("the test broke it"));
    }
}

#[tokio::test]
async fn a_write_during_a_sync_is_visible_at_once_and_durable_only_after_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::<TestDisk>::default();
    let options = Options { disk: Some(disk.clone()), ..Options::default() };
    let store = Store::open(Folder::open(folder.path()).unwrap(), options).unwrap();
    let syncs = || disk.syncs.load(Ordering::Relaxed);
    let before = syncs();
    let gate = disk.gate.lock().await;
    let mut first = submit(&store, put(1, Bytes::new()));
    while syncs() == before {
        tokio::task::yield_now().await;
    }
    let second = submit(&store, put(2, Bytes::new()));
    store.write(put(3, Bytes::new()), Durability::Visible).await.unwrap();
    assert!(first.try_recv().is_err());

    drop(gate);
    second.await.unwrap().unwrap();
    assert!(first.try_recv().unwrap().is_ok());
    assert_eq!(syncs(), before + 2);
}

#[tokio::test]
async fn the_journal_is_synced_before_a_flush() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::<TestDisk>::default();
    let store = open_on(&disk, folder.path());
    store.write(put(1, rows(1)), Durability::Visible).await.unwrap();
    while disk.syncs.load(Ordering::Relaxed) == 0 {
        store.write(Changes::new(NAMESPACE, STATE), Durability::Visible).await.unwrap();
    }
    assert_eq!(store.records(NAMESPACE, STATE).scan(&[], ..).count(), 1);
}

#[tokio::test]
async fn a_snapshot_stays_as_it_was_through_flushes_and_keeps_its_payloads() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options { memtable_bytes: 1_000, segment_bytes: 1, ..Options::default() };
    let store = Store::open(Folder::open(folder.path()).unwrap(), options).unwrap();
    append(&store, 0, rows(0)).await;
    let write_all = async |fill| {
        for key in 0..10 {
            store.write(put(key, rows(fill)), Durability::Visible).await.unwrap();
        }
    };
    write_all(1).await;
    let snapshot = store.snapshot(&store.records(NAMESPACE, STATE), Box::new(|_| true));
    write_all(2).await;
    store.clear(NAMESPACE, STATE).await.unwrap();

    assert_eq!(store.namespaces().unwrap(), [].into());
    assert_eq!(store.reclaim(|_, _| Liveness::Dead).unwrap(), 0);
    assert_eq!(snapshot.map(|record| record.unwrap().1).collect::<Vec<_>>(), vec![rows(1); 10]);
    assert_eq!(store.reclaim(|_, _| Liveness::Dead).unwrap(), 1);
}

#[tokio::test]
async fn a_missing_manifest_counts_as_damage() {
    for file in ["version", "keyspaces/0/current", "keyspaces/2/current", "keyspaces/3/current"] {
        let folder = tempfile::tempdir().unwrap();
        append(&open(folder.path()).unwrap(), 0, rows(0)).await;
        fs::remove_file(folder.path().join("fjall").join(file)).unwrap();
        assert!(matches!(open(folder.path()), Err(Error::Damaged(_))), "{file}");
    }
}

#[tokio::test]
async fn tidying_frees_the_journal_and_overwritten_records_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let store = with_payloads(folder.path(), Lasting, 2).await;
    for round in 0..=255 {
        let mut changes = Changes::new(NAMESPACE, STATE);
        changes.put("key", vec![round; 160_000].into());
        store.write(changes, Durability::Visible).await.unwrap();
    }
    store.tidy().unwrap();
    drop(store);
    assert!(bytes_on_disk(&folder.path().join("fjall")) < 1_000_000);

    let store = open(folder.path()).unwrap();
    assert_eq!(stored(&store, Lasting), [0, 1]);
    assert_eq!(store.records(NAMESPACE, STATE).get(b"key").unwrap().unwrap(), vec![255; 160_000]);
}

/// Counts blocks, since a journal's file is sparse.
fn bytes_on_disk(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| bytes_on_disk(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().blocks() * 512,
    }
}
