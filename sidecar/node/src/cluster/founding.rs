//! Laying out a new cluster in an empty store. To found one is to restore an empty backup.

use std::{collections::BTreeMap, sync::Arc};

use runnel_consensus::{Import, Proposal, Replica};
use runnel_model::time;
use runnel_storage::{Changes, Durability, Space, Store};
use uuid::Uuid;

use super::{Membership, Peers};
use crate::{
    Settings,
    backup::BackupReader,
    catalog::{Catalog, Cluster, Draft, Member, Topology},
    error::{Result, error},
};

pub(super) async fn found(
    settings: &Settings,
    store: &Store,
    founder: Member,
    mut backup: Option<BackupReader>,
) -> Result<Membership> {
    let (cluster, applied_ends) = match &mut backup {
        None => (settings.new_cluster()?, BTreeMap::new()),
        Some(backup) => {
            let header = backup.header().await?;
            settings.check(header.cluster, "the backup's cluster")?;
            // Under its old id, the copy could be taken for the original by that one's nodes.
            (Cluster { id: Uuid::new_v4(), ..header.cluster }, header.applied_ends)
        }
    };
    let (topology, node) = Topology::founded_by(founder, cluster.regions);

    let mut imports = BTreeMap::new();
    for (group, placement) in &topology.placements {
        imports.insert(*group, Import::new(store, placement.voters[0].id).await?);
    }
    while let Some(reader) = &mut backup
        && let Some((group, page)) = reader.next_page().await?
    {
        store
            .check_room()
            .map_err(|cause| error!(DiskFull, "the whole backup must fit on node 0: {cause}"))?;
        imports
            .get(&group)
            .ok_or_else(|| error!(Invalid, "the backup has no {group}"))?
            .add(page)
            .await?;
    }
    for (group, import) in imports {
        import.found(applied_ends.get(&group).copied().unwrap_or(0), &settings.address).await?;
    }

    let host = Arc::new(Peers::new(settings, Some(cluster.id))).host(store);
    let catalog = Replica::<Catalog>::open(&host, node.catalog_seat()).await?;
    let recorded = record(&catalog, cluster, topology).await;
    catalog.shut_down().await?;
    recorded?;
    // A restart reads the topology before it applies the log, and must not find a backup's.
    store.write(Changes::new(node.catalog_seat().shelf(), Space::Log), Durability::Synced).await?;
    Ok(Membership { cluster, node, ordinal: settings.ordinal })
}

async fn record(catalog: &Replica<Catalog>, cluster: Cluster, topology: Topology) -> Result<()> {
    let mut draft = Draft::new(&catalog.state(), time::now());
    draft.found(cluster, topology);
    catalog.await_leader(|leader| leader.is_some()).await;
    if let Some(transaction) = draft.into_transaction() {
        let _ = catalog.leadership()?.submit(Proposal::from(transaction).encode()?).await.await?;
    }
    Ok(())
}
