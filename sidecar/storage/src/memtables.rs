//! fjall caps neither the total size of its memtables nor the journals that they pin, and its own
//! rotation can deadlock its workers. So keyspaces never rotate by themselves; the writer does it.

use std::{collections::HashMap, thread, time::Duration};

use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};

use crate::Result;

/// What a memtable spends on an item beside its key and value.
const ITEM_OVERHEAD_BYTES: u64 = 160;
/// Everything is flushed after this many budgets, which bounds the journals read at a restart.
const BUDGETS_PER_FULL_FLUSH: u64 = 8;

pub(crate) fn keyspace_options() -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default().max_memtable_size(u64::MAX)
}

/// Keeps the active memtables of all keyspaces under one budget.
pub(crate) struct Memtables {
    database: Database,
    budget_bytes: u64,
    unflushed_bytes: HashMap<Keyspace, u64>,
    bytes_since_full_flush: u64,
}

impl Memtables {
    pub(crate) fn new(database: Database, budget_bytes: u64) -> Self {
        Self { database, budget_bytes, unflushed_bytes: HashMap::new(), bytes_since_full_flush: 0 }
    }

    pub(crate) fn count(&mut self, keyspace: &Keyspace, item_bytes: usize) {
        let bytes = item_bytes as u64 + ITEM_OVERHEAD_BYTES;
        *self.unflushed_bytes.entry(keyspace.clone()).or_default() += bytes;
        self.bytes_since_full_flush += bytes;
    }

    pub(crate) fn is_over_budget(&self) -> bool {
        self.is_full_flush_due() || self.unflushed_bytes.values().sum::<u64>() > self.budget_bytes
    }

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

    /// Lets fjall delete every journal but the one in use.
    pub(crate) fn flush_all(&mut self) -> Result<()> {
        self.bytes_since_full_flush = 0;
        let keyspaces: Vec<Keyspace> = self.unflushed_bytes.keys().cloned().collect();
        keyspaces.iter().try_for_each(|keyspace| self.flush(keyspace))
    }

    /// Starts a flush once the keyspace's last one has ended, so that a slow disk slows the writer.
    pub(crate) fn flush(&mut self, keyspace: &Keyspace) -> Result<()> {
        while keyspace.sealed_memtable_count() > 0 {
            // Fails if a worker has died, in which case that flush will never end.
            self.database.persist(PersistMode::Buffer)?;
            thread::sleep(Duration::from_millis(1));
        }
        self.unflushed_bytes.remove(keyspace);
        keyspace.rotate_memtable()?;
        Ok(())
    }
}
