//! Power cuts on the real engine, through rotations of its journal, flushes and compactions.
//!
//! A child process writes until it is killed, which stops all of fjall's threads at one instant. Its
//! newest journal is then cut off anywhere after the last sync. `RUNNEL_CUTS` and `RUNNEL_SEED` choose
//! another run.

#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{
    env,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use runnel_model::{Id, PartitionId};
use runnel_storage::{
    Changes, Disk, Durability, Folder, Liveness, Namespace, Options, PayloadKey, RetentionClass,
    Side, Space, Store,
};

const TEST: &str = "a_power_cut_leaves_every_synced_write_and_a_prefix_of_the_others";
/// Set for the child, which writes to this folder.
const CHILD: &str = "RUNNEL_POWER_CUT_FOLDER";
const NAMESPACE: Namespace = Namespace(1);
const STATE: Space = Space::State(Side::Left);
const PAYLOAD_BYTES: usize = 200_000;
/// Older payloads are dead.
const KEPT_PAYLOADS: u64 = 40;
/// The state has this many keys, which are written in turn.
const SLOTS: u64 = 50;

fn open(folder: &Path, disk: Option<Arc<dyn Disk>>) -> Store {
    let options = Options {
        memtable_bytes: 1 << 20,
        segment_bytes: 4 << 20,
        ballast_bytes: 1,
        disk,
        ..Options::default()
    };
    Store::open(Folder::open(folder).unwrap(), options).unwrap()
}

fn key(entry: u64) -> PayloadKey {
    PayloadKey {
        class: RetentionClass::Expiring,
        entry,
        slot: 0,
        partition: PartitionId::new(Id(1), 0),
    }
}

/// They do not compress, so they fill the journal.
fn rows(entry: u64) -> Bytes {
    let mut rows = vec![0; PAYLOAD_BYTES];
    SmallRng::seed_from_u64(entry).fill(&mut rows[..]);
    rows.into()
}

fn last_entry(store: &Store, space: Space) -> u64 {
    store.records(NAMESPACE, space).read(b"last").unwrap().unwrap_or(0)
}

/// The number of the newest journal, and its path.
fn newest_journal(folder: &Path) -> (u64, PathBuf) {
    let paths = fs::read_dir(folder.join("fjall")).unwrap().map(|entry| entry.unwrap().path());
    let numbered = |path: PathBuf| {
        Some((path.file_name()?.to_str()?.strip_suffix(".jnl")?.parse().ok()?, path))
    };
    paths.filter_map(numbered).max().unwrap()
}

/// Where a journal's data ends, at `from` or later. The file reads as zeros from there on.
fn written_end(journal: &Path, mut end: u64) -> u64 {
    let file = File::open(journal).unwrap();
    let mut block = [0; 1 << 16];
    loop {
        let length = file.read_at(&mut block, end).unwrap();
        let Some(last) = block[..length].iter().rposition(|byte| *byte != 0) else { return end };
        end += last as u64 + 1;
    }
}

/// Prints how far the journal is synced.
#[derive(Debug)]
struct ReportingDisk {
    folder: PathBuf,
    /// The journal's number, and the offset in it.
    synced: Mutex<(u64, u64)>,
}

impl Disk for ReportingDisk {
    fn synced(&self) -> io::Result<()> {
        let (number, journal) = newest_journal(&self.folder);
        let mut synced = self.synced.lock();
        *synced = (number, written_end(&journal, if synced.0 == number { synced.1 } else { 0 }));
        println!("synced {number} {}", synced.1);
        Ok(())
    }
}

/// Writes as a replica does: an entry with its rows, and then the state that has applied it.
async fn write_for_ever(folder: &Path) {
    let store = open(
        folder,
        Some(Arc::new(ReportingDisk { folder: folder.into(), synced: Mutex::default() })),
    );
    // The state may lack the last entry, which the log has.
    for entry in last_entry(&store, STATE) + 1.. {
        let mut log = Changes::new(NAMESPACE, Space::Log);
        log.write(b"last", &entry).unwrap();
        log.put_payload(key(entry), rows(entry));
        let is_synced = entry % 3 == 0;
        store
            .write(log, if is_synced { Durability::Synced } else { Durability::Visible })
            .await
            .unwrap();
        if is_synced {
            println!("acknowledged {entry}");
        }
        let mut state = Changes::new(NAMESPACE, STATE);
        state.write(b"last", &entry).unwrap();
        state.write((entry % SLOTS).to_be_bytes(), &entry).unwrap();
        store.write(state, Durability::Visible).await.unwrap();
        if entry % 20 == 0 {
            store
                .reclaim(|_, key| {
                    if key.entry + KEPT_PAYLOADS < entry { Liveness::Dead } else { Liveness::Live }
                })
                .unwrap();
        }
    }
}

/// Runs a child, and cuts its power. Returns the last entry that it acknowledged, and the bytes lost.
fn cut_power(folder: &Path, random: &mut SmallRng) -> (u64, u64) {
    let mut command = Command::new(env::current_exe().unwrap());
    let mut child = command
        .args([TEST, "--nocapture"])
        .env(CHILD, folder)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut acknowledgements_left = random.random_range(1..60);
    let mut acknowledged = 0;
    let mut synced = (0, 0);
    for line in BufReader::new(child.stdout.take().unwrap()).lines() {
        match line.unwrap().split(' ').collect::<Vec<_>>()[..] {
            [.., "synced", journal, end] => {
                synced = (journal.parse().unwrap(), end.parse().unwrap())
            }
            ["acknowledged", entry] => {
                acknowledged = entry.parse().unwrap();
                acknowledgements_left -= 1;
            }
            _ => {}
        }
        if acknowledgements_left == 0 {
            std::thread::sleep(std::time::Duration::from_micros(random.random_range(0..20_000)));
            child.kill().unwrap();
        }
    }
    assert!(child.wait().unwrap().code().is_none(), "the writer has failed by itself");

    // fjall syncs a journal before it starts the next.
    let (number, journal) = newest_journal(folder);
    let synced_end = if synced.0 == number { synced.1 } else { 0 };
    let written_end = written_end(&journal, synced_end);
    let end = random.random_range(synced_end..=written_end);
    if end < written_end {
        File::options().write(true).open(journal).unwrap().set_len(end).unwrap();
    }
    (acknowledged, written_end - end)
}

#[tokio::test]
async fn a_power_cut_leaves_every_synced_write_and_a_prefix_of_the_others() {
    if let Some(folder) = env::var_os(CHILD) {
        return write_for_ever(folder.as_ref()).await;
    }
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut random = SmallRng::seed_from_u64(setting("RUNNEL_SEED", 1));
    let folder = tempfile::tempdir().unwrap();
    let mut lost_bytes = 0;
    for _ in 0..setting("RUNNEL_CUTS", 16) {
        let (acknowledged, lost) = cut_power(folder.path(), &mut random);
        lost_bytes += lost;
        let store = open(folder.path(), None);
        let logged = last_entry(&store, Space::Log);
        let applied = last_entry(&store, STATE);
        assert!(logged >= acknowledged, "the log ends at {logged}, and {acknowledged} was synced");
        assert!(
            (applied..=applied + 1).contains(&logged),
            "the state is at {applied}, and the log at {logged}"
        );
        let recent = |count: u64| applied.saturating_sub(count) + 1..=applied;
        for entry in recent(SLOTS) {
            assert_eq!(
                store.records(NAMESPACE, STATE).read(&(entry % SLOTS).to_be_bytes()).unwrap(),
                Some(entry)
            );
        }
        for entry in recent(KEPT_PAYLOADS) {
            assert!(
                store.payload(NAMESPACE, &key(entry)).unwrap() == rows(entry),
                "the rows of {entry} are wrong"
            );
        }
    }

    assert!(lost_bytes > 0 && newest_journal(folder.path()).0 >= 2, "the cuts have met too little");
    // Each flush makes a table with the next number, and only compactions delete them.
    let tables = fs::read_dir(folder.path().join("fjall/keyspaces/2/tables")).unwrap();
    let tables: Vec<usize> =
        tables.map(|table| table.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect();
    assert!(
        tables.len() * 2 < *tables.iter().max().unwrap(),
        "the state was not compacted: {tables:?}"
    );
}
