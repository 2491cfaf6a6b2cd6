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

/// A run of this many zeros marks the end of the journal, since no record of these tests has one.
const BLANK_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub(crate) struct FaultyDisk {
    /// The only journal file. A run is too short for fjall to start a second one.
    journal: PathBuf,
    synced_end: AtomicU64,
    is_dead: AtomicBool,
    latency: Duration,
}

impl FaultyDisk {
    pub(crate) fn new(folder: &Path, latency: Duration) -> Self {
        let journal = folder.join("fjall/0.jnl");
        let disk = Self { journal, synced_end: 0.into(), is_dead: false.into(), latency };
        disk.synced_end.store(disk.written_end(), SeqCst);
        disk
    }

    /// Makes every sync fail from now on.
    pub(crate) fn die(&self) {
        self.is_dead.store(true, SeqCst);
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.is_dead.load(SeqCst)
    }

    /// Truncates the journal of a closed store at its last sync, or anywhere after it. Returns the
    /// number of bytes that were lost.
    pub(crate) fn lose_unsynced(&self, random: &mut impl Rng) -> u64 {
        let synced = self.synced_end.load(SeqCst);
        let written = self.written_end();
        let torn = random.random_range(synced..=written);
        let end = if random.random() { synced } else { torn };
        if end < written {
            File::options().write(true).open(&self.journal).unwrap().set_len(end).unwrap();
        }
        written - end
    }

    /// Where the journal's data ends. The file is preallocated, and reads as zeros from there on.
    fn written_end(&self) -> u64 {
        let mut end = self.synced_end.load(SeqCst);
        let mut block = [0; BLANK_BYTES];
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
