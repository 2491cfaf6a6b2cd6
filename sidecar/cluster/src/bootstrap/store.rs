//! Opens the store in a data folder.

use std::sync::Arc;

use runnel_consensus::ReplicaId;
use runnel_error::{Result, blocking};
use runnel_storage::{Folder, Store};

use crate::settings::ClusterSettings;

/// Opens the folder's store, and migrates it if an earlier version wrote it. `catalog` is the
/// node's replica of the catalog, which an empty store does not have.
pub(crate) async fn open_store(
    settings: &ClusterSettings,
    folder: &Arc<Folder>,
    catalog: Option<ReplicaId>,
) -> Result<Store> {
    let folder = folder.clone();
    let options = settings.storage.clone();
    let store = blocking(settings.env(), move || Ok(Store::open(folder, options)?)).await?;
    runnel_migration::migrate_node(&store, catalog).await?;
    Ok(store)
}
