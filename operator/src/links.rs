//! One connection to each cluster, with a stream on which it tells what has changed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt};
use kube::Client;
use parking_lot::Mutex;
use runnel_proto::{ClusterFigures, Owner, WatchRequest, resources_client::ResourcesClient};
use tokio::sync::{broadcast, watch};
use tokio_stream::wrappers::BroadcastStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Endpoint};

use crate::{certificates::Authority, names::ClusterName, secrets::Found};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// A deleted pod's address goes silent rather than refusing, so silence must be noticed.
const SILENCE: Duration = Duration::from_secs(3);
/// Losing one node of several is no news for resources, so another gets this long to answer.
const GRACE: Duration = Duration::from_secs(5);
const EVENT_BACKLOG: usize = 1_024;

#[derive(Debug, Clone)]
pub(crate) enum Event {
    /// The cluster came or went. It may have come back empty, so all its resources are declared again.
    Connection(ClusterName),
    Figures(ClusterName),
    Statuses(Arc<[Owner]>),
    /// Some events were dropped, so anything may have changed.
    Overflow,
}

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

pub(crate) async fn connect(url: String, authority: &Authority) -> anyhow::Result<Channel> {
    let endpoint = Endpoint::from_shared(url)?
        .tls_config(authority.operator_tls()?.timeout(SILENCE))?
        .connect_timeout(SILENCE)
        .http2_keep_alive_interval(SILENCE)
        .keep_alive_timeout(SILENCE);
    Ok(endpoint.connect().await?)
}

struct Link {
    connection: watch::Receiver<Option<Connection>>,
    owners: Owners,
    _task: AbortOnDropHandle<()>,
}

/// The resources that a cluster has told of, which may since have let go.
type Owners = Arc<Mutex<HashSet<Owner>>>;

pub(crate) struct Links {
    client: Client,
    links: Mutex<HashMap<ClusterName, Link>>,
    events: broadcast::Sender<Event>,
}

impl Links {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, links: Mutex::default(), events: broadcast::Sender::new(EVENT_BACKLOG) }
    }

    /// None while the cluster does not answer. The first call starts the attempts to connect.
    pub(crate) fn connection(&self, cluster: &ClusterName) -> Option<Connection> {
        let mut links = self.links.lock();
        let link = links.entry(cluster.clone()).or_insert_with(|| {
            let (state, connection) = watch::channel(None);
            let owners = Owners::default();
            let follower = Follower {
                client: self.client.clone(),
                cluster: cluster.clone(),
                state,
                owners: owners.clone(),
                events: self.events.clone(),
            };
            Link { connection, owners, _task: AbortOnDropHandle::new(tokio::spawn(follower.run())) }
        });
        link.connection.borrow().clone()
    }

    pub(crate) fn owners_of_kind(&self, kind: &str) -> Vec<(ClusterName, Owner)> {
        let mut found = Vec::new();
        for (cluster, link) in &*self.links.lock() {
            let owners = link.owners.lock();
            found.extend(
                owners.iter().filter(|it| it.kind == kind).map(|it| (cluster.clone(), it.clone())),
            );
        }
        found
    }

    /// For an owner that has been released. If it has just been made again, it is declared again.
    pub(crate) fn forget(&self, cluster: &ClusterName, owner: &Owner) {
        if let Some(link) = self.links.lock().get(cluster) {
            link.owners.lock().remove(owner);
        }
        announce(&self.events, Event::Statuses([owner.clone()].into()));
    }

    /// Closes the links to clusters that no longer exist.
    pub(crate) fn retain(&self, exists: impl Fn(&ClusterName) -> bool) {
        for (gone, _) in self.links.lock().extract_if(|cluster, _| !exists(cluster)) {
            announce(&self.events, Event::Connection(gone));
        }
    }

    /// Has the cluster's resources reconciled, as when its spec has changed.
    pub(crate) fn touch(&self, cluster: ClusterName) {
        announce(&self.events, Event::Connection(cluster));
    }

    pub(crate) fn events(&self) -> impl Stream<Item = Event> + use<> {
        BroadcastStream::new(self.events.subscribe()).map(|event| event.unwrap_or(Event::Overflow))
    }
}

fn announce(events: &broadcast::Sender<Event>, event: Event) {
    // A controller that is not listening yet will reconcile everything when it starts.
    let _ = events.send(event);
}

struct Follower {
    client: Client,
    cluster: ClusterName,
    owners: Owners,
    state: watch::Sender<Option<Connection>>,
    events: broadcast::Sender<Event>,
}

impl Follower {
    async fn run(self) {
        let mut failing_since = None;
        loop {
            let error =
                self.follow(&mut failing_since).await.err().map(|error| format!("{error:#}"));
            if failing_since.get_or_insert_with(Instant::now).elapsed() >= GRACE
                && self.state.send_replace(None).is_some()
            {
                tracing::warn!(cluster = %self.cluster, error, "lost the connection");
                announce(&self.events, Event::Connection(self.cluster.clone()));
            } else {
                tracing::debug!(cluster = %self.cluster, error, "cannot connect");
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn follow(&self, failing_since: &mut Option<Instant>) -> anyhow::Result<()> {
        let secret =
            Found::read(&self.client, &self.cluster.namespace, &self.cluster.authority_secret())
                .await?;
        let channel = connect(self.cluster.peer_endpoint(), &secret.authority()?).await?;
        let mut changes = resources(channel.clone()).watch(WatchRequest {}).await?.into_inner();
        while let Some(change) = changes.message().await? {
            let is_back = failing_since.take().is_some();
            let figures = change.cluster.unwrap_or_default();
            let connection = Connection { channel: channel.clone(), figures: figures.clone() };
            match self.state.send_replace(Some(connection)).filter(|_| !is_back) {
                None => {
                    tracing::info!(cluster = %self.cluster, id = figures.id, "connected");
                    announce(&self.events, Event::Connection(self.cluster.clone()));
                }
                Some(before) if before.figures != figures => {
                    announce(&self.events, Event::Figures(self.cluster.clone()))
                }
                Some(_) => {}
            }
            self.owners.lock().extend(change.changed.iter().cloned());
            announce(&self.events, Event::Statuses(change.changed.into()));
        }
        Ok(())
    }
}
