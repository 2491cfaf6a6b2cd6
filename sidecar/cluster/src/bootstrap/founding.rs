//! Lays out a new cluster in an empty store. Founding a cluster and restoring a backup share this
//! code, which treats founding as the restore of an empty backup.

use std::{collections::BTreeMap, sync::Arc};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use runnel_catalog::{Catalog, ClusterInfo, Draft, GroupId, Member, Topology};
use runnel_consensus::{Import, Page, Proposal, Replica};
use runnel_env::Env;
use runnel_error::{Result, error};
use runnel_storage::{Changes, Durability, Space, Store};

use crate::{bootstrap::identity::Membership, peers::Peers, settings::ClusterSettings};

/// The state of every group, from which a new cluster starts.
pub struct Restore {
    pub cluster: ClusterInfo,
    /// How many log entries each group had applied. Its new log goes on from there.
    pub applied_ends: BTreeMap<GroupId, u64>,
    pub pages: BoxStream<'static, Result<(GroupId, Page)>>,
}

pub(crate) async fn found(
    settings: &ClusterSettings,
    store: &Store,
    founder: Member,
    restore: Option<Restore>,
) -> Result<Membership> {
    let id = settings.env().new_uuid();
    let Restore { cluster, applied_ends, mut pages } = restore.unwrap_or_else(|| Restore {
        cluster: settings.fixed.new_cluster(id),
        applied_ends: BTreeMap::new(),
        pages: stream::empty().boxed(),
    });
    settings.fixed.check_against(cluster, "the backup's cluster")?;
    // Under its old id, the nodes of the original cluster could take the copy for one of their own.
    let cluster = ClusterInfo { id, ..cluster };

    let (topology, node) = Topology::founded_by(founder, cluster.regions);
    let mut imports = BTreeMap::new();
    for (group, placement) in &topology.placements {
        imports.insert(*group, Import::new(store, placement.voters[0].id).await?);
    }
    while let Some((group, page)) = pages.try_next().await? {
        store
            .check_space()
            .map_err(|cause| error!(DiskFull, "the whole backup must fit on node 0: {cause}"))?;
        let import =
            imports.get(&group).ok_or_else(|| error!(Invalid, "the backup has no {group}"))?;
        import.add(page).await?;
    }
    for (group, import) in imports {
        import.bootstrap(applied_ends.get(&group).copied().unwrap_or(0), &settings.address).await?;
    }

    let host = Arc::new(Peers::new(settings, None)).host(store);
    let catalog = Replica::<Catalog>::open(&host, node.catalog_replica()).await?;
    let recorded = record_cluster(settings.env(), &catalog, cluster, topology).await;
    catalog.shut_down().await?;
    recorded?;
    // Syncs the new topology. A restart reads it before applying the log, and must not find the backup's.
    store
        .write(Changes::new(node.catalog_replica().namespace(), Space::Log), Durability::Synced)
        .await?;
    Ok(Membership { cluster, node, ordinal: settings.ordinal })
}

async fn record_cluster(
    env: &Env,
    catalog: &Replica<Catalog>,
    cluster: ClusterInfo,
    topology: Topology,
) -> Result<()> {
    let mut draft = Draft::new(&catalog.state(), env.unix_nanos());
    draft.found(cluster, topology);
    catalog.wait_leader(|leader| leader.is_some()).await;
    if let Some(transaction) = draft.into_transaction(env.new_uuid()) {
        let _ = catalog.leadership()?.submit(Proposal::from(transaction).encode()?).await.await?;
    }
    Ok(())
}
