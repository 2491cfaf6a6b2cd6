use std::{collections::BTreeMap, time::Duration};

use futures::stream;
use itertools::Itertools;
use runnel_proto::{
    self as proto, ClusterFigures, DeclareRequest, ReleaseRequest, ReleaseResponse, ResourceStatus,
    WatchRequest, WatchResponse, resources_server::Resources,
};
use tonic::{Request, Response};

use super::{Replies, Reply, opened};
use crate::{
    Node,
    catalog::Owner,
    error::{Result, error},
};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[tonic::async_trait]
impl Resources for Node {
    type WatchStream = Replies<WatchResponse>;

    async fn declare(&self, request: Request<DeclareRequest>) -> Reply<ResourceStatus> {
        let request = request.into_inner();
        let declaration =
            request.declaration.ok_or_else(|| error!(Invalid, "nothing is declared"))?;
        let instead_of = request.instead_of.map(|it| owner(Some(it))).transpose()?;
        Ok(Response::new(self.declare(&owner(request.owner)?, &declaration, instead_of).await?))
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Reply<ReleaseResponse> {
        let request = request.into_inner();
        self.release(&owner(request.owner)?, request.delete).await?;
        Ok(Response::new(ReleaseResponse {}))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        let (caller, WatchRequest {}) = opened(request)?;
        let watcher = Watcher { node: self.clone(), cluster: None, statuses: BTreeMap::new() };
        // Ends with an error if this node is cut off, so that the client turns to another.
        let changes = stream::try_unfold(watcher, async |mut watcher| {
            Ok(Some((watcher.next().await?, watcher)))
        });
        Ok(Response::new(self.while_system(caller, changes)))
    }
}

/// What one client was last told.
struct Watcher {
    node: Node,
    cluster: Option<ClusterFigures>,
    statuses: BTreeMap<Owner, ResourceStatus>,
}

impl Watcher {
    async fn next(&mut self) -> Result<WatchResponse> {
        loop {
            if self.cluster.is_some() {
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
            let (view, cluster) =
                tokio::join!(self.node.recent_view(), self.node.cluster_figures());
            let view = view?;
            let owners = view.catalog.owners().dedup();
            let statuses: BTreeMap<_, _> = owners.map(|it| (it.clone(), view.status(it))).collect();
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

fn owner(owner: Option<proto::Owner>) -> Result<Owner> {
    let proto::Owner { kind, namespace, name } = owner.unwrap_or_default();
    Ok(Owner { kind: kind.parse()?, namespace: namespace.parse()?, name: name.parse()? })
}
