//! Makes the service a [`Destination`], which is how gateways see it.

use runnel_catalog::Caller;
use runnel_env::Env;
use runnel_error::Result;
use runnel_model::{Privilege, StreamName};
use runnel_write::{Destination, Session, StreamDescription};

use crate::{service::Ingest, session::WriteSession};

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

    fn session(&self, caller: Caller) -> impl Session + use<> {
        WriteSession::new(self.clone(), caller)
    }
}
