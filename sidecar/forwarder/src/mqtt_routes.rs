//! Keeps the cluster's routes of MQTT topics, so that devices' messages find their streams during an outage.

use std::{sync::Arc, time::Duration};

use runnel_error::{Result, error, log_failure};
use runnel_model::{MqttRoute, MqttRoutes, MqttTarget};
use runnel_storage::{Durability, Space, Store};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    records::{MQTT_ROUTES, NAMESPACE, changes},
    schemas::Schemas,
    upstream::Upstream,
};

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);
/// At one refresh in this many, the streams' input settings are fetched even if no route has changed.
const REFRESHES_PER_DESCRIPTION: u64 = 30;

pub(crate) struct RouteCache {
    store: Store,
    upstream: Arc<dyn Upstream>,
    /// `None` until the cluster has first been reached.
    known: watch::Sender<Option<Known>>,
}

struct Known {
    listed: Vec<MqttRoute>,
    tree: MqttRoutes,
}

impl From<Vec<MqttRoute>> for Known {
    fn from(listed: Vec<MqttRoute>) -> Self {
        Self { tree: listed.iter().cloned().collect(), listed }
    }
}

impl RouteCache {
    /// Blocks.
    pub(crate) fn open(store: Store, upstream: Arc<dyn Upstream>) -> Result<Self> {
        let stored: Option<Vec<MqttRoute>> =
            store.records(NAMESPACE, Space::Log).read(MQTT_ROUTES)?;
        Ok(Self { store, upstream, known: watch::Sender::new(stored.map(Known::from)) })
    }

    /// Fails if the cluster has never been reached, since the topic might then be put in the wrong stream.
    pub(crate) async fn target(&self, topic: &str) -> Result<MqttTarget> {
        let mut known = self.known.subscribe();
        let known = timeout(2 * REFRESH_INTERVAL, known.wait_for(Option::is_some)).await;
        let Ok(Ok(Some(Known { listed, tree }))) = known.as_ref().map(|known| known.as_deref())
        else {
            return Err(error!(
                Unavailable,
                "the forwarder must reach its cluster once, to learn where MQTT topics go"
            ));
        };
        Ok(match (MqttTarget::of(topic, tree.find(topic, &|_| true))?, listed.first()) {
            // The forwarder's user is known to be allowed to write there.
            (MqttTarget::Nowhere(_), Some(route)) => MqttTarget::Nowhere(route.stream.clone()),
            (target, _) => target,
        })
    }

    /// Keeps the routes up to date. Never returns.
    pub(crate) async fn follow(&self, schemas: &Arc<Schemas>) {
        for round in 0_u64.. {
            let outcome = timeout(REFRESH_TIMEOUT, self.upstream.mqtt_routes()).await;
            let refreshed = async {
                let routes =
                    outcome.map_err(|_| error!(Unavailable, "the cluster does not answer"))??;
                self.adopt(routes, schemas, round.is_multiple_of(REFRESHES_PER_DESCRIPTION)).await
            };
            log_failure("list the routes of MQTT topics", refreshed.await);
            sleep(REFRESH_INTERVAL).await;
        }
    }

    /// A route is used only once its stream's input settings are known, or its payloads would be misread.
    async fn adopt(
        &self,
        routes: Vec<MqttRoute>,
        schemas: &Arc<Schemas>,
        describes_anyway: bool,
    ) -> Result<()> {
        let has_changed = self.known.borrow().as_ref().is_none_or(|known| known.listed != routes);
        for route in routes.iter().filter(|_| has_changed || describes_anyway) {
            schemas
                .latest(&route.stream)
                .await?
                .ok_or_else(|| error!(Unavailable, "{} is not described yet", route.stream))?;
        }
        if has_changed {
            let mut changes = changes();
            changes.write(MQTT_ROUTES, &routes)?;
            self.store.write(changes, Durability::Synced).await?;
            self.known.send_replace(Some(routes.into()));
        }
        Ok(())
    }
}
