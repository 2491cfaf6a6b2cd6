//! Gives back the space that small writes leave behind in fjall's own files.
//!
//! fjall drops overwritten records when further writes make it compact, and a journal when further
//! writes have filled it. A store that has fallen quiet would keep both for good.

use std::{thread, time::Duration};

use bytes::Bytes;
use fjall::PersistMode;

use crate::{
    changes::{Changes, Durability},
    database::{
        journal,
        parts::{Parts, wait_for_writer},
        writer::Request,
    },
    error::Result,
    namespace::{Namespace, Space},
};

/// A larger keyspace is compacted by fjall as it grows, and would take long to rewrite.
const MAX_COMPACTED_BYTES: u64 = 64 << 20;
/// fjall starts another journal at the first flush after this many bytes, and offers no other way.
const FULL_JOURNAL_BYTES: usize = 64_000_000;
/// Writes that come meanwhile wait for one piece of filler at most.
const FILLER_BYTES: usize = 1_000_000;
/// These stay within the memtables' budget, so no flush starts a journal while filler is being written.
const PIECES_PER_FLUSH: usize = 8;
/// The key of the filler, in the store's own namespace.
const FILLER_KEY: &[u8] = b"filler";

impl Parts {
    pub(crate) fn tidy(&self) -> Result<()> {
        let needed_bytes = 2 * (MAX_COMPACTED_BYTES + FULL_JOURNAL_BYTES as u64);
        if self.folder.free_bytes()? < self.reserve_bytes + needed_bytes {
            return Ok(());
        }
        self.flush()?;
        self.start_next_journal()?;
        for keyspace in [&self.keyspaces.log, &self.keyspaces.state] {
            if keyspace.disk_space() <= MAX_COMPACTED_BYTES {
                keyspace.major_compact()?;
            }
        }
        // fjall deletes the files that a compaction has replaced at the next flush.
        self.flush()
    }

    /// Flushes every memtable, and waits until that is done.
    fn flush(&self) -> Result<()> {
        wait_for_writer(|done| self.send(Request::Flush { done }))?;
        while self.keyspaces.all().iter().any(|keyspace| keyspace.sealed_memtable_count() > 0) {
            // This call fails if a fjall worker has died, in which case the flush would never end.
            self.keyspaces.database.persist(PersistMode::Buffer)?;
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Fills the journal until fjall starts another, and no further.
    fn start_next_journal(&self) -> Result<()> {
        let newest = || journal::newest_number(&self.folder.database_path());
        let full = newest()?;
        for _ in 0..FULL_JOURNAL_BYTES.div_ceil(FILLER_BYTES * PIECES_PER_FLUSH) {
            self.write_filler()?;
            self.flush()?;
            if newest()? > full {
                break;
            }
        }
        Ok(())
    }

    /// Each piece is removed before the next is written, so that none reaches a table.
    fn write_filler(&self) -> Result<()> {
        let filler = Bytes::from(vec![0; FILLER_BYTES]);
        for _ in 0..PIECES_PER_FLUSH {
            let mut piece = Changes::new(Namespace::STORE, Space::Log);
            piece.put(FILLER_KEY, filler.clone());
            self.submit(piece, Durability::Visible, Box::new(drop))?;
            let mut removal = Changes::new(Namespace::STORE, Space::Log);
            removal.remove(FILLER_KEY);
            wait_for_writer(|done| self.submit(removal, Durability::Synced, done))?;
        }
        Ok(())
    }
}
