//! The listeners, and a thin adapter for each protocol.
//!
//! A stream of replies is not polled while its client is not reading. Work that takes a lock or a
//! share of a budget therefore runs on a task of its own, never inside such a stream.

mod consumers;
mod flight;
mod resources;
mod streams;

use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::routing::get;
use futures::{
    Stream, StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};
use runnel_model::limits;
use runnel_proto::{
    consumers_server::ConsumersServer, resources_server::ResourcesServer,
    streams_server::StreamsServer,
};
use tokio::{net::TcpListener, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Response, Status,
    transport::{Server, server::TcpIncoming},
};
use uuid::Uuid;

use crate::{
    Node,
    error::{Result, error},
    write::{Write, WriteSession},
};

/// How long calls get to finish once the node has been told to stop.
const GRACE: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(20);
/// The default of 64 KiB would stall a writer after every batch.
const WINDOW_BYTES: u32 = 4 << 20;
const FRAME_BYTES: u32 = 1 << 20;
/// The unanswered writes of one call. Their bytes are bounded by the node's write budget.
const PIPELINED_WRITES: usize = 256;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Listeners {
    /// For gRPC and Flight.
    pub grpc: TcpListener,
    pub http: TcpListener,
}

/// Serves until `stop` ends, and then stops the node. Fails if the node does, as when its disk fails.
pub async fn serve(node: Node, listeners: Listeners, stop: impl Future<Output = ()>) -> Result<()> {
    let servers = future::try_join(grpc(&node, listeners.grpc), http(&node, listeners.http));
    let stopping = async {
        stop.await;
        node.stopping.cancel();
        tokio::time::sleep(GRACE).await;
    };
    let outcome = tokio::select! {
        served = servers => served.map(drop),
        () = stopping => Ok(()),
        failure = node.failure() => Err(failure),
    };
    let stopped = node.shut_down().await;
    outcome.and(stopped)
}

async fn grpc(node: &Node, listener: TcpListener) -> Result<()> {
    let failed =
        |cause: &dyn std::fmt::Display| error!(Internal, "the gRPC server failed: {cause}");
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(runnel_proto::FILE_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .add_service(
            StreamsServer::new(node.clone()).max_decoding_message_size(limits::REQUEST_BYTES),
        )
        .add_service(
            ConsumersServer::new(node.clone()).max_decoding_message_size(limits::REQUEST_BYTES),
        )
        .add_service(ResourcesServer::new(node.clone()))
        .add_service(
            FlightServiceServer::new(node.clone()).max_decoding_message_size(limits::REQUEST_BYTES),
        )
        .add_service(tonic_health::server::health_reporter().1)
        .add_service(reflection().build_v1().map_err(|cause| failed(&cause))?)
        .add_service(reflection().build_v1alpha().map_err(|cause| failed(&cause))?)
        .serve_with_incoming_shutdown(
            TcpIncoming::from(listener).with_nodelay(Some(true)),
            node.stopping.cancelled(),
        )
        .await
        .map_err(|cause| failed(&cause))
}

/// The node listens only once it has recovered, and exits if it fails, so to answer is to be well.
async fn http(node: &Node, listener: TcpListener) -> Result<()> {
    let routes = axum::Router::new().route("/healthz", get("ok\n")).route("/readyz", get("ok\n"));
    let server = axum::serve(listener, routes)
        .with_graceful_shutdown(node.stopping.clone().cancelled_owned());
    server.await.map_err(|cause| error!(Internal, "the HTTP server failed: {cause}"))
}

impl Node {
    /// Stores `writes` in order, and gives each one's tag once it is durable. A failure comes after
    /// the tags of all the writes before it, and no write after it is read.
    fn acknowledge<T: Send + 'static>(
        &self,
        writes: impl Stream<Item = Result<(Write, T), Status>> + Send + 'static,
    ) -> Replies<T> {
        let (mut session, mut writes) =
            (WriteSession::new(self.clone()), self.until_stopping(writes));
        let (queue, submitted) = mpsc::channel(PIPELINED_WRITES);
        tokio::spawn(async move {
            while let Some(next) = writes.next().await {
                let submit = async {
                    let (write, tag) = next?;
                    Ok((session.submit(write).await?, tag))
                };
                let outcome: Result<_, Status> = submit.await;
                let is_refused = outcome.is_err();
                if queue.send(outcome).await.is_err() || is_refused {
                    break;
                }
            }
        });
        ReceiverStream::new(submitted)
            .and_then(async |(durable, tag)| Ok(durable.await.map(|()| tag)?))
            .boxed()
    }

    /// Ends a stream that could go on for ever, with an error that tells its client to come back.
    fn until_stopping<T: Send + 'static>(
        &self,
        items: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Replies<T> {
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

fn uuid(what: &str, bytes: &[u8]) -> Result<Uuid> {
    Uuid::from_slice(bytes).map_err(|_| error!(Invalid, "{what} must be 16 bytes"))
}
