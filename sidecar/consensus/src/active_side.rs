//! Which of a namespace's two sides holds the state in use. The other is the *spare* side, into
//! which a snapshot is received.

use runnel_storage::{Changes, Durability, Result, Side, Space, Store};

use crate::{keys, replica_id::ReplicaId, types::AppliedState};

/// Reads the active side from the store. Blocks.
pub(crate) fn read(store: &Store, replica: ReplicaId) -> Result<Side> {
    let side = store.records(replica.namespace(), Space::Log).read(keys::ACTIVE_SIDE)?;
    Ok(side.unwrap_or_default())
}

/// Makes `side` the active one. A single synced record makes the switch, so a crash leaves either
/// the old state or the whole of the new.
pub(crate) async fn switch(
    store: &Store,
    replica: ReplicaId,
    side: Side,
    applied: &AppliedState,
) -> Result<()> {
    let mut state = Changes::new(replica.namespace(), Space::State(side));
    state.write(keys::APPLIED, applied)?;
    store.write(state, Durability::Visible).await?;

    let mut log = Changes::new(replica.namespace(), Space::Log);
    log.write(keys::ACTIVE_SIDE, &side)?;
    store.write(log, Durability::Synced).await
}
