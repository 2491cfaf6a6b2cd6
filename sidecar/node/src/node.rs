//! A storage node, from opening its folder to being in a cluster.

use std::sync::Arc;

use futures::{FutureExt, future::OptionFuture};
use runnel_cluster::{Cluster, DataFolder, Joined, Membership, PeerServer, PeerService};
use runnel_error::{Error, Result, error, spawned};
use runnel_gateway_grpc::{Founder, NodeApi};
use runnel_maintenance::BackupReader;
use runnel_proto::Reason;
use runnel_storage::Store;
use tokio::{
    sync::{Mutex, SetOnce},
    time::sleep,
};
use uuid::Uuid;

use crate::{services::Services, settings::Settings};

/// A storage node, which may not be in a cluster yet. Cheap to clone.
#[derive(Clone)]
pub struct Node(Arc<State>);

struct State {
    settings: Settings,
    /// Locked by whoever is bringing the node into a cluster.
    folder: Mutex<DataFolder>,
    services: SetOnce<Services>,
}

impl Node {
    /// Opens the data folder. If it is empty and there are no seeds to join, this founds a cluster.
    pub async fn open(settings: Settings) -> Result<Self> {
        let folder = DataFolder::open(&settings.data, settings.cluster.clone())?;
        let recovered = folder
            .recover(|store, membership| Services::start(&settings, store, membership))
            .await?;
        let must_found = recovered.is_none() && settings.cluster.seeds.is_empty();
        let node = Self(Arc::new(State {
            settings,
            folder: folder.into(),
            services: SetOnce::new_with(recovered),
        }));
        if must_found {
            node.found(None).await?;
        }
        Ok(node)
    }

    /// This node's part in its cluster, once it is in one.
    pub fn cluster(&self) -> Option<&Cluster> {
        self.0.services.get().map(|services| &services.cluster)
    }

    /// What the node serves its clients with.
    pub fn api(&self) -> NodeApi {
        NodeApi {
            services: self.joined(|services| services.grpc.clone()),
            founder: Arc::new(self.clone()),
        }
    }

    /// What the node serves its peers with.
    pub fn peer_server(&self) -> PeerServer {
        PeerServer(self.joined(|services| PeerService {
            membership: services.cluster.membership,
            catalog: services.cluster.handles.catalog.clone(),
            handlers: services.handlers.clone(),
        }))
    }

    /// Gets the node into a cluster if it is in none, and ends with the reason for which it must exit.
    pub async fn run(&self) -> Error {
        match self.join().await {
            Ok(cluster) => cluster.shutdown.failure().await,
            Err(error) => error,
        }
    }

    /// Hands over the node's leaderships, and ends its clients' calls.
    pub async fn leave(&self) {
        if let Some(cluster) = self.cluster() {
            cluster.health.leave().await;
            cluster.shutdown.stopping.cancel();
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// A handle through which a gateway gets `part` of the services, once there are any.
    pub(crate) fn joined<T: 'static>(&self, part: fn(&Services) -> T) -> Joined<T> {
        let node = self.clone();
        Joined::new(move || node.0.services.get().map(part))
    }

    /// Asks the peers for admission until the node is in a cluster, which it may also found meanwhile.
    async fn join(&self) -> Result<&Cluster> {
        let mut last_obstacle = String::new();
        loop {
            match self.try_to_join().await {
                Err(error) if error.reason != Reason::Unavailable => return Err(error),
                Err(error) if error.message != last_obstacle => {
                    tracing::info!(%error, "waiting to join a cluster");
                    last_obstacle = error.message;
                }
                _ => {}
            }
            tokio::select! {
                services = self.0.services.wait() => return Ok(&services.cluster),
                () = sleep(self.0.settings.cluster.timing.heartbeat) => {}
            }
        }
    }

    async fn try_to_join(&self) -> Result<()> {
        let folder = self.0.folder.lock().await;
        if self.cluster().is_some() {
            return Ok(());
        }
        let (store, membership) = folder.join().await?;
        self.start(store, membership).await
    }

    async fn start(&self, store: Store, membership: Membership) -> Result<()> {
        let services = Services::start(&self.0.settings, store, membership).await?;
        self.0.services.set(services).map_err(|_| error!(Internal, "the node was started twice"))
    }
}

#[tonic::async_trait]
impl Founder for Node {
    async fn found(&self, backup: Option<BackupReader>) -> Result<Uuid> {
        let node = self.clone();
        // On its own task, so that a caller who hangs up cannot leave the node half started.
        spawned(async move {
            let folder = node.0.folder.lock().await;
            if node.cluster().is_some() {
                return Err(error!(NameConflict, "this node is in a cluster already"));
            }
            let restore =
                OptionFuture::from(backup.map(BackupReader::into_restore)).map(Option::transpose);
            let (store, membership) = folder.found(restore).await?;
            node.start(store, membership).await.map(|()| membership.cluster.id)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use runnel_auth::Security;
    use runnel_env::Env;

    use super::*;

    /// A node of the next release calls these during a rolling upgrade, and is called by them.
    #[tokio::test]
    async fn every_released_rpc_is_still_served_under_its_name() {
        let released = "Acquire Admit BackupStep CheckRebuild CommitOffsets CoordinateKafka
            CoordinateMember Discover ListCandidates LocateBatches LocateTime Propose RaftMessage
            ReadActivities ReadArrivals ReadBatches ReadBroker ReadEnd ReadLatest ReadLogs
            ReadPayloads ReadReport ReadState ReadTable ReadTaskProgress Sample StartReaders
            UpdateMember WaitForAppend WaitForRows";
        let folder = tempfile::tempdir().unwrap();
        let env = Env::system();
        let settings = Settings::new(env.clone(), folder.path(), Security::none(&env));
        let node = Node::open(settings).await.unwrap();
        let served = node.0.services.get().unwrap().handlers.names().collect_vec();
        for name in released.split_whitespace() {
            assert!(served.contains(&name), "{name}");
        }
    }
}
