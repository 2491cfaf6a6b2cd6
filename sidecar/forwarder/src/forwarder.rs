//! Opens a forwarder, and gives the gateways their handle to it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use runnel_auth::{Authenticator, Security};
use runnel_client::{ConnectOptions, Relay};
use runnel_cluster::ForwarderIdentity;
use runnel_env::Env;
use runnel_error::{Result, blocking, spawned};
use runnel_model::time::Precision;
use runnel_proto::{BufferFigures, Selection, SetAsideBatch, Tally};
use runnel_storage::{Folder, OpenEngine, Options, Store};
use runnel_write::WriteBudget;

use crate::{
    buffer::Buffer, mqtt_routes::RouteCache, schemas::Schemas, sender::Sender, upstream::Upstream,
};

/// Who must have a batch before the application is told that it is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Acknowledge {
    /// The forwarder's own disk, so writes go on through an outage.
    Local,
    /// The cluster, so nothing is lost with the forwarder's disk.
    Cluster,
}

/// What a forwarder is started with.
pub struct ForwardSettings {
    /// The data folder.
    pub data: PathBuf,
    /// The cluster to forward to, and the login to use there.
    pub cluster: ConnectOptions,
    pub acknowledge: Acknowledge,
    /// The limit on the batches that are waiting and those that are set aside, together.
    pub buffer_bytes: u64,
    /// The precision of times, until the cluster has reported its own.
    pub precision: Precision,
    /// How long the forwarder goes on sending after it is told to stop.
    pub drain_timeout: Duration,
    /// The TLS and the password of the forwarder's own ports.
    pub security: Security,
    pub env: Env,
}

/// A forwarder. Gateways write to it as a [`runnel_write::Destination`]. Cheap to clone.
#[derive(Clone)]
pub struct Forwarder {
    pub(crate) settings: Arc<ForwardSettings>,
    pub(crate) buffer: Arc<Buffer>,
    pub(crate) schemas: Arc<Schemas>,
    pub(crate) mqtt_routes: Arc<RouteCache>,
    pub(crate) sender: Arc<Sender>,
    relay: Relay,
    pub(crate) upstream: Arc<dyn Upstream>,
    pub(crate) write_budget: WriteBudget,
}

impl Forwarder {
    /// Opens or creates the data folder. The cluster need not be reachable.
    pub async fn open(settings: ForwardSettings) -> Result<Self> {
        Self::open_with(settings, None, |relay| Arc::new(relay.clone())).await
    }

    /// Like [`Self::open`], but the buffer is kept in `engine` if that is given, and sent through what
    /// `upstream` makes of the connection.
    pub async fn open_with(
        settings: ForwardSettings,
        engine: Option<Arc<dyn OpenEngine>>,
        upstream: impl FnOnce(&Relay) -> Arc<dyn Upstream>,
    ) -> Result<Self> {
        let relay = Relay::new(settings.cluster.clone())?;
        let upstream = upstream(&relay);
        let env = settings.env.clone();
        // These are small, because every pod has a forwarder of its own.
        let options = Options {
            memtable_bytes: 4 << 20,
            cache_bytes: 1 << 20,
            segment_bytes: 16 << 20,
            reserve_bytes: 32 << 20,
            ballast_bytes: 16 << 20,
            engine,
            env: env.clone(),
            ..Options::default()
        };
        let path = settings.data.clone();
        let open_store = move || {
            let folder = Folder::open(&path)?;
            let ForwarderIdentity { writer } = ForwarderIdentity::read(&options.env, &folder)?;
            Ok((Store::open(folder, options)?, writer))
        };
        let (store, writer) = blocking(&env, open_store).await?;
        runnel_migration::migrate_forwarder(&store).await?;

        blocking(&env, move || {
            let buffer = Arc::new(Buffer::open(store.clone(), settings.buffer_bytes)?);
            Ok(Self {
                mqtt_routes: RouteCache::open(store.clone(), upstream.clone())?.into(),
                schemas: Schemas::open(store, upstream.clone(), settings.precision)?.into(),
                sender: Sender::new(buffer.clone(), upstream.clone(), writer).into(),
                upstream,
                relay,
                buffer,
                settings: settings.into(),
                write_budget: WriteBudget::default(),
            })
        })
        .await
    }

    /// Keeps learning where MQTT topics go. Never returns.
    pub async fn follow_mqtt_routes(&self) {
        self.mqtt_routes.follow(&self.schemas).await;
    }

    /// The data folder.
    pub fn folder(&self) -> &Path {
        &self.settings.data
    }

    /// Checks the logins on the forwarder's own ports.
    pub fn authenticator(&self) -> Authenticator {
        let user = self.settings.cluster.login.as_ref().map(|login| login.user.clone());
        Authenticator::Forwarder { security: self.settings.security.clone(), user }
    }

    /// The connection to the cluster, for the calls that are passed on and not buffered.
    pub fn relay(&self) -> &Relay {
        &self.relay
    }

    /// What the buffer holds, and why it is not draining if it is not.
    pub async fn figures(&self) -> Result<BufferFigures> {
        let figures = self.buffer.figures().await?;
        Ok(BufferFigures { problem: self.sender.problem(), ..figures })
    }

    /// One page of the batches that are set aside, oldest first, from the one after `after_id`.
    pub async fn list_set_aside(&self, after_id: u64) -> Result<Vec<SetAsideBatch>> {
        Ok(self.buffer.list_set_aside(after_id).await?.into_iter().map(Into::into).collect())
    }

    /// Queues batches that are set aside again. It runs to its end even if the caller goes away.
    pub async fn resend(&self, selection: Selection) -> Result<Tally> {
        Ok(spawned(self.buffer.clone().resend(selection)).await?.into())
    }

    /// Deletes batches that are set aside. It runs to its end even if the caller goes away.
    pub async fn discard(&self, selection: Selection) -> Result<Tally> {
        Ok(spawned(self.buffer.clone().discard(selection)).await?.into())
    }
}
