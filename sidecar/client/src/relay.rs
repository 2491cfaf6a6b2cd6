use std::{
    future::poll_fn,
    time::{Duration, Instant},
};

use futures::Stream;
use runnel_proto::{WriteRequest, WriteResponse};
use tonic::{
    Status, Streaming,
    body::Body,
    codegen::{
        Service,
        http::{Request, Response, header::AUTHORIZATION},
    },
};

use crate::{Client, ConnectOptions, Description, Error, Output, Reason, Result, nodes::Nodes};

/// A forwarder's way to its cluster. It tries each thing once, and is no part of the client's API.
#[derive(Debug, Clone)]
pub struct Relay(Client);

impl Relay {
    /// Needs no answer from the cluster.
    pub fn new(options: ConnectOptions) -> Result<Self> {
        Ok(Self(Client::of(Nodes::new(options)?).with_patience(Duration::ZERO)))
    }

    pub async fn describe(&self, stream: &str) -> Result<Description> {
        self.0.describe(stream).await
    }

    pub async fn execute(
        &self,
        statements: &str,
        database: &str,
    ) -> Result<impl Stream<Item = Result<Output>> + use<>> {
        self.0.execute(statements, Some(database)).await
    }

    pub async fn write(
        &self,
        requests: impl Stream<Item = WriteRequest> + Send + 'static,
    ) -> Result<Streaming<WriteResponse>, Status> {
        Ok(self.0.streams().write(requests).await?.into_inner())
    }

    /// The error of a write that `began` then. If its node was not up to it, the next tries another.
    pub fn failure(&self, began: Instant, status: &Status) -> Error {
        self.0.failure(began, status)
    }

    /// Makes any gRPC call under the relay's own login. Fails if the call does not get through.
    pub async fn pass(&self, mut request: Request<Body>) -> Result<Response<Body>> {
        let (began, mut transport) = (Instant::now(), self.0.nodes.transport());
        request.headers_mut().remove(AUTHORIZATION);
        let call = async {
            poll_fn(|context| Service::<Request<Body>>::poll_ready(&mut transport, context))
                .await?;
            transport.call(request).await
        };
        let mut response =
            call.await.map_err(|cause| self.failure(began, &Status::from_error(cause.into())))?;
        // Flight's handshake echoes it, and with it the password.
        response.headers_mut().remove(AUTHORIZATION);
        match Status::from_header_map(response.headers()) {
            Some(status)
                if matches!(
                    Reason::of(&status),
                    Some(Reason::Unavailable | Reason::Unauthenticated)
                ) =>
            {
                Err(self.failure(began, &status))
            }
            _ => Ok(response.map(Body::new)),
        }
    }
}
