//! Tells a client which resources have a new status.

use std::{collections::BTreeMap, time::Duration};

use itertools::Itertools;
use runnel_catalog::Owner;
use runnel_error::Result;
use runnel_proto::{self as proto, ClusterFigures, ResourceStatus, WatchResponse};

use crate::{service::DeclaredResources, status::status_of};

/// How often statuses are compared. Figures change with every write, so this also bounds how often
/// the operator updates a resource.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Watches the statuses for one client, and remembers what that client was last told.
pub struct Watcher {
    resources: DeclaredResources,
    /// `None` until the first response.
    cluster: Option<ClusterFigures>,
    statuses: BTreeMap<Owner, ResourceStatus>,
}

impl Watcher {
    /// Starts a watch that has reported nothing yet.
    pub fn new(resources: DeclaredResources) -> Self {
        Self { resources, cluster: None, statuses: BTreeMap::new() }
    }

    /// Waits until a resource's status or the cluster's figures change. The first call returns at
    /// once, and names every resource.
    pub async fn next(&mut self) -> Result<WatchResponse> {
        loop {
            if self.cluster.is_some() {
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
            let (view, cluster) = tokio::join!(
                self.resources.reporter.recent_view(),
                self.resources.surveyor.cluster_figures()
            );
            let view = view?;
            let owners = view.catalog.owners().dedup();
            let statuses: BTreeMap<_, _> =
                owners.map(|owner| (owner.clone(), status_of(&view, owner))).collect();
            let changed =
                statuses.iter().filter(|(owner, status)| self.statuses.get(owner) != Some(status));
            let changed = changed.map(|(Owner { kind, namespace, name }, _)| proto::Owner {
                kind: kind.to_string(),
                namespace: namespace.to_string(),
                name: name.to_string(),
            });
            let response = WatchResponse { cluster: Some(cluster), changed: changed.collect() };
            self.statuses = statuses;
            if !response.changed.is_empty() || response.cluster != self.cluster {
                self.cluster.clone_from(&response.cluster);
                return Ok(response);
            }
        }
    }
}
