//! What the client, its writers and its consumers share: the gRPC stubs, and retries with
//! failover.

use std::{
    error::Error as _,
    iter,
    sync::Arc,
    time::{Duration, Instant},
};

use runnel_proto::{
    connectors_client::ConnectorsClient, consumers_client::ConsumersClient,
    resources_client::ResourcesClient, streams_client::StreamsClient,
};
use tonic::{Response, Status};

use crate::{
    error::{Error, Result},
    nodes::{Nodes, Transport},
    retry::Retry,
};

#[derive(Debug, Clone)]
pub(crate) struct Connection {
    pub(crate) nodes: Arc<Nodes>,
    /// How long a call is retried, counted from its first failure.
    retry_timeout: Duration,
}

impl Connection {
    pub(crate) fn new(nodes: Nodes, retry_timeout: Duration) -> Self {
        Self { nodes: Arc::new(nodes), retry_timeout }
    }

    pub(crate) fn with_retry_timeout(self, retry_timeout: Duration) -> Self {
        Self { retry_timeout, ..self }
    }

    pub(crate) fn streams(&self) -> StreamsClient<Transport> {
        StreamsClient::new(self.nodes.transport()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn writes(&self) -> StreamsClient<Transport> {
        StreamsClient::new(self.nodes.eager_transport())
    }

    pub(crate) fn consumers(&self) -> ConsumersClient<Transport> {
        ConsumersClient::new(self.nodes.eager_transport()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn connectors(&self) -> ConnectorsClient<Transport> {
        ConnectorsClient::new(self.nodes.eager_transport()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn resources(&self) -> ResourcesClient<Transport> {
        ResourcesClient::new(self.nodes.transport()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn retry(&self) -> Retry {
        Retry::new(self.retry_timeout, self.nodes.authorization.clone())
    }

    /// Like [`Self::retry`], but gives up after `limit` at the latest.
    pub(crate) fn retry_within(&self, limit: Duration) -> Retry {
        Retry::new(self.retry_timeout.min(limit), self.nodes.authorization.clone())
    }

    /// Makes a call, and retries it while the cluster is unavailable. The call must be idempotent.
    pub(crate) async fn retrying<T, F>(&self, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut retry = self.retry();
        loop {
            let began = Instant::now();
            match call().await {
                Ok(answer) => {
                    retry.succeeded();
                    return Ok(answer.into_inner());
                }
                Err(status) => retry.after(self.failure(began, &status)).await?,
            }
        }
    }

    /// Converts the reply to a call that is not retried.
    pub(crate) fn answer<T>(&self, reply: Result<Response<T>, Status>) -> Result<T> {
        reply.map(Response::into_inner).map_err(|status| self.error(&status))
    }

    /// Converts the status of a call that started at `began`. If the node was unavailable, the next
    /// call goes to another one.
    pub(crate) fn failure(&self, began: Instant, status: &Status) -> Error {
        let error = self.error(status);
        if matches!(error, Error::Unreachable { .. }) {
            let mut causes = iter::successors(status.source(), |&cause| cause.source());
            let was_silent =
                causes.any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_timeout));
            self.nodes.fail_over(began, was_silent);
        }
        error
    }

    pub(crate) fn error(&self, status: &Status) -> Error {
        Error::from_status(&self.nodes.options.address, status)
    }
}
