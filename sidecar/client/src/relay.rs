use std::{
    future::poll_fn,
    time::{Duration, Instant},
};

use futures::Stream;
use runnel_model::MqttRoute;
use runnel_proto::{ListMqttRoutesRequest, Reason, WriteRequest, WriteResponse};
use tonic::{
    Status, Streaming,
    body::Body,
    codegen::{
        Service,
        http::{Request, Response, header::AUTHORIZATION},
    },
};

use crate::{
    client::{Client, Description, Output},
    connection::Connection,
    error::{Error, Result},
    nodes::Nodes,
    options::ConnectOptions,
};

/// A forwarder's client of its cluster. It never retries, because the forwarder does that itself.
/// It is not part of the client's public API.
#[derive(Debug, Clone)]
pub struct Relay(Client);

impl Relay {
    /// Does not connect yet, so that a forwarder can start while its cluster is down.
    pub fn new(options: ConnectOptions) -> Result<Self> {
        Ok(Self(Client { connection: Connection::new(Nodes::new(options)?, Duration::ZERO) }))
    }

    pub async fn describe(&self, stream: &str) -> Result<Description> {
        self.0.describe(stream).await
    }

    pub async fn mqtt_routes(&self) -> Result<Vec<MqttRoute>> {
        let connection = &self.0.connection;
        let list =
            || async { connection.streams().list_mqtt_routes(ListMqttRoutesRequest {}).await };
        let routes = connection.retrying(list).await?.routes;
        Ok(routes.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?)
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
        Ok(self.0.connection.writes().write(requests).await?.into_inner())
    }

    /// Converts the status of a write that started at `began`. If the node was unavailable, the
    /// next call goes to another one.
    pub fn failure(&self, began: Instant, status: &Status) -> Error {
        self.0.connection.failure(began, status)
    }

    /// Proxies any gRPC call, with the relay's login in place of the caller's. Fails if the cluster
    /// is unavailable or refuses that login.
    pub async fn proxy(&self, mut request: Request<Body>) -> Result<Response<Body>> {
        let began = Instant::now();
        let mut transport = self.0.connection.nodes.transport();
        request.headers_mut().remove(AUTHORIZATION);
        let call = async {
            poll_fn(|context| Service::<Request<Body>>::poll_ready(&mut transport, context))
                .await?;
            transport.call(request).await
        };
        let mut response =
            call.await.map_err(|cause| self.failure(began, &Status::from_error(cause.into())))?;
        // Flight's handshake echoes this header, which would show the caller the relay's password.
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
