//! Tells a client which resources have a new status.

use std::{collections::BTreeMap, time::Duration};

use itertools::Itertools;
use runnel_catalog::Owner;
use runnel_error::{Result, blocking};
use runnel_proto::{self as proto, ClusterFigures, ResourceStatus, WatchResponse};
use runnel_status::View;

use crate::{service::DeclaredResources, status::status_of};

/// How often statuses are compared. Figures change with every write, so this also bounds how often
/// the operator updates a resource.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// If comparing them takes long, they are compared less often, so as to take a tenth of a core at most.
const REST_PER_WORK: u32 = 9;

/// Watches the statuses for one client, and remembers what that client was last told.
pub struct Watcher {
    resources: DeclaredResources,
    /// `None` until the first response.
    cluster: Option<ClusterFigures>,
    statuses: BTreeMap<Owner, ResourceStatus>,
    /// The view that the statuses are from, and how long they took to compute.
    view: Option<View>,
    work: Duration,
}

impl Watcher {
    /// Starts a watch that has reported nothing yet.
    pub fn new(resources: DeclaredResources) -> Self {
        Self {
            resources,
            cluster: None,
            statuses: BTreeMap::new(),
            view: None,
            work: Duration::ZERO,
        }
    }

    /// Waits until a resource's status or the cluster's figures change. The first call returns at
    /// once, and names every resource.
    pub async fn next(&mut self) -> Result<WatchResponse> {
        loop {
            if self.cluster.is_some() {
                tokio::time::sleep(WATCH_INTERVAL.max(self.work * REST_PER_WORK)).await;
            }
            let (view, cluster) = tokio::join!(
                self.resources.reporter.recent_view(),
                self.resources.surveyor.cluster_figures()
            );
            let response =
                WatchResponse { cluster: Some(cluster), changed: self.compare(view?).await? };
            if !response.changed.is_empty() || response.cluster != self.cluster {
                self.cluster.clone_from(&response.cluster);
                return Ok(response);
            }
        }
    }

    /// Takes the statuses in `view` for the last ones, and returns the owners whose status differs.
    async fn compare(&mut self, view: View) -> Result<Vec<proto::Owner>> {
        self.work = Duration::ZERO;
        if self.view.as_ref().is_some_and(|last| last.is_same_as(&view)) {
            return Ok(Vec::new());
        }
        let env = &self.resources.env;
        let started = env.now();
        let (statuses, view): (BTreeMap<_, _>, _) = blocking(env, move || {
            let owners = view.catalog.owners().dedup();
            Ok((owners.map(|owner| (owner.clone(), status_of(&view, owner))).collect(), view))
        })
        .await?;
        self.work = env.elapsed(started);
        let changed =
            statuses.iter().filter(|(owner, status)| self.statuses.get(owner) != Some(status));
        let changed = changed.map(|(Owner { kind, namespace, name }, _)| proto::Owner {
            kind: kind.to_string(),
            namespace: namespace.to_string(),
            name: name.to_string(),
        });
        let changed = changed.collect();
        self.statuses = statuses;
        self.view = Some(view);
        Ok(changed)
    }
}
