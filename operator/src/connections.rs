//! The operator's connection to each cluster.
//!
//! The operator holds one `Watch` stream to the peer port of each cluster. On it the cluster names
//! the resources whose status has changed, so the operator never has to poll them. Each report
//! becomes a [`Change`], which the controllers turn into reconciles.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt};
use kube::Client;
use parking_lot::Mutex;
use runnel_certificates::authority::Authority;
use runnel_proto::{ClusterFigures, Owner, WatchRequest, resources_client::ResourcesClient};
use tokio::sync::{broadcast, watch};
use tokio_stream::wrappers::BroadcastStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Endpoint};

use crate::{names::ClusterName, secrets::reader::SecretReader};

const RECONNECT_DELAY: Duration = Duration::from_millis(500);
/// The address of a deleted pod drops packets instead of refusing them, so only a timeout detects
/// it.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(3);
/// After the stream breaks, the cluster counts as connected for this long while another node is
/// tried. The loss of one node of several should not show in the status of every resource.
const RECONNECT_GRACE: Duration = Duration::from_secs(5);
const MAX_QUEUED_CHANGES: usize = 1_024;

/// A reason to reconcile some resources.
#[derive(Debug, Clone)]
pub(crate) enum Change {
    /// The cluster was connected, lost, edited or deleted. All its resources are declared again,
    /// so a cluster that has come back empty gets its definitions.
    Cluster(ClusterName),
    /// The cluster's own figures have changed.
    Figures(ClusterName),
    /// The statuses of these resources have changed.
    Statuses(Arc<[Owner]>),
    /// The subscriber fell behind and missed some changes, so anything may have changed.
    Overflow,
}

/// A channel to one of a cluster's nodes, and the figures that it last reported.
#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) channel: Channel,
    pub(crate) figures: ClusterFigures,
}

impl Connection {
    pub(crate) fn resources(&self) -> ResourcesClient<Channel> {
        resources(self.channel.clone())
    }
}

fn resources(channel: Channel) -> ResourcesClient<Channel> {
    ResourcesClient::new(channel).max_decoding_message_size(usize::MAX)
}

/// Connects to a peer port, with a client certificate from the cluster's `authority`.
pub(crate) async fn connect(url: String, authority: &Authority) -> anyhow::Result<Channel> {
    let endpoint = Endpoint::from_shared(url)?
        .tls_config(authority.operator_tls()?.timeout(NETWORK_TIMEOUT))?
        .connect_timeout(NETWORK_TIMEOUT)
        .http2_keep_alive_interval(NETWORK_TIMEOUT)
        .keep_alive_timeout(NETWORK_TIMEOUT);
    Ok(endpoint.connect().await?)
}

/// The resources that a cluster has reported. Some may have been released since.
type Owners = Arc<Mutex<HashSet<Owner>>>;

/// The results of a running [`Watcher`]. Dropping the handle stops it.
struct WatcherHandle {
    connection: watch::Receiver<Option<Connection>>,
    owners: Owners,
    _task: AbortOnDropHandle<()>,
}

/// The connections to all clusters.
pub(crate) struct Connections {
    client: Client,
    watchers: Mutex<HashMap<ClusterName, WatcherHandle>>,
    changes: broadcast::Sender<Change>,
}

impl Connections {
    pub(crate) fn new(client: Client) -> Self {
        Self {
            client,
            watchers: Mutex::default(),
            changes: broadcast::Sender::new(MAX_QUEUED_CHANGES),
        }
    }

    /// Returns `None` while the cluster does not answer. The first call for a cluster starts
    /// connecting to it.
    pub(crate) fn get(&self, cluster: &ClusterName) -> Option<Connection> {
        let mut watchers = self.watchers.lock();
        let handle = watchers.entry(cluster.clone()).or_insert_with(|| {
            let (sender, connection) = watch::channel(None);
            let owners = Owners::default();
            let watcher = Watcher {
                client: self.client.clone(),
                cluster: cluster.clone(),
                connection: sender,
                owners: owners.clone(),
                changes: self.changes.clone(),
            };
            WatcherHandle {
                connection,
                owners,
                _task: AbortOnDropHandle::new(tokio::spawn(watcher.run())),
            }
        });
        handle.connection.borrow().clone()
    }

    /// Every resource of this kind that a cluster has reported, with that cluster.
    pub(crate) fn owners_of_kind(&self, kind: &str) -> Vec<(ClusterName, Owner)> {
        let mut found = Vec::new();
        for (cluster, handle) in &*self.watchers.lock() {
            let owners = handle.owners.lock();
            let of_kind = owners.iter().filter(|owner| owner.kind == kind);
            found.extend(of_kind.map(|owner| (cluster.clone(), owner.clone())));
        }
        found
    }

    /// Forgets an owner that has been released. It also triggers a reconcile, so that a resource
    /// which was created again in the meantime is declared again.
    pub(crate) fn forget(&self, cluster: &ClusterName, owner: &Owner) {
        if let Some(handle) = self.watchers.lock().get(cluster) {
            handle.owners.lock().remove(owner);
        }
        announce(&self.changes, Change::Statuses([owner.clone()].into()));
    }

    /// Closes the connections to clusters that no longer exist.
    pub(crate) fn retain(&self, exists: impl Fn(&ClusterName) -> bool) {
        for (deleted, _) in self.watchers.lock().extract_if(|cluster, _| !exists(cluster)) {
            announce(&self.changes, Change::Cluster(deleted));
        }
    }

    /// Triggers a reconcile of the cluster and of all its resources.
    pub(crate) fn reconcile_all(&self, cluster: ClusterName) {
        announce(&self.changes, Change::Cluster(cluster));
    }

    /// Subscribes to the changes of all clusters, from now on.
    pub(crate) fn changes(&self) -> impl Stream<Item = Change> + use<> {
        BroadcastStream::new(self.changes.subscribe())
            .map(|change| change.unwrap_or(Change::Overflow))
    }
}

fn announce(changes: &broadcast::Sender<Change>, change: Change) {
    // Sending fails only if no controller has subscribed yet, and each reconciles everything when
    // it starts.
    let _ = changes.send(change);
}

/// The task that keeps one cluster's `Watch` stream open.
struct Watcher {
    client: Client,
    cluster: ClusterName,
    owners: Owners,
    connection: watch::Sender<Option<Connection>>,
    changes: broadcast::Sender<Change>,
}

impl Watcher {
    async fn run(self) {
        let mut failing_since = None;
        loop {
            let error =
                self.watch(&mut failing_since).await.err().map(|error| format!("{error:#}"));
            if failing_since.get_or_insert_with(Instant::now).elapsed() >= RECONNECT_GRACE
                && self.connection.send_replace(None).is_some()
            {
                tracing::warn!(cluster = %self.cluster, error, "lost the connection");
                announce(&self.changes, Change::Cluster(self.cluster.clone()));
            } else {
                tracing::debug!(cluster = %self.cluster, error, "cannot connect");
            }
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    /// Connects, and announces the cluster's reports until the stream ends. A report clears
    /// `failing_since`.
    async fn watch(&self, failing_since: &mut Option<Instant>) -> anyhow::Result<()> {
        let secret = SecretReader::fetch(
            &self.client,
            &self.cluster.namespace,
            &self.cluster.authority_secret(),
        )
        .await?;
        let channel = connect(self.cluster.peer_endpoint(), &secret.authority()?).await?;
        let mut reports = resources(channel.clone()).watch(WatchRequest {}).await?.into_inner();
        while let Some(report) = reports.message().await? {
            let has_reconnected = failing_since.take().is_some();
            let figures = report.cluster.unwrap_or_default();
            let connection = Connection { channel: channel.clone(), figures: figures.clone() };
            match self.connection.send_replace(Some(connection)).filter(|_| !has_reconnected) {
                None => {
                    tracing::info!(cluster = %self.cluster, id = figures.id, "connected");
                    announce(&self.changes, Change::Cluster(self.cluster.clone()));
                }
                Some(before) if before.figures != figures => {
                    announce(&self.changes, Change::Figures(self.cluster.clone()))
                }
                Some(_) => {}
            }
            self.owners.lock().extend(report.changed.iter().cloned());
            announce(&self.changes, Change::Statuses(report.changed.into()));
        }
        Ok(())
    }
}
