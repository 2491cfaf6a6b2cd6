//! Accepts connections, and hands each request to the code for its API key.

use std::{pin::pin, sync::Arc};

use futures::{StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream::FuturesOrdered};
use kafka_protocol::messages::ApiKey;
use runnel_auth::Authenticator;
use runnel_cluster::Joined;
use runnel_error::{Result, error};
use runnel_kafka::request::Request;
use runnel_listener::{
    Connection, ConnectionState, Port, Reservation, ResourceLimits, accept, serve_each,
};
use tokio::{io::AsyncWrite, net::TcpListener};
use tracing::Instrument;

use crate::{
    call::{Call, Services},
    frames::{self, Frame, Response},
    login::Login,
    metadata,
    produce::{self, FallbackProducer},
    typed::Sessions,
};

/// The produce requests of one connection that may be in flight.
const PIPELINED_REQUESTS: usize = 8;

/// Serves Kafka clients. It closes the connections that come before the node has joined a cluster.
pub async fn serve(
    services: Joined<Services>,
    listener: TcpListener,
    authenticator: Authenticator,
    limits: Arc<ResourceLimits>,
) -> Result<()> {
    let security = authenticator.security().clone();
    let connections = accept(listener, Port::Clients { alpn: &[] }, security, limits);
    serve_each(connections, |connection| {
        let span = tracing::debug_span!("kafka", source = %connection.state.source);
        serve_connection(services.clone(), authenticator.clone(), connection)
            .inspect_err(|error| tracing::debug!(%error, "closed a Kafka connection"))
            .instrument(span)
    })
    .await;
    Ok(())
}

/// Serves one connection until it closes, or the node stops.
async fn serve_connection(
    services: Joined<Services>,
    authenticator: Authenticator,
    socket: Connection,
) -> Result<()> {
    let services = services.get()?;
    let connection = socket.state.clone();
    if connection.lacks_tls {
        return Err(error!(Invalid, "this node wants TLS; set security.protocol to SASL_SSL"));
    }
    let (input, mut output) = tokio::io::split(socket);
    let mut frames = pin!(frames::read(input, connection.clone()));
    let mut session = Session {
        login: Login::new(authenticator, &connection)?,
        fallback_producer: FallbackProducer::new(&services.env),
        services,
        connection,
        sessions: Sessions::new(),
        producing: FuturesOrdered::new(),
    };
    let stopping = session.services.stopping.clone();
    loop {
        let can_pipeline = session.producing.len() < PIPELINED_REQUESTS;
        tokio::select! {
            frame = frames.try_next(), if can_pipeline => match frame? {
                Some(frame) => session.handle_frame(frame, &mut output).await?,
                None => return session.finish_producing(&mut output).await,
            },
            Some(response) = session.producing.next() => response?.send(&mut output).await?,
            () = stopping.cancelled() => return session.finish_producing(&mut output).await,
        }
    }
}

/// The state of one connection.
struct Session {
    services: Services,
    connection: Arc<ConnectionState>,
    login: Login,
    fallback_producer: FallbackProducer,
    sessions: Sessions,
    /// The responses to the produce requests that are in flight, in order.
    producing: FuturesOrdered<BoxFuture<'static, Result<Response>>>,
}

impl Session {
    async fn handle_frame(
        &mut self,
        frame: Frame,
        output: &mut (impl AsyncWrite + Unpin),
    ) -> Result<()> {
        let (request, reservation) = match frame {
            Frame::Whole(token, _) if self.login.expects_raw_token() => {
                let response = self.login.handle_raw_token(&token, &self.connection).await?;
                return response.send(output).await;
            }
            Frame::Whole(frame, reservation) => (Request::open(frame)?, reservation),
            Frame::Oversized(start) => {
                self.finish_producing(output).await?;
                return produce::refuse_oversized(start)?.send(output).await;
            }
        };
        if request.key == ApiKey::Produce {
            let call = Call::new(&self.services, &self.connection, self.login.caller()?)?;
            self.producing.push_back(
                call.produce(request, reservation, &mut self.fallback_producer, &mut self.sessions)
                    .await?,
            );
            return Ok(());
        }
        self.finish_producing(output).await?;
        match request.key {
            ApiKey::ApiVersions => metadata::api_versions(&request)?.send(output).await,
            ApiKey::SaslHandshake => self.login.handshake(&request)?.send(output).await,
            ApiKey::SaslAuthenticate => {
                let (response, outcome) =
                    self.login.authenticate(&request, &self.connection).await?;
                response.send(output).await.and(outcome)
            }
            _ => {
                let call = Call::new(&self.services, &self.connection, self.login.caller()?)?;
                call.dispatch(&request, &reservation).await?.send(output).await
            }
        }
    }

    async fn finish_producing(&mut self, output: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        while let Some(response) = self.producing.next().await {
            response?.send(output).await?;
        }
        Ok(())
    }
}

impl Call<'_> {
    /// Serves a request that needs a login, other than `Produce`.
    #[tracing::instrument(level = "debug", name = "request", skip_all, fields(api = ?request.key))]
    async fn dispatch(self, request: &Request, reservation: &Reservation) -> Result<Response> {
        match request.key {
            ApiKey::Metadata => {
                let (response, reservation) =
                    self.metadata(request.message()?, request.version, reservation).await?;
                Ok(Response::to(request, &response)?.with_reservation(reservation))
            }
            ApiKey::FindCoordinator => {
                Response::to(request, &self.find_coordinator(&request.message()?).await)
            }
            ApiKey::InitProducerId => Response::to(
                request,
                &produce::init_producer_id(&self.services.env, &request.message()?),
            ),
            ApiKey::Fetch => {
                let (response, reservation) = self.fetch(request.message()?, reservation).await?;
                Ok(Response::to(request, &response)?.with_reservation(reservation))
            }
            ApiKey::ListOffsets => {
                Response::to(request, &self.list_offsets(request.message()?).await?)
            }
            ApiKey::OffsetCommit => {
                Response::to(request, &self.commit_offsets(request.message()?).await)
            }
            ApiKey::OffsetFetch => Response::to(
                request,
                &self.fetch_offsets(request.message()?, request.version).await,
            ),
            ApiKey::JoinGroup => {
                Response::to(request, &self.join(request.message()?, request).await)
            }
            ApiKey::SyncGroup => Response::to(request, &self.sync(request.message()?).await),
            ApiKey::Heartbeat => Response::to(request, &self.heartbeat(request.message()?).await),
            ApiKey::LeaveGroup => Response::to(request, &self.leave(request.message()?).await),
            ApiKey::DescribeGroups => {
                Response::to(request, &self.describe_groups(request.message()?).await)
            }
            ApiKey::ListGroups => Response::to(request, &self.list_groups().await?),
            ApiKey::DeleteGroups => {
                Response::to(request, &self.delete_groups(request.message()?).await)
            }
            ApiKey::CreateTopics => {
                Response::to(request, &self.create_topics(request.message()?).await)
            }
            ApiKey::DeleteTopics => {
                Response::to(request, &self.delete_topics(request.message()?).await)
            }
            ApiKey::DescribeConfigs => {
                Response::to(request, &self.describe_configs(request.message()?).await?)
            }
            ApiKey::AlterConfigs => {
                Response::to(request, &self.alter_configs(request.message()?).await)
            }
            ApiKey::IncrementalAlterConfigs => {
                Response::to(request, &self.alter_some_configs(request.message()?).await)
            }
            other => Err(error!(Internal, "{other:?} has no handler")),
        }
    }
}
