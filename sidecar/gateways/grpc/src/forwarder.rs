//! A forwarder's gRPC port. It serves the calls that a write needs, and proxies all others to its
//! cluster.

use std::sync::Arc;

use axum::{
    extract::{Request as HttpRequest, State},
    middleware,
    response::Response as HttpResponse,
    routing::post,
};
use futures::future;
use runnel_error::{Error, Result, error};
use runnel_forwarder::Forwarder;
use runnel_listener::{Guard, ResourceLimits, accept, failed, server};
use runnel_model::limits;
use runnel_proto::{
    BufferFigures, DescribeRequest, DescribeResponse, InspectRequest, ListSetAsideRequest,
    ListSetAsideResponse, Selection, Tally,
    buffer_server::{Buffer, BufferServer},
};
use runnel_write::Destination;
use tokio::net::TcpListener;
use tonic::{Request, Response, Status, body::Body, codec::Codec, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::{
    call::{CallResult, acknowledge, into_caller_and_message},
    flight,
    guard::guard_grpc,
    messages::{DO_PUT, WRITE, into_caller_and_writes},
    otlp,
    standard::{GRPC_PORT, standard_services},
    streams,
};

/// Serves a forwarder's gRPC port.
pub async fn serve_forwarder(
    forwarder: &Forwarder,
    listener: TcpListener,
    resource_limits: Arc<ResourceLimits>,
) -> Result<()> {
    let own = axum::Router::new()
        .route("/runnel.v1.Streams/Describe", post(describe))
        .route(WRITE, post(write))
        .route(DO_PUT, post(do_put))
        .route("/arrow.flight.protocol.FlightService/Handshake", post(handshake))
        .with_state(forwarder.clone());
    let routes = standard_services()?
        .add_service(BufferServer::new(BufferApi(forwarder.clone())))
        .into_axum_router()
        .merge(own)
        .merge(otlp::routes(forwarder.clone()))
        .fallback_service(post(proxy).with_state(forwarder.clone()))
        .layer(middleware::from_fn_with_state(
            Guard { authenticator: forwarder.authenticator(), is_managed: false },
            guard_grpc,
        ));
    let connections =
        accept(listener, GRPC_PORT, forwarder.authenticator().security().clone(), resource_limits);
    server()
        .add_routes(routes.into())
        .serve_with_incoming(connections)
        .await
        .map_err(|cause| failed(&cause))
}

/// Serves a single method, for a service whose other methods are proxied.
fn method<In, Out>() -> Grpc<ProstCodec<Out, In>>
where
    ProstCodec<Out, In>: Codec,
{
    Grpc::new(ProstCodec::default()).max_decoding_message_size(limits::REQUEST_BYTES)
}

async fn write(State(forwarder): State<Forwarder>, request: HttpRequest) -> HttpResponse<Body> {
    let handle = |request| {
        let (caller, requests) = into_caller_and_writes(request)?;
        Ok(Response::new(acknowledge(&forwarder, caller, streams::writes(requests))))
    };
    method().streaming(service_fn(|request| future::ready(handle(request))), request).await
}

async fn do_put(State(forwarder): State<Forwarder>, request: HttpRequest) -> HttpResponse<Body> {
    let handle = |request| {
        flight::put(forwarder.clone(), request, |caller, writes| {
            acknowledge(&forwarder, caller, writes)
        })
    };
    method().streaming(service_fn(|request| future::ready(handle(request))), request).await
}

async fn handshake(request: HttpRequest) -> HttpResponse<Body> {
    method().streaming(service_fn(flight::handshake), request).await
}

async fn describe(State(forwarder): State<Forwarder>, request: HttpRequest) -> HttpResponse<Body> {
    let handle = |request: Request<DescribeRequest>| {
        let forwarder = forwarder.clone();
        async move {
            let (caller, DescribeRequest { stream }) = into_caller_and_message(request)?;
            let describe =
                forwarder.describe(&caller, &stream.parse().map_err(Error::from)?).await?;
            Ok::<_, Status>(Response::new(DescribeResponse::from(describe)))
        }
    };
    method().unary(service_fn(handle), request).await
}

async fn proxy(State(forwarder): State<Forwarder>, request: HttpRequest) -> HttpResponse<Body> {
    // Every failure is `Unavailable`, even a refusal of the forwarder's password. That password may
    // be in rotation, and the caller's own is not at fault.
    let failed = |cause| {
        Status::from(error!(Unavailable, "the forwarder cannot pass this on: {cause}")).into_http()
    };
    forwarder.relay().proxy(request.map(Body::new)).await.unwrap_or_else(failed)
}

/// `runnel.v1.Buffer`, which only a forwarder has.
struct BufferApi(Forwarder);

#[tonic::async_trait]
impl Buffer for BufferApi {
    async fn inspect(&self, _: Request<InspectRequest>) -> CallResult<BufferFigures> {
        Ok(Response::new(self.0.figures().await?))
    }

    async fn list_set_aside(
        &self,
        request: Request<ListSetAsideRequest>,
    ) -> CallResult<ListSetAsideResponse> {
        let batches = self.0.list_set_aside(request.into_inner().after).await?;
        Ok(Response::new(ListSetAsideResponse { batches }))
    }

    async fn resend(&self, request: Request<Selection>) -> CallResult<Tally> {
        Ok(Response::new(self.0.resend(request.into_inner()).await?))
    }

    async fn discard(&self, request: Request<Selection>) -> CallResult<Tally> {
        Ok(Response::new(self.0.discard(request.into_inner()).await?))
    }
}
