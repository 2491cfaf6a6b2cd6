//! The services behind the gRPC ports, and the ways in which a long call is ended.

use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use runnel_auth::Authorizer;
use runnel_catalog::Caller;
use runnel_cluster::{Recoverer, Scaler, Surveyor};
use runnel_consume::ConsumerGroups;
use runnel_env::Env;
use runnel_error::{Result, error};
use runnel_ingest::Ingest;
use runnel_maintenance::Maintenance;
use runnel_query::Queries;
use runnel_resources::DeclaredResources;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::call::{Acknowledgement, ResponseStream, Writes, acknowledge};

/// The services that gRPC calls reach. Cheap to clone.
#[derive(Clone)]
pub struct Services {
    pub env: Env,
    pub ingest: Ingest,
    pub queries: Queries,
    pub consumer_groups: ConsumerGroups,
    pub resources: DeclaredResources,
    pub maintenance: Maintenance,
    pub authorizer: Authorizer,
    pub surveyor: Surveyor,
    pub scaler: Scaler,
    pub recoverer: Recoverer,
    /// Cancelled when the node stops.
    pub stopping: CancellationToken,
}

impl Services {
    /// Stores a call's writes on this node, until the node stops.
    pub(crate) fn acknowledge<T: Acknowledgement>(
        &self,
        caller: Caller,
        writes: Writes<T>,
    ) -> ResponseStream<T> {
        acknowledge(&self.ingest, caller, self.until_stopping(writes))
    }

    /// Ends a response stream once its caller has lost the SYSTEM privilege.
    pub(crate) fn while_system<T: Send + 'static>(
        &self,
        caller: Caller,
        items: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> ResponseStream<T> {
        let authorizer = self.authorizer.clone();
        self.until_stopping(items.map(move |item| {
            authorizer.recent_rights(&caller)?.require_system()?;
            item
        }))
    }

    /// Ends a stream when the node stops, with an error that tells its client to retry.
    pub(crate) fn until_stopping<T: Send + 'static>(
        &self,
        items: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> ResponseStream<T> {
        let stopping = self.stopping.clone();
        let cut_short = stream::once(async move {
            match stopping.is_cancelled() {
                true => Err(error!(Unavailable, "the node is stopping").into()),
                false => Ok(None),
            }
        });
        let items = items.take_until(self.stopping.clone().cancelled_owned());
        items.chain(cut_short.try_filter_map(future::ok)).boxed()
    }
}
