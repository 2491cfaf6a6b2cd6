//! Migrates an open store in place, before anything else reads it.

use std::ops::Bound;

use bytes::Bytes;
use runnel_consensus::{ReplicaId, rewrite_commands, state_space};
use runnel_storage::{Changes, Durability, Error, FORMAT_VERSION, Namespace, Result, Space, Store};

use crate::format_1;

/// The marker is a record that exists while a migration is unfinished. It lies in a namespace that
/// no replica has.
const MARKER_NAMESPACE: Namespace = Namespace(u32::MAX - 1);
const MARKER: &[u8] = b"migrating";

/// Where a forwarder keeps all its records.
const FORWARDER_NAMESPACE: Namespace = Namespace(0);

const RECORDS_PER_COMMIT: usize = 1_024;

/// Migrates a storage node's store, if it is in an older format. `catalog` is the node's replica of
/// the catalog, and every other replica is a region's.
///
/// The Raft logs are rewritten too, because their entries may still be applied or sent to a
/// follower.
pub async fn migrate_node(store: &Store, catalog: Option<ReplicaId>) -> Result<()> {
    if !begin(store).await? {
        return Ok(());
    }
    let namespaces = blocking(store, Store::namespaces).await?;
    for namespace in namespaces.into_iter().filter(|found| *found != MARKER_NAMESPACE) {
        let replica = ReplicaId(namespace.0);
        if Some(replica) == catalog {
            let space = blocking(store, move |store| state_space(store, replica)).await?;
            rewrite_records(store, namespace, space, &[], format_1::catalog_value).await?;
            rewrite_commands(store, replica, format_1::catalog_command).await?;
        } else {
            rewrite_commands(store, replica, format_1::region_command).await?;
        }
    }
    finish(store).await
}

/// Migrates a forwarder's store, if it is in an older format.
pub async fn migrate_forwarder(store: &Store) -> Result<()> {
    if !begin(store).await? {
        return Ok(());
    }
    let rewrite = |_: &[u8], value: &[u8]| format_1::known_stream(value);
    rewrite_records(store, FORWARDER_NAMESPACE, Space::Log, format_1::KNOWN_STREAMS, rewrite)
        .await?;
    finish(store).await
}

/// Stores the marker and raises the format, if the format is old. The marker holds the format that
/// the data started from, which so far can only be 1. Returns whether there is a
/// migration to run, be it a new one or one that a kill interrupted.
async fn begin(store: &Store) -> Result<bool> {
    let format = store.folder().format();
    if format < FORMAT_VERSION {
        tracing::info!(from = format, to = FORMAT_VERSION, "migrating the data folder");
        let mut changes = Changes::new(MARKER_NAMESPACE, Space::Log);
        changes.write(MARKER, &format)?;
        store.write(changes, Durability::Synced).await?;
    }
    blocking(store, move |store| {
        if format < FORMAT_VERSION {
            store.folder().set_format(FORMAT_VERSION)?;
        }
        Ok(store.records(MARKER_NAMESPACE, Space::Log).get(MARKER)?.is_some())
    })
    .await
}

/// Removes the marker. Writes reach the disk in order, so the removal cannot be durable before the
/// rewritten values are.
async fn finish(store: &Store) -> Result<()> {
    let mut changes = Changes::new(MARKER_NAMESPACE, Space::Log);
    changes.remove(MARKER);
    store.write(changes, Durability::Synced).await?;
    tracing::info!("migrated the data folder");
    Ok(())
}

/// Passes each record under `prefix` through `rewrite`, which gets its key without the prefix.
async fn rewrite_records(
    store: &Store,
    namespace: Namespace,
    space: Space,
    prefix: &'static [u8],
    rewrite: fn(&[u8], &[u8]) -> Result<Option<Bytes>>,
) -> Result<()> {
    let mut start = Bound::Unbounded;
    loop {
        let rewrite_page = move |store: &Store| {
            let page = store.records(namespace, space).scan(prefix, (start, Bound::Unbounded));
            let mut changes = Changes::new(namespace, space);
            let mut last_key = None;
            for record in page.take(RECORDS_PER_COMMIT) {
                let (key, value) = record?;
                if let Some(rewritten) = rewrite(&key, &value)? {
                    changes.put([prefix, &key].concat(), rewritten);
                }
                last_key = Some(key);
            }
            Ok(last_key.map(|key| (key, changes)))
        };
        let Some((last_key, changes)) = blocking(store, rewrite_page).await? else { return Ok(()) };
        store.write(changes, Durability::Visible).await?;
        start = Bound::Excluded(last_key.to_vec());
    }
}

/// Runs `work`, which may wait for the disk, on a blocking thread.
async fn blocking<T: Send + 'static>(
    store: &Store,
    work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
) -> Result<T> {
    let owned = store.clone();
    store.env().blocking(move || work(&owned)).await.map_err(|_| Error::Stopped)?
}
