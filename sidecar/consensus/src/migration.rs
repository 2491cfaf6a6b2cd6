//! What a migration needs in order to rewrite a replica's data while the replica is not open.

use std::sync::Arc;

use bytes::Bytes;
use openraft::EntryPayload;
use runnel_storage::{Changes, Durability, Error, Result, Space, Store};

use crate::{
    active_side, keys,
    log_reader::{LogReader, first_page},
    replica_id::ReplicaId,
};

/// Passes the command of every entry in a replica's Raft log through `rewrite`, in log order, and
/// stores what it returns. `None` leaves a command as it is. The result is synced on return.
///
/// Entries are stored a page at a time, so a crash can leave only the first pages rewritten.
/// `rewrite` must therefore accept a command that it has already rewritten.
pub async fn rewrite_commands(
    store: &Store,
    replica: ReplicaId,
    mut rewrite: impl FnMut(&[u8]) -> Result<Option<Bytes>>,
) -> Result<()> {
    let log = LogReader::new(store.clone(), replica, Arc::default());
    let mut start = 0;
    loop {
        let log = log.clone();
        let page = store.env().blocking(move || first_page(log.stored(start..u64::MAX)));
        let page = page.await.map_err(|_| Error::Stopped)??;
        let mut changes = Changes::new(replica.namespace(), Space::Log);
        let Some(last) = page.last() else { return store.write(changes, Durability::Synced).await };
        start = last.log_id.index + 1;
        for mut entry in page {
            if let EntryPayload::Normal(proposal) = &mut entry.payload
                && let Some(command) = rewrite(&proposal.command)?
            {
                proposal.command = command;
                changes.write(keys::entry(entry.log_id.index), &entry)?;
            }
        }
        store.write(changes, Durability::Visible).await?;
    }
}

/// The space that holds the state which a replica is using. Blocks.
pub fn state_space(store: &Store, replica: ReplicaId) -> Result<Space> {
    active_side::read(store, replica).map(Space::State)
}
