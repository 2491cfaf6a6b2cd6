//! The memory budget of the memtables.
//!
//! fjall caps neither the total size of its memtables nor the journals that they keep on disk, and
//! its own rotation of memtables can deadlock its workers. So keyspaces are configured never to
//! rotate by themselves, and the writer thread decides when each is flushed.

use std::{collections::HashMap, thread, time::Duration};

use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};

use crate::error::Result;

/// The memory that an item takes in a memtable, beyond its key and value.
const ITEM_OVERHEAD_BYTES: u64 = 160;
/// Every keyspace is flushed once this many times the budget has been written. That bounds the
/// journals that a restart must replay.
const BUDGETS_PER_FULL_FLUSH: u64 = 8;

/// The options that every keyspace starts from.
pub(crate) fn keyspace_options() -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default().max_memtable_size(u64::MAX)
}

/// Keeps the active memtables of all keyspaces under one budget.
pub(crate) struct Memtables {
    database: Database,
    budget_bytes: u64,
    unflushed_bytes: HashMap<Keyspace, u64>,
    bytes_since_full_flush: u64,
    has_unsynced_items: bool,
}

impl Memtables {
    pub(crate) fn new(database: Database, budget_bytes: u64) -> Self {
        Self {
            database,
            budget_bytes,
            unflushed_bytes: HashMap::new(),
            bytes_since_full_flush: 0,
            has_unsynced_items: false,
        }
    }

    /// Accounts for an item that is written to `keyspace`.
    pub(crate) fn count(&mut self, keyspace: &Keyspace, item_bytes: usize) {
        let bytes = item_bytes as u64 + ITEM_OVERHEAD_BYTES;
        *self.unflushed_bytes.entry(keyspace.clone()).or_default() += bytes;
        self.bytes_since_full_flush += bytes;
        self.has_unsynced_items = true;
    }

    /// Notes that the journal was synced, with every item that has been counted.
    pub(crate) fn mark_synced(&mut self) {
        self.has_unsynced_items = false;
    }

    pub(crate) fn is_over_budget(&self) -> bool {
        self.is_full_flush_due() || self.unflushed_bytes.values().sum::<u64>() > self.budget_bytes
    }

    /// Flushes the largest memtable if the budget is exceeded, or all if a full flush is due.
    pub(crate) fn enforce_budget(&mut self) -> Result<()> {
        if self.is_full_flush_due() {
            return self.flush_all();
        }
        if self.is_over_budget()
            && let Some((largest, _)) = self.unflushed_bytes.iter().max_by_key(|(_, bytes)| **bytes)
        {
            self.flush(&largest.clone())?;
        }
        Ok(())
    }

    fn is_full_flush_due(&self) -> bool {
        self.bytes_since_full_flush > self.budget_bytes * BUDGETS_PER_FULL_FLUSH
    }

    /// Flushes every keyspace, which lets fjall delete every journal but the one in use.
    pub(crate) fn flush_all(&mut self) -> Result<()> {
        self.bytes_since_full_flush = 0;
        let keyspaces: Vec<Keyspace> = self.unflushed_bytes.keys().cloned().collect();
        keyspaces.iter().try_for_each(|keyspace| self.flush(keyspace))
    }

    /// Starts a flush. It first waits for the keyspace's previous flush, so that a slow disk slows
    /// the writer down and memtables do not pile up.
    pub(crate) fn flush(&mut self, keyspace: &Keyspace) -> Result<()> {
        assert!(!self.has_unsynced_items, "a memtable is being flushed before the journal's sync");
        while keyspace.sealed_memtable_count() > 0 {
            // This call fails if a fjall worker has died, in which case the flush would never end.
            self.database.persist(PersistMode::Buffer)?;
            thread::sleep(Duration::from_millis(1));
        }
        self.unflushed_bytes.remove(keyspace);
        keyspace.rotate_memtable()?;
        Ok(())
    }
}
