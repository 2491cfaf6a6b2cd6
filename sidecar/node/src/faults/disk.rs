//! A disk that can lose its power, and with it what was not synced.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    thread,
    time::Duration,
};

use rand::Rng;
use runnel_storage::Disk;

/// No record of these runs has so many zeros in a row.
const BLANK_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct FaultyDisk {
    /// A run is too short for fjall to begin a second one.
    journal: PathBuf,
    synced_end: AtomicU64,
    is_dead: AtomicBool,
    latency: Duration,
}

impl FaultyDisk {
    pub(super) fn new(folder: &Path, latency: Duration) -> Self {
        let journal = folder.join("fjall/0.jnl");
        let disk = Self { journal, synced_end: 0.into(), is_dead: false.into(), latency };
        disk.synced_end.store(disk.written_end(), SeqCst);
        disk
    }

    /// No sync succeeds from now on.
    pub(super) fn die(&self) {
        self.is_dead.store(true, SeqCst);
    }

    pub(super) fn is_dead(&self) -> bool {
        self.is_dead.load(SeqCst)
    }

    /// Cuts the journal of a closed store at its last sync, or anywhere after. Gives the bytes lost.
    pub(super) fn lose_unsynced(&self, random: &mut impl Rng) -> u64 {
        let (synced, written) = (self.synced_end.load(SeqCst), self.written_end());
        let torn = random.random_range(synced..=written);
        let end = if random.random() { synced } else { torn };
        if end < written {
            File::options().write(true).open(&self.journal).unwrap().set_len(end).unwrap();
        }
        written - end
    }

    /// The file is made long in advance, and reads as zeros past what was written.
    fn written_end(&self) -> u64 {
        let (mut end, mut block) = (self.synced_end.load(SeqCst), [0; BLANK_BYTES]);
        let Ok(journal) = File::open(&self.journal) else { return end };
        loop {
            let length = journal.read_at(&mut block, end).unwrap();
            if block[..length] == [0; BLANK_BYTES][..length] {
                return end;
            }
            end += block[..length].iter().rposition(|byte| *byte != 0).unwrap() as u64 + 1;
        }
    }
}

impl Disk for FaultyDisk {
    fn synced(&self) -> io::Result<()> {
        thread::sleep(self.latency);
        if self.is_dead() {
            return Err(io::Error::other("the disk has died"));
        }
        self.synced_end.store(self.written_end(), SeqCst);
        Ok(())
    }
}
