//! Makes the service a [`Destination`], which is how gateways see it.

use std::time::Duration;

use runnel_catalog::Caller;
use runnel_env::Env;
use runnel_error::Result;
use runnel_model::{MqttRoute, MqttTarget, Privilege, StreamName};
use runnel_write::{Destination, Session, StreamDescription};
use uuid::Uuid;

use crate::{service::Ingest, session::WriteSession};

/// Every message needs its route, so only this often is the catalog's leader asked for changes.
const MAX_ROUTE_AGE: Duration = Duration::from_millis(100);

impl Ingest {
    /// The routes to the streams that the caller may write to.
    pub async fn mqtt_routes(&self, caller: &Caller) -> Result<Vec<MqttRoute>> {
        let catalog = self.catalog.current().await?;
        let rights = self.authorizer.rights(caller, &catalog)?;
        Ok(catalog
            .mqtt_routes()
            .filter(|route| rights.has(Privilege::Insert, &route.stream))
            .collect())
    }

    /// A session whose rows all go to one partition of a stream without a key, whoever their writers are.
    pub fn session_with_affinity(&self, caller: Caller, affinity: Uuid) -> WriteSession {
        WriteSession::new(self.clone(), caller, Some(affinity))
    }
}

impl Destination for Ingest {
    fn env(&self) -> &Env {
        &self.env
    }

    async fn describe(&self, caller: &Caller, name: &StreamName) -> Result<StreamDescription> {
        let catalog = self.catalog.current().await?;
        let rights = self.authorizer.rights(caller, &catalog)?;
        if !rights.may_know_of(name) {
            // Either privilege would do. The refusal names the one that a writer needs.
            rights.require(Privilege::Insert, name)?;
        }
        let stream = catalog.write_target(name);
        Ok(StreamDescription {
            schema: stream.map(|stream| stream.layout.schema.clone()),
            precision: catalog.cluster().precision,
            may_be_outdated: false,
            refuses_new_columns: stream.is_some_and(|stream| stream.refuses_new_columns()),
            input: stream.map(|stream| stream.input.clone()).unwrap_or_default(),
        })
    }

    async fn mqtt_target(&self, caller: &Caller, topic: &str) -> Result<MqttTarget> {
        let now = self.env.now();
        let catalog =
            self.catalog.current_as_of(now.checked_sub(MAX_ROUTE_AGE).unwrap_or(now)).await?;
        catalog.mqtt_target(topic, &self.authorizer.rights(caller, &catalog)?)
    }

    fn session(&self, caller: Caller) -> impl Session + use<> {
        WriteSession::new(self.clone(), caller, None)
    }
}
