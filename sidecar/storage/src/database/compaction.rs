//! Keeps fjall from halting writes for ever.
//!
//! fjall halts a commit while its keyspace has 30 runs in level 0. But it looks for compactions only
//! after a flush, and a halted writer causes none. So if its workers spend those chances on deeper
//! levels, or find level 0 busy, nothing ever ends the halt.

use std::{thread, time::Duration};

use fjall::{AbstractTree, Database, Keyspace, PersistMode};

use crate::error::Result;

/// This is below fjall's limit by more than the flushes that can end during one commit.
const MAX_LEVEL_0_RUNS: usize = 26;

/// Compacts on this thread until a commit to `keyspace` cannot be halted.
pub(crate) fn make_room(database: &Database, keyspace: &Keyspace) -> Result<()> {
    while keyspace.tree.l0_run_count() > MAX_LEVEL_0_RUNS {
        let strategy = keyspace.config.compaction_strategy.clone();
        let oldest_needed = database.supervisor.snapshot_tracker.get_seqno_safe_to_gc();
        keyspace.tree.compact(strategy, oldest_needed).map_err(fjall::Error::from)?;
        // A worker may be busy with level 0. This call fails if that worker has died.
        database.persist(PersistMode::Buffer)?;
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::database::memtables::keyspace_options;

    #[test]
    fn level_0_is_compacted_though_no_worker_was_asked_to() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::builder(folder.path()).open().unwrap();
        let keyspace = database.keyspace("state", keyspace_options).unwrap();
        for round in 0..40_u8 {
            make_room(&database, &keyspace).unwrap();
            assert!(keyspace.tree.l0_run_count() <= MAX_LEVEL_0_RUNS);
            keyspace.insert("key", [round]).unwrap();
            keyspace.tree.flush_active_memtable(0).unwrap();
        }
        assert_eq!(*keyspace.get("key").unwrap().unwrap(), [39]);
    }
}
