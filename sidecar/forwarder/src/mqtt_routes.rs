//! Keeps the cluster's routes of MQTT topics, so that devices' messages find their streams during an outage.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use runnel_env::Instant;
use runnel_error::{Result, error, log_failure, spawned};
use runnel_model::{MqttRoute, MqttRoutes};
use runnel_storage::{Durability, Space, Store};
use tokio::time::{sleep, timeout};

use crate::{
    records::{MQTT_ROUTES, NAMESPACE, changes},
    upstream::Upstream,
};

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
/// How long a message without a route waits for the cluster to list a new one.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct RouteCache {
    store: Store,
    upstream: Arc<dyn Upstream>,
    /// `None` until the cluster has first been reached.
    known: Mutex<Option<Arc<MqttRoutes>>>,
    /// Is held during a refresh.
    last: Arc<tokio::sync::Mutex<LastRefresh>>,
}

struct LastRefresh {
    ended: Option<Instant>,
    has_failed: bool,
    stored: Option<Vec<MqttRoute>>,
}

impl RouteCache {
    /// Blocks.
    pub(crate) fn open(store: Store, upstream: Arc<dyn Upstream>) -> Result<Self> {
        let stored: Option<Vec<MqttRoute>> =
            store.records(NAMESPACE, Space::Log).read(MQTT_ROUTES)?;
        let known = Mutex::new(stored.clone().map(|routes| MqttRoutes::from_iter(routes).into()));
        let last =
            tokio::sync::Mutex::new(LastRefresh { ended: None, has_failed: false, stored }).into();
        Ok(Self { store, upstream, known, last })
    }

    /// Fetches the routes in the background, so that they are known even if the link fails before the first message.
    pub(crate) fn prefetch(self: Arc<Self>) {
        tokio::spawn(async move {
            while self.find("").await.is_err() {
                sleep(REFRESH_INTERVAL).await;
            }
        });
    }

    /// Fails if the cluster has never been reached, since the topic might then be put in the wrong stream.
    pub(crate) async fn find(self: &Arc<Self>, topic: &str) -> Result<Option<MqttRoute>> {
        let find = || Some(self.known.lock().as_ref()?.find(topic, &|_| true).cloned());
        let mut found = find();
        if let Ok(mut last) = self.last.clone().try_lock_owned()
            && last.ended.is_none_or(|ended| self.store.env().elapsed(ended) >= REFRESH_INTERVAL)
        {
            let may_answer = !last.has_failed;
            let cache = self.clone();
            let refreshed = spawned(async move {
                let outcome = cache.refresh(&mut last.stored).await;
                last.ended = Some(cache.store.env().now());
                last.has_failed = outcome.is_err();
                log_failure("list the routes of MQTT topics", outcome);
                Ok(())
            });
            if may_answer && matches!(found, Some(None)) {
                let _ = timeout(MESSAGE_TIMEOUT, refreshed).await;
                found = find();
            }
        }
        if found.is_none() {
            let _ = timeout(MESSAGE_TIMEOUT, self.last.lock()).await;
            found = find();
        }
        found.ok_or_else(|| {
            error!(
                Unavailable,
                "the forwarder must reach its cluster once, to learn where MQTT topics go"
            )
        })
    }

    async fn refresh(&self, stored: &mut Option<Vec<MqttRoute>>) -> Result<()> {
        let listed = timeout(REFRESH_TIMEOUT, self.upstream.mqtt_routes()).await;
        let routes = listed.map_err(|_| error!(Unavailable, "the cluster does not answer"))??;
        if stored.as_ref() != Some(&routes) {
            *self.known.lock() = Some(MqttRoutes::from_iter(routes.clone()).into());
            let mut changes = changes();
            changes.write(MQTT_ROUTES, &routes)?;
            self.store.write(changes, Durability::Synced).await?;
            *stored = Some(routes);
        }
        Ok(())
    }
}
