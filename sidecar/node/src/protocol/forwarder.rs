//! A forwarder's listeners. It answers what a write needs itself, and passes all else to its cluster.

use std::sync::Arc;

use axum::{
    extract::{Request as HttpRequest, State},
    middleware,
    response::Response as HttpResponse,
    routing::post,
};
use futures::future::{self, try_join3};
use runnel_model::limits;
use runnel_proto::{
    BufferFigures, DescribeRequest, DescribeResponse, InspectRequest, ListSetAsideRequest,
    ListSetAsideResponse, Selection, Tally,
    buffer_server::{Buffer, BufferServer},
};
use tokio::net::TcpListener;
use tonic::{Request, Response, Status, body::Body, codec::Codec, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::{
    Replies, Reply, Writes, acknowledge,
    capacity::Capacity,
    connection::{Port, accept},
    flight,
    guard::guard_grpc,
    http,
    messages::{DO_PUT, WRITE, opened_write},
    opened,
    room::Share,
    server::{failed, server, standard_services},
    streams,
};
use crate::{
    Error, Forwarder,
    access::Caller,
    error::{Result, error, spawned},
    write::Destination,
};

pub struct ForwarderListeners {
    /// For gRPC and Flight.
    pub grpc: TcpListener,
    pub http: TcpListener,
    /// For `/metrics` alone, with no TLS and no login.
    pub metrics: Option<TcpListener>,
}

/// Serves until `stop` ends, and then drains. Fails if rows are still waiting after that.
pub async fn serve_forwarder(
    forwarder: Forwarder,
    listeners: ForwarderListeners,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let capacity = Arc::new(Capacity::default());
    let served = try_join3(
        serve_clients(&forwarder, listeners.grpc, capacity.clone()),
        http::serve_forwarder(&forwarder, listeners.http, capacity.clone()),
        http::serve_metrics(&forwarder, listeners.metrics, capacity),
    );
    tokio::select! {
        served = served => served.map(drop),
        outcome = forwarder.run(stop) => outcome,
    }
}

async fn serve_clients(
    forwarder: &Forwarder,
    listener: TcpListener,
    capacity: Arc<Capacity>,
) -> Result<()> {
    let own = axum::Router::new()
        .route("/runnel.v1.Streams/Describe", post(describe))
        .route(
            WRITE,
            post(|State(it), request| {
                take_writes(it, request, |_, _, requests| streams::writes(requests))
            }),
        )
        .route(DO_PUT, post(|State(it), request| take_writes(it, request, flight::writes)))
        .route("/arrow.flight.protocol.FlightService/Handshake", post(handshake))
        .with_state(forwarder.clone());
    let routes = standard_services()?
        .add_service(BufferServer::new(forwarder.clone()))
        .into_axum_router()
        .merge(own)
        .fallback_service(post(pass).with_state(forwarder.clone()))
        .layer(middleware::from_fn_with_state(forwarder.door(), guard_grpc));
    let connections = accept(listener, Port::Grpc, forwarder.door().security().clone(), capacity);
    server()
        .add_routes(routes.into())
        .serve_with_incoming(connections)
        .await
        .map_err(|cause| failed(&cause))
}

/// One method of a service whose others are passed on.
fn method<In, Out>() -> Grpc<ProstCodec<Out, In>>
where
    ProstCodec<Out, In>: Codec,
{
    Grpc::new(ProstCodec::default()).max_decoding_message_size(limits::REQUEST_BYTES)
}

async fn take_writes<In, Out>(
    forwarder: Forwarder,
    request: HttpRequest,
    writes: impl Fn(Forwarder, Caller, Replies<(In, Share)>) -> Writes<Out> + Sync,
) -> HttpResponse<Body>
where
    In: prost::Message + Default + 'static,
    Out: Send + 'static,
    ProstCodec<Out, In>: Codec<Encode = Out, Decode = In>,
{
    let take = |request| {
        let (caller, messages) = opened_write(request)?;
        let writes = writes(forwarder.clone(), caller.clone(), messages);
        Ok(Response::new(acknowledge(forwarder.session(caller), writes)))
    };
    method::<In, Out>().streaming(service_fn(|request| future::ready(take(request))), request).await
}

async fn handshake(request: HttpRequest) -> HttpResponse<Body> {
    method().streaming(service_fn(flight::handshake), request).await
}

async fn describe(State(forwarder): State<Forwarder>, request: HttpRequest) -> HttpResponse<Body> {
    let answer = |request: Request<DescribeRequest>| {
        let forwarder = forwarder.clone();
        async move {
            let (caller, DescribeRequest { stream }) = opened(request)?;
            let prospect =
                forwarder.prospect(&caller, &stream.parse().map_err(Error::from)?).await?;
            Ok::<_, Status>(Response::new(DescribeResponse::from(prospect)))
        }
    };
    method().unary(service_fn(answer), request).await
}

async fn pass(State(forwarder): State<Forwarder>, request: HttpRequest) -> HttpResponse<Body> {
    // Also when the forwarder's password is refused: it may be rotating, and the caller's is not at fault.
    let failed = |cause| {
        Status::from(error!(Unavailable, "the forwarder cannot pass this on: {cause}")).into_http()
    };
    forwarder.relay.pass(request.map(Body::new)).await.unwrap_or_else(failed)
}

#[tonic::async_trait]
impl Buffer for Forwarder {
    async fn inspect(&self, _: Request<InspectRequest>) -> Reply<BufferFigures> {
        Ok(Response::new(self.figures()?))
    }

    async fn list_set_aside(
        &self,
        request: Request<ListSetAsideRequest>,
    ) -> Reply<ListSetAsideResponse> {
        let batches = self.buffer.set_aside_after(request.into_inner().after)?;
        Ok(Response::new(ListSetAsideResponse {
            batches: batches.into_iter().map(Into::into).collect(),
        }))
    }

    async fn resend(&self, request: Request<Selection>) -> Reply<Tally> {
        Ok(Response::new(spawned(self.buffer.clone().resend(request.into_inner())).await?.into()))
    }

    async fn discard(&self, request: Request<Selection>) -> Reply<Tally> {
        Ok(Response::new(spawned(self.buffer.clone().discard(request.into_inner())).await?.into()))
    }
}
